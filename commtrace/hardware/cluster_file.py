"""Cluster files: hardware facts as flat TOML, with the tables of links and kernels that `commtrace calibrate` wrote."""

from pathlib import Path

import msgspec
import tomli_w

from commtrace.hardware.catalog import Catalog, KernelRates
from commtrace.hardware.cluster import Calibration, cluster_of
from commtrace.runtime.errors import InputError, UsageError, check_version, unknown_name
from commtrace.runtime.files import read_toml
from commtrace.runtime.output import Output, text_kind
from commtrace.runtime.values import parse_path
from commtrace.trace.facts import HARDWARE_FACTS, Facts
from commtrace.trace.vocabulary import facts_from

FORMAT_VERSION = 2  # It added `kernels`.
_FITTED = "# Fitted by `commtrace calibrate`"
CLUSTER_FILE = text_kind("a cluster file that `calibrate` wrote", _FITTED)
# A calibration is a set of factors on what these facts imply. It carries over to any count, rate or rack.
_KIND_FACTS = ("gpu", "scale_up", "fabric", "backend")


class ClusterFile(msgspec.Struct, frozen=True):
    facts: Facts = Facts()
    calibration: Calibration | None = None
    kernels: KernelRates | None = None  # Of its GPU.

    def applied_to(self, catalog: Catalog) -> Catalog:
        """Measured kernels hold for that GPU in any node."""
        if not (self.kernels and self.facts.gpu):
            return catalog
        return catalog.with_gpu(catalog.gpu(self.facts.gpu).name, calibrated=self.kernels)

    def calibration_for(self, facts: Facts, catalog: Catalog) -> Calibration | None:
        """The calibration, if `facts` describe the kind of hardware on which it was measured."""
        own, other = cluster_of(self.facts, catalog), cluster_of(facts, catalog)
        stated = (name for name in _KIND_FACTS if name == "gpu" or getattr(self.facts, name))
        return self.calibration if all(getattr(own, name) == getattr(other, name) for name in stated) else None


def read_cluster_file(path: str | Path) -> ClusterFile:
    document = read_toml(parse_path(path))
    check_version(document.pop("version", FORMAT_VERSION), FORMAT_VERSION, "cluster files", path)
    try:
        calibration = msgspec.convert(document.pop("calibration", None), Calibration | None)
        kernels = msgspec.convert(document.pop("kernels", None), KernelRates | None)
        facts = facts_from(document)
        if stray := [name for name in facts.known() if name not in HARDWARE_FACTS]:
            raise UsageError(unknown_name("hardware fact", stray[0], HARDWARE_FACTS))
    except (UsageError, msgspec.ValidationError) as error:
        raise InputError(f"{path}: {error}") from error
    return ClusterFile(facts, calibration, kernels)


def write_cluster_file(output: Output, cluster: ClusterFile, remark: str) -> None:
    """`remark` ends the comment at its top."""
    document = {"version": FORMAT_VERSION, **cluster.facts.known()}
    tables = {"calibration": cluster.calibration, "kernels": cluster.kernels}
    document |= {name: msgspec.to_builtins(table) for name, table in tables.items() if table is not None}
    output.write_text(f"{_FITTED} {remark}\n{tomli_w.dumps(document)}")
