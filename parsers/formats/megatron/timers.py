"""Megatron's timers in all four layouts, and what each one covers."""

import polars as pl

from commtrace.parsers.formats.megatron.scan import Record
from commtrace.parsers.io.shapes import number, of_kind
from commtrace.trace.schema import TimerKind

_PIPELINE = """
    forward-recv forward-send backward-recv backward-send forward-send-backward-recv backward-send-forward-recv
    forward-send-forward-recv backward-send-backward-recv forward-backward-send-forward-backward-recv
"""
# Started behind a barrier, unless --no-barrier-with-level-1-timing.
_BEHIND_BARRIER = """
    all-grads-sync grads-all-reduce grads-reduce-scatter params-all-gather embedding-grads-all-reduce
    layernorm-grads-all-reduce non-tensor-parallel-grads-all-reduce conditional-embedder-grads-all-reduce
"""
_OLD_COMM = """
    allreduce backward-allreduce backward-params-all-reduce backward-layernorm-all-reduce backward-embedding-all-reduce
"""
_COMPUTE = """
    forward forward-compute backward-compute backward-backward backward-master-grad backward-clip-grad
    optimizer-copy-to-main-grad optimizer-unscale-and-check-inf optimizer-clip-main-grad optimizer-count-zeros
    optimizer-inner-step optimizer-copy-main-to-model-params
"""
_PARENTS = "forward-backward optimizer backward backward-reduce-model-grads backward-gather-model-params"
_KINDS = {
    name: kind
    for names, kind in (
        (_PIPELINE, TimerKind.COMM_AND_WAIT),
        (_BEHIND_BARRIER + _OLD_COMM, TimerKind.COMM),
        (_COMPUTE, TimerKind.COMPUTE),
        (_PARENTS, TimerKind.PARENT),
    )
    for name in names.split()
}
_COLUMNS = ("block", "step", "name", "min_s", "max_s")


def timers_of(records: pl.DataFrame, pp: int | None, barriers: bool) -> pl.DataFrame:
    """The Trace's timers. Blocks that time the set-up, a checkpoint or an evaluation are left out.

    One rank prints both the iteration line and its timers, so the order of lines pairs them.
    """
    kind = pl.col("kind")
    placed = records.with_columns(
        block=kind.is_in([Record.TIMER_HEADER.value, Record.TIMER_LINE.value]).cum_sum(),
        step=pl.when(kind == Record.ITERATION.value).then(number(pl.col("key"))).forward_fill().over("file"),
    )
    name = pl.col("name")
    timers = pl.concat(layout(placed).select(_COLUMNS) for layout in (_one_line, _rows, _by_rank)).drop_nulls("max_s")
    timers = timers.filter(name.is_in(list(_KINDS)).any().over("block")).sort("block", maintain_order=True)
    timers = timers.filter(pl.col("step").is_null() | pl.struct("step", "name").is_first_distinct())
    # Under DeepSpeed, which reduces by itself, Megatron's timer of that never runs.
    timers = timers.filter(~name.is_in(_OLD_COMM.split()) | (pl.col("max_s").max().over("name") > 0))
    kinds = _kinds(pipelined=pp > 1 if pp else timers["name"].is_in(_PIPELINE.split()).any(), barriers=barriers)
    return timers.drop("block").with_columns(kind=name.replace_strict(kinds, default=TimerKind.OTHER.value))


def _kinds(pipelined: bool, barriers: bool) -> dict[str, str]:
    # With no barrier before it, the last stage's embedding timer runs while the whole pipeline drains.
    waiting = ["backward-embedding-all-reduce", *([] if barriers else _BEHIND_BARRIER.split())] if pipelined else []
    return {name: kind.value for name, kind in (_KINDS | dict.fromkeys(waiting, TimerKind.COMM_AND_WAIT)).items()}


def _seconds(milliseconds: pl.Expr) -> pl.Expr:
    return number(milliseconds) / 1e3


def _one_line(records: pl.DataFrame) -> pl.DataFrame:
    field = pl.col("value")
    time_s = _seconds(field.str.extract(r": (.*)"))
    return (
        of_kind(records, Record.TIMER_LINE)
        .with_columns(field.str.strip_prefix(" | ").str.split(" | "))
        .explode("value")
        .with_columns(name=field.str.extract(r"(.*): "), min_s=time_s, max_s=time_s)
    )


def _rows(records: pl.DataFrame) -> pl.DataFrame:
    """The `minmax` layout, and `max`, which leaves the least unknown."""
    times = pl.col("value")
    return of_kind(records, Record.TIMER).with_columns(
        name="key", min_s=_seconds(times.str.extract(r"\((.*),")), max_s=_seconds(times.str.extract(r"([0-9.]+)\)?$"))
    )


def _by_rank(records: pl.DataFrame) -> pl.DataFrame:
    time_s = _seconds(pl.col("value"))
    return (
        records.with_columns(
            name=pl.when(pl.col("kind") == Record.TIMER_NAME.value).then("key").forward_fill().over("block")
        )
        .pipe(of_kind, Record.TIMER_RANK)
        .drop_nulls("name")
        .group_by("block", "step", "name", maintain_order=True)
        .agg(min_s=time_s.min(), max_s=time_s.max())
    )
