"""Operation-level traces of a pipeline-parallel job, in the Parquet layout of ByteDance's StragglerAnalysis.

The dependencies are those of Lin et al., "Understanding Stragglers in Large Model Training Using What-if Analysis"
(arXiv 2505.05713). The file holds sampled steps, each on a clock that starts at zero; they are laid end to end.
"""

import contextlib
import math
import re

import polars as pl

from commtrace.parsers.contract import FileFormat, ReadOptions
from commtrace.parsers.io.limits import MAX_RANKS
from commtrace.parsers.io.sources import Source
from commtrace.parsers.jobs.clues import whole_job
from commtrace.runtime.errors import InputError
from commtrace.runtime.files import read_text
from commtrace.trace.facts import Facts, Origin
from commtrace.trace.model import Input, Trace
from commtrace.trace.operations import Op, Role
from commtrace.trace.schema import EVENTS, Kind
from commtrace.trace.vocabulary import facts_from_log

_REQUIRED = {"rank", "dp_rank", "stage", "step", "optype", "start_ts", "duration"}
_LONGEST_STEP_S = 10**5
_UNREADABLE = (OSError, pl.exceptions.PolarsError, pl.exceptions.PanicException)

_MAIN, _GATHER, _SCATTER = 0, "params-all-gather", "grads-reduce-scatter"
_PASSES = ("forward-compute", "backward-compute")
# By name: operation, group and stream. Any other name is compute on the main stream.
_COMMUNICATION = {
    _GATHER: (Op.ALL_GATHER, Role.DP, 1),
    _SCATTER: (Op.REDUCE_SCATTER, Role.DP, 1),
    "forward-send": (Op.SEND, Role.PP, 2),
    "forward-recv": (Op.RECV, Role.PP, 3),
    "backward-send": (Op.SEND, Role.PP, 4),
    "backward-recv": (Op.RECV, Role.PP, 5),
    "layernorm-grads-all-reduce": (Op.ALL_REDUCE, Role.TP, _MAIN),
    "embedding-grads-all-reduce": (Op.ALL_REDUCE, Role.EMBEDDING, _MAIN),
    "optimizer-clip-main-grad": (Op.ALL_REDUCE, Role.WORLD, _MAIN),  # Of the gradients' norm.
}

# dp_size: 32
_SIZE = re.compile(r"^(\w+)_size: *([0-9]{1,9}) *$", re.MULTILINE)
_NAME, _OP, _ROLE = pl.col("name"), pl.col("op"), pl.col("role")
_FORWARD = _NAME.str.starts_with("forward")


def _detect(source: Source) -> bool:
    if source.head.startswith(b"PAR1"):
        with contextlib.suppress(*_UNREADABLE), source.path.open("rb") as file:
            return pl.read_parquet_schema(file).keys() >= _REQUIRED
    return False


def _read(source: Source, options: ReadOptions) -> list[Trace]:
    rows, height = _rows(source)
    facts, steps, invalid = _facts(rows, source), _steps(rows), height - rows.height
    rows = (
        rows.join(steps.select("step", began_ns="start_ns"), on="step")
        .with_columns(pl.col("start_ns") + pl.col("began_ns"))
        .sort("rank", "start_ns", "duration_ns", "name")
        .with_columns(event=pl.int_range(pl.len()).over("rank"))
    )
    messages = _messages(rows, facts)
    rows = pl.concat([rows.filter(_ROLE.ne_missing(Role.PP.value)), messages], how="diagonal").sort("rank", "event")
    rows, groups = _with_calls(rows, facts)
    ranks = rows.select("rank", "stage", "replica", recorded=True).unique("rank", maintain_order=True)
    trace = Trace.of(
        facts,
        events=rows.select(name for name in EVENTS if name in rows.columns),
        groups=groups,
        steps=steps,
        ranks=ranks,
        dependencies=_dependencies(rows),
        warnings=[f"{source.name}: rows without a valid rank or time were skipped ({invalid:,})."] if invalid else [],
        inputs=[Input(source.name, (FORMAT.name,), rows.height, height - rows.height)],
    )
    return [trace]


def _rows(source: Source) -> tuple[pl.DataFrame, int]:
    """The valid rows, and how many the file has."""

    def trait(position: int, dtype: pl.DataType) -> pl.Expr:
        values = {name: traits[position] for name, traits in _COMMUNICATION.items()}
        return _NAME.replace_strict(values, default=None, return_dtype=dtype)

    try:
        with source.path.open("rb") as file:
            table = pl.read_parquet(file)
        chunk = pl.col("mc").cast(pl.Int32).clip(0, MAX_RANKS).fill_null(0) if "mc" in table.columns else pl.lit(0)
        rows = table.select(
            pl.col("rank", "stage").cast(pl.Int32),
            pl.col("step").cast(pl.Int64),
            pl.col("start_ts", "duration").cast(pl.Float64),
            replica=pl.col("dp_rank").cast(pl.Int32),
            name=pl.col("optype").cast(pl.String),
            chunk=chunk,
        )
    except _UNREADABLE as error:
        cause = str(error).partition("\n")[0]
        raise InputError(f"{source.name}: the table cannot be read ({cause}); export it again") from error
    start_s = pl.col("start_ts") - pl.col("start_ts").min().over("step")
    rows = (
        rows.drop_nulls()
        .filter(
            pl.all_horizontal(pl.col("rank", "stage", "replica").is_between(0, MAX_RANKS - 1)),
            pl.col("duration").is_between(0, _LONGEST_STEP_S),
            pl.col("start_ts").is_finite(),
        )
        .filter(start_s <= _LONGEST_STEP_S)
        .with_columns(
            start_ns=(start_s * 1e9).round().cast(pl.Int64),
            duration_ns=(pl.col("duration") * 1e9).round().cast(pl.Int64),
            op=trait(0, pl.String()),
            role=trait(1, pl.String()),
            stream=trait(2, pl.Int32()).fill_null(_MAIN),
        )
    )
    if rows.is_empty():
        raise InputError(f"{source.name}: no row has a valid rank, start and duration; export the table again")
    kind = pl.when(_OP.is_null()).then(pl.lit(Kind.COMPUTE.value)).otherwise(pl.lit(Kind.COMM.value))
    return rows.with_columns(kind=kind), table.height


def _steps(rows: pl.DataFrame) -> pl.DataFrame:
    steps = rows.group_by("step").agg(duration_ns=(pl.col("start_ns") + pl.col("duration_ns")).max()).sort("step")
    return steps.with_columns(start_ns=pl.col("duration_ns").cum_sum().shift(fill_value=0))


def _facts(rows: pl.DataFrame, source: Source) -> Facts:
    """One rank of each tensor- and sequence-parallel group is recorded, so the ranks' stride is that group's size."""
    ranks = rows["rank"].unique().sort().to_list()
    stride = math.gcd(*ranks) or 1
    dp, pp, vpp = rows.select(pl.col("replica", "stage", "chunk").max() + 1).row(0)
    facts = facts_from_log(Origin.DERIVED, dp=dp, pp=pp, vpp=vpp, gpus=ranks[-1] + stride)
    sizes = _sizes_beside(source)
    if (sizes.get("dp"), sizes.get("pp")) != (dp, pp):
        return facts
    stated = {"tp": sizes.get("tp"), "cp": sizes.get("dsp"), "vpp": sizes.get("vpp"), "gpus": sizes.get("world")}
    return facts.overlay(facts_from_log(Origin.MEASURED, dp=dp, pp=pp, **stated))


def _sizes_beside(source: Source) -> dict[str, int]:
    """From meta-NAME.yaml beside trace-NAME.parquet."""
    path = source.path.with_name(source.path.stem.replace("trace", "meta", 1) + ".yaml")
    return {name: int(size) for name, size in _SIZE.findall(read_text(path))} if path.is_file() else {}


def _messages(rows: pl.DataFrame, facts: Facts) -> pl.DataFrame:
    """The sends and receives that ran, each with the `computed` event that it serves and the `boundary` it crosses."""
    stages, last = facts.pp or 1, (facts.pp or 1) * (facts.vpp or 1) - 1
    own = ["rank", "step", "forward", "op"]
    position, nth = pl.col("position"), pl.int_range(pl.len()).over(own)
    passes = rows.filter(_NAME.is_in(_PASSES)).select(
        "rank", "step", forward=_FORWARD, computed="event", position=pl.col("chunk") * stages + pl.col("stage")
    )
    outward = pl.col("forward") == (_OP == Op.SEND)
    served = (
        passes.join(pl.DataFrame({"op": [Op.SEND.value, Op.RECV.value]}), how="cross")
        .sort("rank", "computed")
        .with_columns(other=position + pl.when(outward).then(1).otherwise(-1))
        .with_columns(ran=pl.col("other").is_between(0, last))
    )
    messages = rows.filter(_ROLE == Role.PP).with_columns(forward=_FORWARD).with_columns(nth=nth)
    # Some files also list the messages that would leave either end of the pipeline, which were never launched.
    listed = messages.group_by(own).agg(listed=pl.len())
    served = served.join(listed, on=own, maintain_order="left")
    served = served.filter(pl.col("ran") | (pl.col("listed") > pl.col("ran").sum().over(own))).with_columns(nth=nth)
    peers = rows.select("replica", peer_stage="stage", peer="rank").unique(["replica", "peer_stage"], keep="first")
    return (
        messages.join(served.filter("ran"), on=[*own, "nth"])
        .with_columns(boundary=pl.min_horizontal(position, "other"), peer_stage=pl.col("other") % stages)
        .join(peers, on=["replica", "peer_stage"], how="left")
        .select(*rows.columns, "computed", "boundary", "peer")
    )


def _with_calls(rows: pl.DataFrame, facts: Facts) -> tuple[pl.DataFrame, pl.DataFrame]:
    """`rows` with `group`, `call` and `asynchronous`, and the groups."""
    which = (
        pl.when(_ROLE == Role.DP).then("stage").when(_ROLE == Role.TP).then("rank").when(_ROLE == Role.WORLD).then(0)
    ).otherwise("replica")
    comm = _ROLE.is_not_null()
    kind = _NAME.str.replace("-recv$", "-send")
    busy_until_ns = pl.when(~comm).then(pl.col("start_ns") + pl.col("duration_ns")).forward_fill()
    next_work_ns = pl.when(~comm).then("start_ns").backward_fill()
    middle_ns = pl.col("start_ns") + pl.col("duration_ns") // 2
    rows = rows.with_columns(
        group=pl.when(comm).then(pl.struct(_ROLE, which=which).rank("dense")),
        nth=pl.int_range(pl.len()).over("rank", "step", "name", "boundary"),
        overlapped=((busy_until_ns > middle_ns) | (next_work_ns < middle_ns)).over("rank").fill_null(False),
    ).with_columns(
        call=pl.when(comm & (_ROLE != Role.TP)).then(pl.struct("group", "step", kind, "boundary", "nth").rank("dense")),
        asynchronous=pl.when(comm).then((_ROLE == Role.DP) & pl.col("overlapped").any().over("name")),
    )
    recorded, size = pl.col("ranks"), pl.col("size")
    groups = (
        rows.filter(comm)
        .group_by("group", name="role")
        .agg(ranks=pl.col("rank").unique().sort())
        .with_columns(
            size=_NAME.replace_strict(
                {Role.TP.value: facts.tp, Role.WORLD.value: facts.gpus},
                default=recorded.list.len(),
                return_dtype=pl.Int32,
            )
        )
        .with_columns(ranks=pl.when(recorded.list.len() == size).then(recorded), origin=pl.lit(Origin.DERIVED.value))
    )
    return rows, groups.sort("group")


def _dependencies(rows: pl.DataFrame) -> pl.DataFrame:
    """All but the order on each stream, which keeps compute and the chain that closes a step as recorded."""
    main, event = pl.col("stream") == _MAIN, pl.col("event")
    closing = main & ~_NAME.is_in(_PASSES)
    chunk, step = ["rank", "step", "chunk"], ["rank", "step"]
    rows = rows.with_columns(
        previous_work=pl.when(pl.col("kind") == Kind.COMPUTE).then(event).forward_fill().over("rank"),
        previous_closing=pl.when(closing).then(event).forward_fill().over("rank"),
        next_clip=pl.when(closing & _NAME.str.starts_with("optimizer")).then(event).backward_fill().over(step),
        next_forward=pl.when(_NAME.eq(_PASSES[0])).then(event).backward_fill().over(chunk),
        last_backward=pl.when(_NAME.eq(_PASSES[1])).then(event).forward_fill().over(chunk),
    )
    rules = (  # Of these rows, the event that waits and the one that it waits for.
        (_OP == Op.SEND, "event", "computed"),
        (_OP == Op.RECV, "event", "previous_work"),
        (_OP == Op.RECV, "computed", "event"),
        (_NAME.eq(_GATHER), "next_forward", "event"),
        (_ROLE == Role.DP, "event", "previous_closing"),
        (_NAME.eq(_SCATTER), "event", "last_backward"),
        (_NAME.eq(_SCATTER), "next_clip", "event"),
    )
    found = pl.concat(rows.filter(these).select("rank", event=waits, after=awaited) for these, waits, awaited in rules)
    return found.filter(pl.col("after") < event).with_columns(origin=pl.lit(Origin.DERIVED.value)).sort("rank", "event")


FORMAT: FileFormat = FileFormat(
    "operation-level Parquet",
    _detect,
    _read,
    lambda traces, _: traces[0],
    lambda trace, _: whole_job(FORMAT.name, trace.facts),
)
