"""What changed between two runs, beside the noise."""

import math
import statistics
from collections.abc import Iterator
from typing import Any

import msgspec
import polars as pl

from commtrace.analysis.bandwidth import timed_transfers
from commtrace.analysis.breakdown import accounts_of
from commtrace.analysis.compare.causes import call_changes, causes_of
from commtrace.analysis.compare.noise import Sample, noise_s
from commtrace.analysis.compare.results import Comparison, Predicted, Side, SizeChange
from commtrace.analysis.results import Basis, Breakdown
from commtrace.analysis.run import Run
from commtrace.analysis.wording import CAUSE_NAMES
from commtrace.runtime.errors import InputError
from commtrace.runtime.units import format_percent, format_seconds
from commtrace.runtime.words import listed
from commtrace.trace.facts import Facts, Origin
from commtrace.trace.steps import steady_step_times
from commtrace.trace.vocabulary import terms

_MOST_POINTS = 1000
_MOST_SIZES = 60
_CAUSES_TOLD = 2
# Causes below this share of the change are not told in the verdict.
_MINOR = 0.2
_ONE_SIDED = 1.645 / 1.96
# Throughput is told apart from the median step where they differ by this much.
_APART = 0.03


def compare_runs(a: Run, b: Run, names: tuple[str, str], fail_over: float | None, predict: bool) -> Comparison:
    sides, sizes = (_side(a, names[0]), _side(b, names[1])), _size_changes(a, b)
    then_s, now_s = a.stats.median_s, b.stats.median_s
    change_s = spread_s = None
    if then_s and now_s:
        change_s, spread_s = now_s - then_s, _noise_s(a, b)
        change, noise = change_s / then_s, None if spread_s is None else spread_s / then_s
    elif sizes:
        change, noise = statistics.geometric_mean(size.median_s[1] / size.median_s[0] for size in sizes) - 1, None
    else:
        raise InputError(
            f"{names[bool(then_s)]} has no step times, and the two runs time no collective of the same size; "
            f"add --assume-{'ab'[bool(then_s)]} step_s=SECONDS"
        )
    work = _work_ratio(a.facts, b.facts)
    by_mean = _mean_change(a, b, work) if change_s is not None else (None, None)
    # Either may show it: a few stalls hide a slower median in the mean's noise, and never move the median.
    gated = [((1 + change) / work - 1, noise), by_mean] if change_s is not None else [(change, noise)]
    is_slower = any((each or 0) - (spread or 0) > (fail_over or 0) for each, spread in gated)
    is_slower &= by_mean[0] is None or by_mean[0] > (fail_over or 0)
    then, now = sides[0].breakdown, sides[1].breakdown
    alike = (then, now) if then and now and then.basis == now.basis and change_s is not None else None
    comparison = Comparison(
        verdict=[],
        a=sides[0],
        b=sides[1],
        changed_facts=_changed_facts(a.facts, b.facts),
        measure="collectives" if change_s is None else "step",
        change=change,
        change_s=change_s,
        noise=noise,
        causes=causes_of(*alike, change_s, spread_s) if alike else [],
        collectives=call_changes(*alike) if alike else [],
        sizes=sizes[:_MOST_SIZES],
        predicted=_predicted(a, b) if predict else None,
        fail_over=fail_over,
        failed=fail_over is not None and is_slower,
        token_change=by_mean[0],
        token_noise=by_mean[1],
        notes=[] if change_s is None else list(_notes(then, now)),
        warnings=[f"{side}: {text}" for side, run in (("A", a), ("B", b)) for text in run.warnings],
    )
    return msgspec.structs.replace(comparison, verdict=list(_verdict(comparison)))


def _side(run: Run, name: str) -> Side:
    steps = steady_step_times(run.trace)
    batch = pl.int_range(pl.len()) // max(1, math.ceil(steps.height / _MOST_POINTS))
    points = steps.group_by(batch=batch, maintain_order=True).agg(pl.col("step").last(), pl.col("duration_s").mean())
    return Side(
        name=name,
        run=run.facts.known(),
        steps=run.stats,
        steady_steps=steps.height,
        breakdown=accounts_of(run).breakdown,
        step_numbers=points["step"].to_list(),
        step_times_s=points["duration_s"].to_list(),
    )


def _noise_s(a: Run, b: Run) -> float | None:
    """A step that the user states has no scatter to go by."""
    if a.stats.std_s is None or b.stats.std_s is None:
        return None
    return noise_s(*(Sample.of(steady_step_times(run.trace)["duration_s"]) for run in (a, b)))


def _work_ratio(a: Facts, b: Facts) -> float:
    """B's tokens in a step over A's, by the facts that both state."""
    pairs = ((a.global_batch, b.global_batch), (a.seq, b.seq))
    return math.prod(now / then for then, now in pairs if then and now)


def _mean_change(a: Run, b: Run, work: float) -> tuple[float, float | None]:
    """The change in the mean time for a token, and its noise."""
    then_s, now_s = (run.stats.mean_s or run.stats.median_s or math.nan for run in (a, b))
    if a.stats.std_s is None or b.stats.std_s is None:
        return now_s / work / then_s - 1, None
    then, now = (Sample.of_mean(steady_step_times(run.trace)["duration_s"] / by) for run, by in ((a, 1), (b, work)))
    # The gate asks only whether B is slower, so one side of the interval is enough.
    spread_s = noise_s(then, now)
    return now_s / work / then_s - 1, None if spread_s is None else _ONE_SIDED * spread_s / then_s


def _size_changes(a: Run, b: Run) -> list[SizeChange]:
    key = ["group_name", "op", "size_bytes"]
    then, now = (timed_transfers(run).group_by(key).agg(pl.col("time_s").median()) for run in (a, b))
    both = then.join(now, on=key).sort(-(pl.col("time_s_right") - pl.col("time_s")).abs(), *key)
    return [
        SizeChange(group=group, op=op, size_bytes=size_bytes, median_s=(then_s, now_s))
        for group, op, size_bytes, then_s, now_s in both.iter_rows()
    ]


def _settings(facts: Facts) -> dict[str, Any]:
    return {name: value for name, value in facts.known().items() if terms()[name].what_if}


def _changed_facts(a: Facts, b: Facts) -> dict[str, tuple[Any, Any]]:
    then, now = _settings(a), _settings(b)
    return {name: (then.get(name), now.get(name)) for name in then | now if then.get(name) != now.get(name)}


def _predicted(a: Run, b: Run) -> Predicted:
    what_if = {name: now for name, (_, now) in _changed_facts(a.facts, b.facts).items() if now is not None}
    # A new GPU, or GPU count, would bring defaults for these, where B says what they were.
    if what_if.keys() & {"gpu", "gpus"}:
        kept = ("gpus_per_node", "scale_up", "fabric", "node_gbps", "backend", "global_batch")
        what_if |= {name: value for name, value in _settings(b.facts).items() if name in kept}
    prediction, measured_s = a.replayer.predict(Facts().learn(Origin.ASSUMED, **what_if)), b.stats.median_s
    return Predicted(
        what_if=what_if,
        step_s=prediction.step_s,
        step_low_s=prediction.step_low_s,
        step_high_s=prediction.step_high_s,
        error=prediction.step_s / measured_s - 1 if measured_s else None,
        within_range=prediction.step_low_s <= measured_s <= prediction.step_high_s if measured_s else None,
        assumptions=prediction.assumptions,
    )


def _notes(a: Breakdown | None, b: Breakdown | None) -> Iterator[str]:
    if a is None or b is None:
        yield "The cause is not measurable, as a side has no breakdown; `commtrace analyze` says what it lacks."
    elif a.basis != b.basis:
        yield f"The cause is not measurable, as the breakdowns are of different kinds ({a.basis} and {b.basis})."
    elif a.basis == Basis.MODELLED:
        yield "The causes are modelled: each side is fitted to its own step, so they are not evidence."
    elif a.basis != Basis.TIMERS and (a.may_hide_waiting or b.may_hide_waiting):
        yield "Not every rank was recorded, so a change in transfer time may be one in waiting for the others."


def _longer(change: float) -> str:
    """A ratio of times cannot be misread, as "58% faster" can."""
    return f"{1 + change:.2f} times as long"


def _verdict(comparison: Comparison) -> Iterator[str]:
    change, noise, a, b = comparison.change, comparison.noise, comparison.a, comparison.b
    times = f"{format_seconds(b.steps.median_s)} against {format_seconds(a.steps.median_s)}"
    if (by_token := comparison.token_change) is not None and abs((1 + by_token) / (1 + change) - 1) > _APART:
        unit = "token" if "global_batch" in a.run and "global_batch" in b.run else "step"
        yield f"With its batch and stalls counted, a {unit} takes {_longer(by_token)} in B."
    if None not in comparison.changed_facts.get("params", comparison.changed_facts.get("hidden", (None,))):
        yield "The two runs train different models, so their times do not compare."
    if comparison.measure == "collectives":
        yield f"B's collectives take {_longer(change)} as A's, by the geometric mean over the sizes that both time."
    elif noise is not None and abs(change) <= noise:
        yield f"No change stands out in the median step: {times} is within the noise of {format_percent(noise)}."
    else:
        beside = "too few steps to tell the noise" if noise is None else f"a noise of {format_percent(noise)}"
        yield f"B's median step takes {_longer(change)} as A's: {times}, with {beside}."
        main = [cause for cause in comparison.causes if cause.change_s / (comparison.change_s or math.inf) > _MINOR]
        if told := [f"{CAUSE_NAMES[c.name]} ({format_seconds(abs(c.change_s))})" for c in main[:_CAUSES_TOLD]]:
            yield f"The change is mainly in {listed(told)}."
    if predicted := comparison.predicted:
        error = "" if predicted.error is None else f", an error of {format_percent(predicted.error, signed=True)}"
        yield f"Replayed under B's facts, A gives {format_seconds(predicted.step_s)}{error}."
        if not predicted.what_if:
            yield "The two have the same facts, though; state what differs with --assume-a and --assume-b."
    if comparison.fail_over is not None:
        outcome = "Failed: B takes" if comparison.failed else "Passed: B does not take"
        yield f"{outcome} over {format_percent(comparison.fail_over)} longer for the same work, beyond the noise."
