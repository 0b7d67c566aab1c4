from commtrace.cli.terminal import print_fields, print_heading, print_list, print_table, print_text
from commtrace.replay.advice import Advice
from commtrace.replay.prediction import Prediction
from commtrace.replay.schedulers import DEFAULT
from commtrace.replay.scheduling import ScheduledPrediction
from commtrace.runtime.units import format_bytes, format_count, format_percent, format_seconds, format_usd
from commtrace.trace.facts import spell

_VISIBLE_SHARE = 0.001


def show_prediction(prediction: ScheduledPrediction) -> None:
    print_fields([(name, text) for name, text in (*_steps(prediction), *_consequences(prediction)) if text])
    parts = {
        "compute": prediction.compute_s,
        "exposed communication": prediction.exposed_comm_s,
        "bubble and waiting": prediction.bubble_s,
        "host or unexplained": prediction.unexplained_s,
    }
    print_heading("Where the step goes")
    print_table(
        ["<part", "time", "share"],
        ([name, format_seconds(s), format_percent(s / (prediction.step_s or 1))] for name, s in parts.items()),
    )
    if prediction.comparison:
        _show_schedulers(prediction)
    print_list("What would help, each on top of the last", [_advised(advice) for advice in prediction.advice])
    print_list("Assumptions", prediction.assumptions)


def _show_schedulers(prediction: ScheduledPrediction) -> None:
    print_heading("Schedulers")
    default_s = prediction.comparison[0].step_s or 1
    differ = any(abs(row.saved_s) >= _VISIBLE_SHARE * default_s for row in prediction.comparison)
    if differ:
        print_table(
            ["<schedulers", "<order", "chunks", "step", "exposed", "change"],
            (
                [
                    ", ".join(row.schedulers),
                    row.ordering,
                    format_bytes(row.chunk_bytes) if row.chunk_bytes else "whole",
                    format_seconds(row.step_s),
                    format_seconds(row.exposed_comm_s),
                    format_percent(round(row.step_s / default_s - 1, 3) or 0.0, signed=True),
                ]
                for row in prediction.comparison
            ),
        )
    elif len(prediction.comparison) > 1:
        print_text(f"None changes the step by {format_percent(_VISIBLE_SHARE)}.")
        return
    elif len(names := prediction.comparison[0].schedulers) > 1:
        print_text(f"These cannot differ here: {', '.join(names)}.")
    for note in prediction.scheduler_notes:
        print_text(note)


def _advised(advice: Advice) -> str:
    share = format_percent(advice.saved_s / (advice.step_s + advice.saved_s))
    settings = "".join(f" {framework}: {setting}" for framework, setting in advice.settings.items())
    return f"{advice.change}. Saves {format_seconds(advice.saved_s)} a step ({share}).{settings}"


def _steps(prediction: ScheduledPrediction) -> list[tuple[str, str]]:
    measured_s, baseline = prediction.measured_step_s, format_seconds(prediction.baseline_step_s)
    if measured_s and prediction.unfitted_step_s:
        error = format_percent(prediction.unfitted_step_s / measured_s - 1, signed=True)
        baseline += f" (before the fit, the models gave {format_seconds(prediction.unfitted_step_s)}: {error})"
    predicted = format_seconds(prediction.step_s)
    if prediction.step_low_s < prediction.step_high_s:
        predicted += f" (likely {format_seconds(prediction.step_low_s)} to {format_seconds(prediction.step_high_s)})"
    changes = (
        f"{name} {spell(prediction.run.get(name, '?'))} -> {spell(prediction.target[name])}"
        for name in prediction.changed
    )
    settings = prediction.scheduler_settings
    as_recorded = (prediction.scheduler, settings["ordering"], settings["chunk_bytes"]) == (DEFAULT, "recorded", None)
    scheduler = [] if as_recorded else [f"scheduler {prediction.scheduler}"]
    unlogged_s = prediction.logger_off_step_s
    return [
        ("what if", ", ".join([*changes, *scheduler]) or "nothing changes"),
        ("measured", format_seconds(measured_s) + _mfu(prediction.measured_mfu) if measured_s else "not in the input"),
        ("baseline", baseline),
        ("as logged" if unlogged_s else "predicted", predicted + _mfu(prediction.mfu)),
        ("logger off", f"{format_seconds(unlogged_s)}, with overlap modelled" if unlogged_s else ""),
    ]


def _mfu(mfu: float | None) -> str:
    return f", MFU {format_percent(mfu)}" if mfu else ""


def _consequences(prediction: Prediction) -> list[tuple[str, str]]:
    cost = f"{format_usd(prediction.usd_per_step)} per step on {prediction.billed_gpus} GPUs"
    if prediction.usd_per_billion_tokens:
        cost += f", {format_usd(prediction.usd_per_billion_tokens)} per billion tokens"
    memory = prediction.memory
    usable = f" of {format_bytes(memory.usable_bytes)} usable" if memory and memory.usable_bytes else ""
    return [
        ("throughput", f"{format_count(prediction.tokens_per_s)} tokens/s" if prediction.tokens_per_s else ""),
        ("cost", cost if prediction.usd_per_step else ""),
        ("memory", f"{format_bytes(memory.needed_bytes)} per GPU{usable}" if memory else "unchecked"),
    ]
