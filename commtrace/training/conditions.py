"""The conditions in a framework's data file, and the values beside the facts that they and its texts may name.

A condition is terms with blanks between them, all of which must hold; `or` separates alternatives. A term is `name`,
`name=a|b`, `name>1` or `name<2`, and `!` before it negates it. An empty condition always holds.
"""

import math
import re
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

from commtrace.trace.facts import spell
from commtrace.training.build import deal_layers
from commtrace.training.schedules import schedules
from commtrace.training.schedules.one_f_one_b import round_size

_TERM = re.compile(r"(!?)(\w+)(?:([=<>])(\S+))?")
_UNSAID = {**dict.fromkeys(("tp", "cp", "pp", "vpp", "ep", "experts"), 1), "pipeline_schedule": "1f1b", "zero": 0}


class _Derived(NamedTuple):
    facts: tuple[str, ...]  # Those that it follows from. It is about the first.
    value: Callable[["Settings"], object]


class Settings(dict[str, Any]):
    """Facts by name, and what follows from them. What is unknown is None."""

    def __missing__(self, name: str) -> Any:
        if derived := _DERIVED.get(name):
            try:
                return derived.value(self)
            except TypeError:  # One of its facts is unknown.
                return None
        return self["tp"] if name == "etp" else _UNSAID.get(name)


def _layers_of(v: Settings) -> tuple[int, ...]:
    return deal_layers(v["chunk_layers"], v["layers"], v["chunks"], v["mtp_layers"] or 0)


def _layout(v: Settings) -> str:
    chunks = ("t" * count if count < 3 else f"t*{count}" for count in _layers_of(v))
    return f"E{'|'.join(chunks)}{'m' * (v['mtp_layers'] or 0)}L"


def _modules(v: Settings) -> list[str]:
    named = (v["recompute_modules"] or "core_attn").split("+")
    return [name for name in named if name != "mla_up_proj" or v["kv_lora_rank"]]


def _gradient_bytes(v: Settings) -> int:
    is_wide = v["reduce_precision"] == "fp32" if v["reduce_precision"] else v["fp32_gradients"]
    return 4 if is_wide or v["precision"] == "fp32" else 2


def _recomputed_per_chunk(v: Settings) -> int:
    """0 where all are."""
    layers = v["recompute_layers"] if v["recompute"] == "full" else None
    return math.ceil(layers * v["pp"] / v["chunks"]) if layers and layers * v["pp"] < v["layers"] else 0


_SIZES = ("gpus", "tp", "cp", "pp")
_BATCH = ("micro_batch", "global_batch", *_SIZES)
_CHUNKS = ("vpp", "pp", "layers", "pipeline_schedule")
_DERIVED = {
    "dp": _Derived(_SIZES, lambda v: v["gpus"] // (v["tp"] * v["cp"] * v["pp"])),
    "replica_batch": _Derived(_BATCH, lambda v: v["global_batch"] // v["dp"]),
    "micro_batches": _Derived(_BATCH, lambda v: v["replica_batch"] // v["micro_batch"]),
    # With AutoTP, DeepSpeed counts the batch once for each tensor-parallel rank.
    "configured_batch": _Derived(_BATCH[1:], lambda v: v["global_batch"] * v["tp"] ** (v["framework"] == "deepspeed")),
    "unfilled": _Derived(_BATCH, lambda v: v["micro_batches"] < v["pp"]),
    "ragged": _Derived(_BATCH, lambda v: v["pp"] > 1 and v["micro_batches"] % v["pp"] > 0),
    "round_size": _Derived(("vpp", *_BATCH), lambda v: round_size(v["pp"], v["micro_batches"])),
    "chunks": _Derived(
        _CHUNKS, lambda v: v["pp"] * (schedules()[v["pipeline_schedule"]].vpp or v["vpp"]) ** (v["pp"] > 1)
    ),
    "chunk_size": _Derived(_CHUNKS, lambda v: math.ceil(v["layers"] / v["chunks"])),
    "cuts_by_size": _Derived(_CHUNKS, lambda v: math.ceil(v["layers"] / v["chunk_size"]) == v["chunks"]),
    "uneven": _Derived(_CHUNKS, lambda v: v["pp"] > 1 and len(set(_layers_of(v))) > 1),
    "layout": _Derived(("chunk_layers", *_CHUNKS), _layout),
    "splits_kv_heads": _Derived(("tp", "kv_heads"), lambda v: v["kv_heads"] % v["tp"] > 0),
    "repeats_kv_heads": _Derived(("tp", "kv_heads"), lambda v: v["tp"] % v["kv_heads"] == 0),
    "experts_follow_tp": _Derived(("etp", "tp"), lambda v: v["etp"] == v["tp"]),
    "shard_copies": _Derived(
        ("shard_size", *_SIZES), lambda v: max(1, v["dp"] * v["cp"] // (v["shard_size"] or v["gpus"]))
    ),
    "modules": _Derived(("recompute_modules",), lambda v: " ".join(_modules(v))),
    "module_list": _Derived(("recompute_modules",), lambda v: ",".join(_modules(v))),
    "recomputed_per_chunk": _Derived(("recompute_layers", "recompute", *_CHUNKS), _recomputed_per_chunk),
    "bucket_elements": _Derived(("bucket_bytes",), lambda v: v["bucket_bytes"] // _gradient_bytes(v)),
    "bucket_mib": _Derived(("bucket_bytes",), lambda v: max(1, round(v["bucket_bytes"] / 2**20))),
    "prefetch_elements": _Derived(
        ("prefetch_bytes",), lambda v: v["prefetch_bytes"] // (4 if v["precision"] == "fp32" else 2)
    ),
    "offloaded_to": _Derived(("offload", "offload_device"), lambda v: v["offload_device"] or "cpu"),
}


@cache
def _parsed(condition: str) -> list[list[tuple[str, str, str, str]]]:
    return [_TERM.findall(alternative) for alternative in condition.split(" or ")]


def holds(condition: str, settings: Settings) -> bool:
    return any(
        all(_is_true(settings[name], test, wanted) != bool(negated) for negated, name, test, wanted in terms)
        for terms in _parsed(condition)
    )


def _is_true(value: Any, test: str, wanted: str) -> bool:
    if value is None or not test:
        return bool(value)
    if test == "=":
        return spell(value) in wanted.split("|")
    return bool(value > int(wanted) if test == ">" else value < int(wanted))


@cache
def facts_named(text: str, condition: str) -> tuple[str, ...]:
    """All that an entry reads, with the one that it is about first."""
    names = [*re.findall(r"\{(\w+)\}", text), *(term[1] for terms in _parsed(condition) for term in terms)]
    return tuple(
        dict.fromkeys(fact for name in names for fact in (_DERIVED[name].facts if name in _DERIVED else [name]))
    )


def filled(text: str, settings: Settings) -> str | None:
    """None if it names something unknown."""
    values = {name: settings[name] for name in re.findall(r"\{(\w+)\}", text)}
    return None if None in values.values() else text.format_map({name: spell(each) for name, each in values.items()})
