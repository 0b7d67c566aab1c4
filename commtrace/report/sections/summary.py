"""The top of the page: what the run is, the verdict, and the key figures."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from commtrace.analysis.results import BandwidthRow, Diagnosis
from commtrace.analysis.wording import call_text, counted
from commtrace.replay.prediction import Prediction
from commtrace.report.contents import Report
from commtrace.report.layout import LOWER_BOUND, PREDICTED, Tile, joined
from commtrace.report.sections.what_ifs import change_of, likely, priced_steps, reference_s, work_of
from commtrace.runtime.units import (
    format_bandwidth,
    format_count,
    format_percent,
    format_seconds,
    format_usd,
)
from commtrace.trace.facts import Origin

_MOST_TILES = 6


def title(report: Report) -> str:
    names = [file.path if file.path != "-" else "standard input" for file in report.inputs] or ["A run"]
    return names[0] + (f" and {counted(len(names) - 1, 'more file')}" if len(names) > 1 else "")


def subtitle(run: Mapping[str, Any]) -> str:
    gpus, gpu = run.get("gpus"), run.get("gpu")
    hardware = f"{gpus:,} x {gpu}" if gpus and gpu else counted(gpus, "rank") if gpus else gpu
    layout = joined((f"{name}{run[name]}" for name in ("tp", "cp", "pp", "ep", "dp") if run.get(name, 1) > 1), " ")
    size = run.get("params") and f"{format_count(run['params'])} parameters"
    zero = run.get("zero") and f"ZeRO-{run['zero']}"
    return joined((hardware, run.get("framework"), size, layout, zero, run.get("precision")), " · ")


def verdict(report: Report) -> list[str]:
    return [
        *report.diagnosis.verdict,
        *([_what_if_sentence(report.what_if, report.baseline)] if report.what_if else []),
    ]


def _what_if_sentence(what_if: Prediction, baseline: Prediction | None) -> str:
    hardware = set(what_if.changed) <= {"gpu", "gpus"} and what_if.changed and "gpu" in what_if.target and what_if.gpus
    setup = f"On {what_if.gpus:,} x {what_if.target['gpu']}" if hardware else f"With {change_of(what_if)}"
    text = f"{setup}, a step would take {format_seconds(what_if.step_s)}"
    text += f" ({span})" if (span := likely(what_if)) else ""
    text += f" against {format_seconds(reference_s(what_if))}{'' if what_if.measured_step_s else ' by the same model'}"
    if (work := work_of(what_if)) != 1:
        text += f", for {f'{work:.3g}x the' if work else 'another amount of'} work"
    if what_if.usd_per_step:
        count, per = priced_steps(what_if)
        text += f". It would cost {format_usd(count * what_if.usd_per_step)} {per}"
        text += f" against {format_usd(count * baseline.usd_per_step)}" if baseline and baseline.usd_per_step else ""
    return text + (". It would not fit in GPU memory." if what_if.fits is False else ".")


def tiles(report: Report) -> list[Tile]:
    asked = [_what_if_tile(report.what_if)] if report.what_if else []
    return [*_recorded_tiles(report.diagnosis, report.baseline)][: _MOST_TILES - len(asked)] + asked


def _what_if_tile(what_if: Prediction) -> Tile:
    label = f"Step on {what_if.target['gpu']}" if "gpu" in what_if.changed else "Step in the what-if"
    return Tile(label, format_seconds(what_if.step_s), likely(what_if), PREDICTED)


def _recorded_tiles(diagnosis: Diagnosis, baseline: Prediction | None) -> Iterator[Tile]:
    steps, breakdown = diagnosis.steps, diagnosis.breakdown
    if steps.median_s:
        origin = diagnosis.origins.get("step_s", Origin.MEASURED)
        stalls = steps.stall_s and f"the mean, with stalls, is {format_seconds(steps.mean_s)}"
        covered = steps.count and f"{counted(steps.count, 'step')} recorded"
        detail = joined((steps.std_s is not None and "median", stalls or covered), "; ")
        yield Tile("Step", format_seconds(steps.median_s), detail, origin)
    elif baseline:
        yield Tile("Step", format_seconds(baseline.step_s), likely(baseline), "modelled")
    if breakdown and breakdown.step_s and breakdown.parts.transfer_s is not None:
        gain = breakdown.free_speedup and f"{breakdown.free_speedup:.2f}x as fast if it were free"
        detail = joined(("with waiting" * breakdown.may_hide_waiting, gain), "; ")
        share = format_percent(breakdown.parts.transfer_s / breakdown.step_s)
        yield Tile("Exposed transfer", share, detail or "of the step", breakdown.basis)
    if diagnosis.stragglers and diagnosis.straggler_slowdown:
        worst = f"worst is rank {diagnosis.stragglers[0].rank}"
        yield Tile("Straggler slowdown", f"{diagnosis.straggler_slowdown:.2f}x", worst, "modelled")
    if rows := diagnosis.bandwidth.rows:
        yield from _bandwidth_tiles(rows, is_training=bool(breakdown))
    if baseline and baseline.measured_mfu:
        speed = f"{format_count(baseline.tokens_per_s)} tokens/s" if baseline.tokens_per_s else ""
        yield Tile("Model FLOPs utilisation", format_percent(baseline.measured_mfu), speed, Origin.DERIVED)
    if baseline and baseline.usd_per_step:
        tokens_usd = baseline.usd_per_billion_tokens
        detail = f"{format_usd(tokens_usd)} per billion tokens" if tokens_usd else ""
        price = f"at {format_usd(baseline.usd_per_gpu_hour)} a GPU hour"
        count, per = priced_steps(baseline)
        usd = format_usd(count * baseline.usd_per_step)
        yield Tile(f"Cost {per}", usd, joined((detail, price), " "), Origin.DERIVED)
    if diagnosis.overlap is not None:
        yield Tile(
            "Overlap", format_percent(diagnosis.overlap), "of communication ran beside compute", diagnosis.overlap_basis
        )


def _bandwidth_tiles(rows: Sequence[BandwidthRow], is_training: bool) -> Iterator[Tile]:
    """Of training, the call that costs most matters; of a benchmark, the two ends of its curve."""
    row = max(rows, key=lambda row: row.calls * row.median_s if is_training else row.busbw_bytes_per_s)
    what = f"{row.group} {call_text(row.op, row.size_bytes)}{', the costliest' * is_training}"
    tag = LOWER_BOUND if row.lower_bound else Origin.MEASURED
    yield Tile(
        "Bus bandwidth" if is_training else "Peak bus bandwidth", format_bandwidth(row.busbw_bytes_per_s), what, tag
    )
    if is_training:
        return
    if expected := row.expected_busbw_bytes_per_s:
        hardware = f"on {row.reference} hardware"
        yield Tile(
            "Expected at that size",
            format_bandwidth(expected),
            hardware,
            Origin.ASSUMED if row.reference == "default" else Origin.DERIVED,
        )
    quickest = min(rows, key=lambda row: row.median_s)
    yield Tile(
        "Quickest call", format_seconds(quickest.median_s), call_text(quickest.op, quickest.size_bytes), Origin.MEASURED
    )
