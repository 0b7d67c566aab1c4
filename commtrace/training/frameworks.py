"""What each framework does unless a run says otherwise, from its file in data/frameworks/."""

from functools import cache
from typing import Any, Literal, NamedTuple

import msgspec

from commtrace.trace.facts import Facts, Origin
from commtrace.training.ops import Eager
from commtrace.training.tables import DATA, table_of

KernelGrade = Literal["unfused", "portable", "tuned"]
AttentionKernel = Literal["cudnn", "flash2", "triton"]
PLAIN = "plain"
_MERGED = ("rules", "defaults", "zero3_defaults")


class Rules(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, cache_hash=True):
    """How it shards. plain.toml explains each."""

    buckets: Literal["even", "buffers"]
    bucket_replicas: int
    zero3_unit: Literal["layer", "tensor"]
    reduces_whole_gradients: bool
    syncs_replicas: Literal["micro_batch", "step"]
    pipeline_keeps_gathered: bool
    zero3_casts: bool
    stages_weigh_head: bool
    sends_block: bool
    reduces_within_sites: bool
    gradients: Literal["fused", "autograd", "both"]


class Kernels(NamedTuple):
    """What a run's kernels are like."""

    grade: KernelGrade
    attention: AttentionKernel
    are_graphed: bool


class Framework(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    name: str
    title: str
    kernels: KernelGrade
    attention: AttentionKernel
    eager: frozenset[Eager]
    logs_reserved_memory: bool
    engines: tuple[Literal["megatron", "deepspeed"], ...]
    splits: tuple[str, ...]
    zero_stages: tuple[int, ...]
    rules: Rules
    defaults: dict[str, Any]
    zero3_defaults: dict[str, Any]
    recomputes: frozenset[Literal["modules", "layers"]]
    tuned: tuple[str, ...]
    varies: dict[str, list[Any]]
    arguments: dict[str, str]
    environment: dict[str, str]
    config: dict[str, str]
    stale: dict[str, str]
    limits: dict[str, str]
    implied: dict[str, str]
    remedies: dict[str, str]


def _entries(name: str) -> dict[str, Any]:
    own = dict(table_of(f"frameworks/{name}"))
    if name == PLAIN:
        return own
    base = _entries(own.pop("like", PLAIN))
    return base | {key: base[key] | value if key in _MERGED else value for key, value in own.items()}


@cache
def framework_names() -> list[str]:
    return sorted(path.stem for path in (DATA / "frameworks").glob("*.toml"))


@cache
def framework_named(name: str | None) -> Framework:
    return msgspec.convert(_entries(name or PLAIN) | {"name": name or PLAIN}, Framework)


def framework_of(facts: Facts) -> Framework:
    return framework_named(with_release_settled(facts).framework)


def with_release_settled(facts: Facts) -> Facts:
    """Tells Megatron Core from older Megatron-LM once, so that a what-if cannot change the kernels by accident."""
    if facts.framework != "megatron-lm" or facts.flash_attention is not None:
        return facts
    # Each of these arrived with or after Transformer Engine.
    if facts.zero or (facts.cp or 1) > 1 or facts.gated_mlp or facts.precision not in (None, "fp32", "fp16", "bf16"):
        return facts.learn(Origin.ASSUMED, framework="megatron-core")
    return facts.learn(Origin.ASSUMED, flash_attention=False)


def kernels_of(facts: Facts) -> Kernels:
    framework = framework_of(facts)
    grade = "portable" if framework.kernels == "unfused" and facts.flash_attention else framework.kernels
    are_graphed = framework.defaults["cuda_graphs"] if facts.cuda_graphs is None else facts.cuda_graphs
    return Kernels(grade, framework.attention, are_graphed)
