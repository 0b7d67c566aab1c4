from collections.abc import Iterator
from typing import Any

from commtrace.replay.prediction import Prediction
from commtrace.replay.scheduling import ScheduledPrediction
from commtrace.report.document import PREDICTED, Document, Figure, Notes, section
from commtrace.report.sections.assumptions import facts_fields
from commtrace.report.sections.breakdown import parts_table
from commtrace.report.sections.prediction import (
    cost_figure,
    effects_table,
    memory_table,
    parts_of,
    per_gpu_text,
    sentence_of,
    trust,
)
from commtrace.report.sections.run import run_text
from commtrace.report.sections.scheduling import schedulers_section
from commtrace.runtime.units import format_bytes, format_count, format_percent, format_seconds


def lay_out(prediction: ScheduledPrediction) -> Document:
    return Document(
        command="replay",
        title="The step, replayed",
        subtitle=run_text(prediction.target),
        answer=[sentence_of(prediction)],
        figures=list(_figures(prediction)),
        sections=[
            section("What makes the difference", effects_table(prediction), tag=PREDICTED),
            section("Where the step goes", parts_table(parts_of(prediction)), tag=PREDICTED),
            section("Memory", memory_table(prediction), tag=PREDICTED),
            schedulers_section(prediction),
            section(
                "Assumptions",
                Notes(prediction.assumptions),
                Notes(trust(prediction), "How far to trust it", short=False),
                facts_fields("The run as it would be", prediction.target, {}),
            ),
        ],
        warnings=prediction.warnings,
    )


def _mfu(mfu: float | None, facts: dict[str, Any]) -> str:
    peak = f" of the {facts['precision']} peak" if facts.get("precision") not in (None, "bf16", "fp16") else ""
    return f"MFU {format_percent(mfu)}{peak}" if mfu else ""


def _figures(prediction: Prediction) -> Iterator[Figure]:
    measured_s, unfitted_s, unlogged_s = (
        prediction.measured_step_s,
        prediction.unfitted_step_s,
        prediction.logger_off_step_s,
    )
    detail = _mfu(prediction.mfu, prediction.target)
    yield Figure("as logged" if unlogged_s else "predicted", format_seconds(prediction.step_s), detail, PREDICTED)
    if unlogged_s:
        yield Figure("logger off", format_seconds(unlogged_s), "with overlap modelled", PREDICTED)
    if measured_s:
        yield Figure("measured", format_seconds(measured_s), _mfu(prediction.measured_mfu, prediction.run), "measured")
    if measured_s and unfitted_s:
        error = format_percent(unfitted_s / measured_s - 1, signed=True)
        detail = f"before the fit, the models gave {format_seconds(unfitted_s)}: {error}"
    else:
        detail = "" if measured_s else "by the models alone; the input has no measured step"
    if measured_s or prediction.changed:
        yield Figure("baseline", format_seconds(prediction.baseline_step_s), detail, "modelled")
    if prediction.tokens_per_s:
        each = per_gpu_text(prediction.tokens_per_s / (prediction.gpus or 1), prediction.flops_per_s_per_gpu)
        yield Figure("throughput", f"{format_count(prediction.tokens_per_s)} tokens/s", each, PREDICTED)
    if cost := cost_figure(prediction):
        yield cost
    if sites := prediction.sites:
        detail = f"each way, split by {sites.across}; {format_seconds(sites.link_s)} at the link's rate"
        yield Figure("between sites", f"{format_bytes(sites.bytes_per_step)} a step", detail, PREDICTED)
    if memory := prediction.memory:
        usable = f"of {format_bytes(memory.usable_bytes)} usable" if memory.usable_bytes else ""
        yield Figure("memory per GPU", format_bytes(memory.needed_bytes), usable, PREDICTED)
    else:
        yield Figure("memory", "unchecked")
