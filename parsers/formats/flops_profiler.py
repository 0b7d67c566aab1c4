"""The summary that DeepSpeed's flops profiler prints of one step."""

from collections.abc import Sequence

import polars as pl

from commtrace.parsers.contract import LogFormat, ReadOptions
from commtrace.parsers.io.shapes import Shape, markers_of, records_in
from commtrace.parsers.io.sources import Source
from commtrace.parsers.jobs.clues import Clues, fact_claims
from commtrace.parsers.step_marks import LONGEST_STEP_S
from commtrace.trace.facts import Facts, Origin
from commtrace.trace.model import Trace
from commtrace.trace.schema import TimerKind
from commtrace.trace.vocabulary import facts_from_log

_SCALES = {"": 1.0, "us": 1e-6, "ms": 1e-3, "s": 1.0, "k": 1e3, "K": 1e3, "M": 1e6, "B": 1e9, "G": 1e9, "T": 1e12}
_TIMERS = {"fwd": TimerKind.COMPUTE, "bwd": TimerKind.COMPUTE, "step": TimerKind.OTHER}
_LABELS = (
    *(f"{what} size" for what in ("world", "data parallel", "model parallel")),
    *(f"{what} latency" for what in (*_TIMERS, "iter")),
    "batch size per GPU",
    "params of model",
)
# params of model = params per GPU * mp_size:                   6.8 B
_FIGURE = rf"[0-9]{{1,15}}(?:\.[0-9]+)?(?: ?(?:{'|'.join(filter(None, _SCALES))}))?"
_LINE = rf"^\s*(?<key>{'|'.join(_LABELS)})(?: = [^:]*)?: {{2,}}(?<value>{_FIGURE})\s*$"
_SHAPES = (Shape("figure", _LABELS, _LINE),)
_ONE_STEP = (
    "The flops profiler times one step, which its own hooks slow down, and with gradient accumulation only one "
    'micro-batch of it; set "wall_clock_breakdown": true for whole steps.'
)


def _figures(records: pl.DataFrame) -> dict[str, float]:
    """Empty unless they are the profiler's: any program may print a world size."""
    amount, unit = (
        pl.col("value").str.extract("^([0-9.]+)").cast(pl.Float64),
        pl.col("value").str.extract("([a-zA-Z]*)$"),
    )
    figures = dict(records.select("key", amount * unit.replace_strict(_SCALES)).rows())
    return figures if figures.keys() & {"params of model", "iter latency", "fwd latency"} else {}


def _facts(figures: dict[str, float]) -> Facts:
    """Under a pipeline the model's size is only a stage's, and the sizes do not multiply to the world's."""
    gpus, dp, tp = (figures.get(f"{what} size") for what in ("world", "data parallel", "model parallel"))
    is_whole = not (gpus and dp and tp) or gpus == dp * tp
    stated = facts_from_log(Origin.MEASURED, gpus=gpus, micro_batch=figures.get("batch size per GPU"))
    params = round(figures.get("params of model", 0)) if is_whole else None
    pp = gpus / dp / tp if gpus and dp and tp else None
    return stated.overlay(facts_from_log(Origin.DERIVED, framework="deepspeed", dp=dp, tp=tp, pp=pp, params=params))


def _build(records: pl.DataFrame, sources: Sequence[Source], options: ReadOptions) -> Trace | None:
    if not (figures := _figures(records)):
        return None
    if not 0 < (step_s := figures.get("iter latency", 0)) < LONGEST_STEP_S:
        return Trace.of(_facts(figures))
    timers = [
        {"step": 1, "name": name, "kind": kind.value, "min_s": time_s, "max_s": time_s}
        for name, kind in _TIMERS.items()
        if (time_s := figures.get(f"{name} latency"))
    ]
    steps = pl.DataFrame({"step": [1], "duration_ns": [round(step_s * 1e9)]})
    return Trace.of(_facts(figures), steps=steps, timers=pl.DataFrame(timers), hints=[_ONE_STEP])


def _clues(records: pl.DataFrame) -> Clues | None:
    return Clues(fact_claims(_facts(figures)), has_steps=True) if (figures := _figures(records)) else None


FORMAT = LogFormat(
    "DeepSpeed flops profiler",
    lambda block: records_in(block, _SHAPES),
    _build,
    _clues,
    markers=markers_of(_SHAPES),
    resort=2,
)
