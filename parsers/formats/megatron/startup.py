"""Run facts from the lines around the argument dump: banners, the machine, the clock and memory."""

import contextlib
import re
from datetime import datetime

import polars as pl

from commtrace.parsers.formats.megatron.scan import Record
from commtrace.parsers.io.shapes import by_key, numbers_of, of_kind, values_of
from commtrace.trace.facts import Facts, Origin
from commtrace.trace.vocabulary import facts_from_log

# Some versions leave out the separator before a size, and some add sizes of an encoder.
_BANNER_SIZES = {
    "gpus": r"world size: (\d+)",
    "tp": r"(?:and |(?<!encoder-)tensor-)model-parallel size: (\d+)",
    "pp": r"(?<!encoder-)pipeline-model-parallel size: (\d+)",
    "cp": r"(?:context|sequence)-parallel size: (\d+)",
}
_NEMO_GROUPS = {"tensor": "tp", "pipeline": "pp", "context": "cp", "data": "dp", "expert": "ep"}
# Tesla V100-SXM2..., NVIDIA A100-SXM...: older drivers cut a name off before its memory size.
_CUT_NAME = re.compile(r"([AV]100)-SXM.*\.\.\.")
_MEMORY_UNITS = {Record.MEMORY: 2**20, Record.MEMORY_GB: 10**9}


def announced_layout(records: pl.DataFrame) -> Facts:
    """From the last banner, since GPT-NeoX's launcher prints one of its own first, or from NeMo's groups."""
    if banners := values_of(records, Record.BANNER).to_list():
        matches = {name: re.search(pattern, banners[-1]) for name, pattern in _BANNER_SIZES.items()}
        return facts_from_log(Origin.MEASURED, **{name: match[1] for name, match in matches.items() if match})
    sizes = {_NEMO_GROUPS[key]: ranks.count(",") + 1 for key, ranks in by_key(records, Record.GROUP).items()}
    if {"tp", "pp", "dp"} <= sizes.keys():
        sizes["gpus"] = sizes["tp"] * sizes["pp"] * sizes.get("cp", 1) * sizes["dp"]
    return facts_from_log(Origin.MEASURED, **sizes)


def machine(records: pl.DataFrame, gpus: int | None) -> Facts:
    """From nvidia-smi's table and the launcher's command, where the job's script printed them."""
    names = by_key(records, Record.GPU)
    launched = set(numbers_of(records, Record.PROCESSES))
    per_node = int(launched.pop()) if len(launched) == 1 else min(len(names), gpus or 0)
    facts = facts_from_log(Origin.MEASURED, gpu=_gpu(set(names.values()), numbers_of(records, Record.GPU_MEMORY)))
    fills_nodes = gpus and per_node and gpus % per_node == 0
    return facts.learn(Origin.DERIVED, gpus_per_node=per_node if fills_nodes else None)


def _gpu(names: set[str], memories_mib: list[float]) -> str | None:
    if len(names) != 1:
        return None
    name = names.pop()
    if (cut := _CUT_NAME.search(name)) and memories_mib:
        return f"{cut[1]}-SXM-{8 * round(memories_mib[0] / 1024 / 8)}GB"
    return None if name.endswith("...") else name


def gloo_ranks(records: pl.DataFrame) -> int | None:
    """The size of the largest gloo group, which Megatron makes of its data-parallel ranks. Ranks tear these lines."""
    whole = of_kind(records, Record.GLOO_PEERS).filter(pl.col("key") == pl.col("value"))
    peers = max(numbers_of(whole, Record.GLOO_PEERS), default=None)
    return facts_from_log(Origin.DERIVED, gpus=peers and peers + 1).gpus


def measurements(records: pl.DataFrame) -> Facts:
    peaks_bytes = [size * unit for kind, unit in _MEMORY_UNITS.items() for size in numbers_of(records, kind)]
    return facts_from_log(
        Origin.MEASURED,
        vocab=next(reversed(numbers_of(records, Record.VOCAB)), None),
        peak_memory_bytes=round(max(peaks_bytes, default=0)),
        startup_s=_startup_s(records),
    )


def _startup_s(records: pl.DataFrame) -> float | None:
    """From the earliest moment that the log dates. Skewed clocks make the initialisation negative, and so unknown."""
    moments_s = {}
    for name, stamp in by_key(records, Record.MILESTONE).items():
        with contextlib.suppress(ValueError):
            moments_s[name] = (datetime.fromisoformat(stamp) - datetime.min).total_seconds()
    initialised_s = moments_s.get("after megatron is initialized")
    training_s = moments_s.get("before the start of training step")
    took_s = numbers_of(records, Record.INIT_TIME)
    if initialised_s is None or training_s is None or not took_s:
        return None
    return round(training_s - min(initialised_s - took_s[0], *moments_s.values()), 3)
