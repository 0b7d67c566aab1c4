"""The timers of `wall_clock_breakdown`, per step."""

import polars as pl

from commtrace.parsers.formats.deepspeed.records import DECIMAL, TIMERS, Record, is_record
from commtrace.parsers.formats.deepspeed.steps import Steps
from commtrace.trace.schema import TimerKind

# Reductions issued during the backward pass land in bwd_inner, so bwd_allreduce is only their tail.
_KINDS = {
    "fwd": TimerKind.COMPUTE,
    "bwd": TimerKind.PARENT,
    "bwd_inner": TimerKind.COMPUTE,
    "bwd_allreduce": TimerKind.COMM,
    **dict.fromkeys(("train_batch", "comms"), TimerKind.PARENT),
    **dict.fromkeys(("reduce_grads", "reduce_tied_grads"), TimerKind.COMM),
    "optimizer_allgather": TimerKind.COMM,
    **{f"pipe_{name}": TimerKind.COMM_AND_WAIT for name in ("send_output", "send_grad", "recv_input", "recv_grad")},
}
_FIELD = rf"\| (?P<name>[[:word:]]+): (?P<ms>{DECIMAL})"


def timers_of(others: pl.DataFrame, steps: Steps) -> pl.DataFrame | None:
    """As `schema.TIMERS`, with the names of 0.10.1 and later."""
    lines = others.filter(is_record(*TIMERS), pl.col("text").is_not_null())
    lines = lines.with_columns(
        pl.when(~is_record(Record.STEP_TIMERS) | pl.col("printed_ms").is_not_null()).then("text")
    )
    if lines.is_empty() or steps.marker is None:
        return None
    name, field = pl.col("name"), pl.col("field").str.extract_groups(_FIELD)
    fields = (
        _with_steps(lines, steps)
        .select("step", "record", "covered", field=pl.col("text").str.extract_all(_FIELD))
        .explode("field")
        .drop_nulls()
        .with_columns(field.struct["name"], time_s=field.struct["ms"].cast(pl.Float64) / 1000)
        .with_columns(name.str.replace_many(["_microstep", "forward", "backward"], ["", "fwd", "bwd"]))
    )
    # The per-step line repeats the sum of the micro-batches' lines, which stand in where it is missing or zero.
    sums = fields.group_by("step", "name", "record", maintain_order=True).agg(
        time_s=pl.col("time_s").sum() / pl.col("covered").first()
    )
    kind = name.replace_strict({name: kind.value for name, kind in _KINDS.items()}, default=TimerKind.OTHER.value)
    has_parts = name.str.starts_with("optimizer_").any()
    if not (sums["name"] == "bwd_inner").any():  # The pipeline engine reduces apart from the backward pass.
        kind = pl.when(name == "bwd").then(pl.lit(TimerKind.COMPUTE.value)).otherwise(kind)
    return (
        sums.group_by("step", "name", maintain_order=True)
        .agg(min_s=pl.col("time_s").max(), max_s=pl.col("time_s").max())
        .with_columns(kind=pl.when((name == "step") & has_parts).then(pl.lit(TimerKind.PARENT.value)).otherwise(kind))
    )


def _with_steps(lines: pl.DataFrame, steps: Steps) -> pl.DataFrame:
    """Each line's `step`, and how many steps the timer lines of that row have `covered`."""
    at, ends = pl.col("at").cast(pl.Int64), steps.ends
    per_step = is_record(Record.STEP_TIMERS)
    if steps.marker == Record.PIPELINE_STEP:
        # The pipeline's own timers are printed just after the line that ends the step.
        late = pl.col("text").str.contains("| pipe_", literal=True)
        index = ends["at"].search_sorted(lines["at"], "left").cast(pl.Int64) - lines.select(late).to_series()
    elif steps.marker in (Record.STEP, Record.THROUGHPUT, Record.CALL):
        # A step's timers straddle these markers, so they go by the end of the step before.
        previous = lines.select(pl.when(per_step).then(at).forward_fill().shift().fill_null(0)).to_series()
        index = ends["at"].cast(pl.Int64).search_sorted(previous, "right").cast(pl.Int64)
    else:
        index = ends["at"].search_sorted(lines["at"], "left").cast(pl.Int64)
    rows = ends.select("step", covered="steps").with_row_index("index").cast({"index": pl.Int64})
    placed = lines.drop("step").with_columns(index=index).join(rows, on="index", maintain_order="left")
    if steps.marker != Record.PIPELINE_STEP:
        placed = placed.with_columns(covered=per_step.sum().over("step").clip(1))
    return placed
