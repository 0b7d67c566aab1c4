"""SimAI's workload files: one step of one rank, as layers with a compute time and a collective for each pass."""

import re

import polars as pl

from commtrace.parsers.contract import FileFormat, ReadOptions
from commtrace.parsers.io.lines import line_blocks
from commtrace.parsers.io.sources import Source
from commtrace.parsers.jobs.clues import Standing, whole_job
from commtrace.parsers.ranks.roles import with_members
from commtrace.runtime.errors import InputError
from commtrace.runtime.files import decode_text
from commtrace.trace.facts import Facts, Origin
from commtrace.trace.model import Input, Trace
from commtrace.trace.operations import Op, Role, op_from_name
from commtrace.trace.schema import Kind
from commtrace.trace.vocabulary import facts_from_log

# HYBRID_TRANSFORMER_FWD_IN_BCKWD model_parallel_NPU_group: 8 ep: 1 pp: 2 vpp: 16 ga: 4 all_gpus: 64 pp_comm: 4194304.0
# 92
# Older headers lack the keys from ep on, and a micro-benchmark's is MICRO. `vpp` is a count of layers, not of chunks.
_START = re.compile(r"\s*(?:HYBRID_\w+|MICRO|DATA|MODEL)\b(?P<header>[^\n]*)\n\s*(?P<rows>[0-9]{1,9})\s*\n")
_SETTING = re.compile(r"(\w+): *([0-9]{1,15})(?![0-9])")
_PASSES = ("forward", "input_gradient", "weight_gradient")
# mlp_layer -1 700000 ALLREDUCE 33554432 700000 ALLREDUCE 33554432 700000 NONE 0 100 (tabs, mixed with blanks)
_AMOUNT = r"[0-9]{1,15}(?:\.[0-9]*)?"
_TRIPLES = "".join(rf"(?<{name}_ns>{_AMOUNT})\s+(?<{name}>[A-Z_]+)\s+(?<{name}_bytes>{_AMOUNT})\s+" for name in _PASSES)
_ROW = rf"(?<layer>\S+)\s+-?[0-9]+\s+{_TRIPLES}[0-9]"
# The generator writes 1 where a pass computes nothing.
_NO_COMPUTE_NS = 1
_EXPERT_DP = "expert_dp"
_UNTIMED = "A SimAI workload holds no transfer times; `commtrace collective` prices each of its rows."


def _detect(source: Source) -> bool:
    return bool(_START.match(decode_text(source.head[:4096])))


def _read(source: Source, options: ReadOptions) -> list[Trace]:
    start = _START.match(decode_text(source.head[:4096]))
    assert start
    settings = {key: int(value) for key, value in _SETTING.findall(start["header"])}
    lines = pl.concat(line_blocks(source, 0))
    layers = lines.select(pl.col("text").str.extract_groups(_ROW)).unnest("text").drop_nulls()
    if layers.is_empty():
        raise InputError(f"{source.name}: this SimAI workload has no row of twelve columns; check that it is complete")
    facts = facts_from_log(
        Origin.MEASURED,
        tp=settings.get("model_parallel_NPU_group"),
        ep=settings.get("ep"),
        pp=settings.get("pp"),
        gpus=settings.get("all_gpus"),
    )
    events = pl.concat([_events(_passes(layers), facts), _pipeline_events(settings)], how="diagonal_relaxed")
    groups = _groups(events["role"].drop_nulls().unique(maintain_order=True), facts.overlay(options.assumed))
    ids = {role: group for group, role in enumerate(groups["role"])}
    events = events.with_columns(group=pl.col("role").replace_strict(ids, default=None, return_dtype=pl.Int32))
    cut = f"{source.name} announces {start['rows']} rows and holds {layers.height} that can be read."
    trace = Trace.of(
        facts,
        events=events.drop("role").with_columns(rank=0, step=1, stream=0),
        groups=with_members(groups.drop("role"), facts.overlay(options.assumed)),
        steps=pl.DataFrame({"step": [1]}),
        warnings=[cut] if int(start["rows"]) != layers.height else [],
        hints=[_UNTIMED],
        inputs=[Input(source.name, (FORMAT.name,), layers.height + 2, max(0, lines["line"][-1] - layers.height - 2))],
    )
    return [trace]


def _passes(layers: pl.DataFrame) -> pl.DataFrame:
    """In running order: forward through the layers, and then back, with both gradients of each."""
    row = pl.int_range(pl.len())
    return pl.concat(
        layers.select(
            "layer",
            order=row if name == "forward" else 2 * pl.len() - row,
            is_weight_gradient=name == "weight_gradient",
            compute_ns=pl.col(f"{name}_ns").cast(pl.Float64),
            collective=name,
            size_bytes=pl.col(f"{name}_bytes").cast(pl.Float64).round(),
        )
        for name in _PASSES
    ).sort("order", maintain_order=True)


def _events(passes: pl.DataFrame, facts: Facts) -> pl.DataFrame:
    """Each pass computes and then communicates. A suffix names an expert group; without one, the pass tells."""
    passes, name = passes.with_row_index("position"), pl.col("collective")
    ops = {spelling: op_from_name(spelling).value for spelling in passes["collective"].unique()}
    role = (
        pl.when(name.str.ends_with("_DP_EP"))
        .then(pl.lit(_EXPERT_DP))
        .when(name.str.ends_with("_EP"))
        .then(pl.lit(Role.EP.value))
        .when(pl.col("is_weight_gradient") | (facts.tp == 1))
        .then(pl.lit(Role.DP.value))
        .otherwise(pl.lit(Role.TP.value))
    )
    compute = passes.filter(pl.col("compute_ns") > _NO_COMPUTE_NS).select(
        "position", kind=pl.lit(Kind.COMPUTE.value), name="layer", duration_ns="compute_ns"
    )
    comm = passes.filter(name != "NONE").select(
        "position",
        "size_bytes",
        kind=pl.lit(Kind.COMM.value),
        name=name,
        op=name.replace(ops),
        caller="layer",
        role=role,
    )
    events = pl.concat([compute, comm], how="diagonal").sort("position", maintain_order=True)
    return events.drop("position").with_columns(calls=1)


def _pipeline_events(settings: dict[str, int]) -> pl.DataFrame:
    """The first stage sends each micro-batch on and gets its gradient back. Only the header says so."""
    size_bytes, calls = settings.get("pp_comm"), settings.get("ga")
    ops = (Op.SEND, Op.RECV) if settings.get("pp", 1) > 1 and size_bytes and calls else ()
    same = {"kind": Kind.COMM.value, "role": Role.PP.value, "size_bytes": size_bytes, "calls": calls}
    return pl.DataFrame([same | {"op": op.value} for op in ops])


def _groups(roles: pl.Series, facts: Facts) -> pl.DataFrame:
    """The file names no group for most collectives, so those are marked as assumed."""

    def share(ranks: int) -> int | None:
        return facts.gpus // ranks if facts.gpus and facts.gpus % ranks == 0 else None

    replica = (facts.tp or 1) * (facts.pp or 1)
    known = {
        Role.TP.value: (Role.TP, facts.tp, Origin.ASSUMED),
        Role.DP.value: (Role.DP, facts.dp or share(replica), Origin.ASSUMED),
        Role.PP.value: (Role.PP, facts.pp, Origin.MEASURED),
        Role.EP.value: (Role.EP, facts.ep, Origin.MEASURED),
        _EXPERT_DP: (Role.DP, share(replica * (facts.ep or 1)), Origin.MEASURED),
    }
    rows = [(role, known[role][0].value, known[role][1], known[role][2].value) for role in roles]
    return pl.DataFrame(rows, schema=["role", "name", "size", "origin"], orient="row").with_row_index("group")


FORMAT: FileFormat = FileFormat(
    "SimAI workload",
    _detect,
    _read,
    lambda traces, _: traces[0],
    lambda trace, _: whole_job(FORMAT.name, trace.facts, Standing.BENCHMARK),
)
