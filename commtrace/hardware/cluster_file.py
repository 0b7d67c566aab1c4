"""Cluster files: hardware facts as flat TOML, with a `[calibration]` table if `commtrace calibrate` wrote one."""

from pathlib import Path

import msgspec

from commtrace.hardware.cluster import Calibration
from commtrace.runtime.errors import InputError, UsageError, unknown_name
from commtrace.runtime.files import read_toml
from commtrace.trace.facts import HARDWARE_FACTS, Facts
from commtrace.trace.vocabulary import facts_from

FORMAT_VERSION = 1


class ClusterFile(msgspec.Struct, frozen=True):
    facts: Facts = Facts()
    calibration: Calibration | None = None


def read_cluster_file(path: Path) -> ClusterFile:
    document = read_toml(path)
    if document.pop("version", FORMAT_VERSION) != FORMAT_VERSION:
        raise InputError(f"{path}: this release reads cluster files of version {FORMAT_VERSION}; upgrade commtrace")
    try:
        calibration = msgspec.convert(document.pop("calibration", None), Calibration | None)
        facts = facts_from(document)
        if stray := [name for name in facts.known() if name not in HARDWARE_FACTS]:
            raise UsageError(unknown_name("hardware fact", stray[0], HARDWARE_FACTS))
    except (UsageError, msgspec.ValidationError) as error:
        raise InputError(f"{path}: {error}") from error
    return ClusterFile(facts, calibration)
