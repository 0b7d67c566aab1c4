"""A run in a few words."""

from collections.abc import Mapping, Sequence
from typing import Any

from commtrace.report.document import Figure
from commtrace.runtime.units import format_count, format_seconds
from commtrace.runtime.words import counted, joined
from commtrace.trace.facts import Origin
from commtrace.trace.model import Input
from commtrace.trace.steps import StepStats


def title_of(inputs: Sequence[Input]) -> str:
    names = [file.path if file.path != "-" else "standard input" for file in inputs] or ["A run"]
    return names[0] + (f" and {counted(len(names) - 1, 'more file')}" if len(names) > 1 else "")


def run_text(run: Mapping[str, Any]) -> str:
    gpus, gpu = run.get("gpus"), run.get("gpu")
    hardware = f"{gpus:,} x {gpu}" if gpus and gpu else counted(gpus, "rank") if gpus else gpu
    layout = joined((f"{name}{run[name]}" for name in ("tp", "cp", "pp", "ep", "dp") if run.get(name, 1) > 1), " ")
    size = run.get("params") and f"{format_count(run['params'])} parameters"
    if run.get("experts", 1) > 1 and size and run.get("active_params"):
        size += f" ({format_count(run['active_params'])} active)"
    zero = run.get("zero") and f"ZeRO-{run['zero']}"
    return joined((hardware, run.get("framework"), run.get("model"), size, layout, zero, run.get("precision")), " · ")


def step_figure(steps: StepStats, origins: Mapping[str, Origin]) -> Figure | None:
    if not steps.median_s:
        return None
    spread = steps.std_s is not None and f"median; {format_seconds(steps.min_s)} to {format_seconds(steps.max_s)}"
    stalls = steps.stall_s and f"the mean, with stalls, is {format_seconds(steps.mean_s)}"
    detail = joined((spread, stalls, steps.count and f"{counted(steps.count, 'step')} covered"), "; ")
    return Figure("step", format_seconds(steps.median_s), detail, origins.get("step_s", Origin.MEASURED))
