"""One prediction in words and figures."""

import math

from commtrace.replay.prediction import Prediction
from commtrace.report.document import (
    PREDICTED,
    Figure,
    Row,
    Table,
    change,
    number,
)
from commtrace.runtime.units import format_bytes, format_percent, format_seconds, format_usd
from commtrace.runtime.words import joined
from commtrace.trace.facts import HARDWARE_FACTS, MODEL_FACTS, describe

_FITTING = {"does not fit": ". It would not fit in GPU memory.", "may not fit": ". It may not fit in GPU memory."}


def change_of(prediction: Prediction) -> str:
    """A model's name stands for its shape."""
    implied = set(MODEL_FACTS) - {"model"} if "model" in prediction.changed else ()
    named = (name for name in prediction.changed if name not in implied)
    return describe({name: prediction.target[name] for name in named}) or "nothing changed"


def likely(prediction: Prediction) -> str:
    low, high = format_seconds(prediction.step_low_s), format_seconds(prediction.step_high_s)
    return f"likely {low} to {high}" if low != high else ""


def per_gpu_text(tokens_per_s: float, flops_per_s: float | None) -> str:
    rates = (f"{tokens_per_s:,.0f} tokens/s", flops_per_s and f"{flops_per_s / 1e12:,.0f} TFLOP/s")
    return f"{joined(rates, ' and ')} a GPU"


def reference_s(prediction: Prediction) -> float:
    return prediction.measured_step_s or prediction.baseline_step_s


def is_tie(what_if: Prediction, factor: float = 1.0) -> bool:
    """Whether its range holds the recorded step, once it is multiplied by `factor`."""
    return factor * what_if.step_low_s < what_if.baseline_step_s < factor * what_if.step_high_s


def priced_steps(prediction: Prediction) -> tuple[int, str]:
    """Enough steps to cost at least a cent, and that in words."""
    count = next((count for count in (1, 1000) if count * (prediction.usd_per_step or 1) >= 0.01), 10**6)
    return count, f"per {count:,} steps" if count > 1 else "per step"


def _on_hardware(what_if: Prediction) -> str | None:
    if not (what_if.gpus and "gpu" in what_if.target):
        return None
    rest = describe({name: what_if.target[name] for name in what_if.changed if name not in ("gpu", "gpus")})
    return f"On {what_if.gpus:,} x {what_if.target['gpu']}" + (f" with {rest}" if rest else "")


def sentence_of(what_if: Prediction, baseline: Prediction | None = None) -> str:
    step = format_seconds(what_if.step_s) + (f" ({span})" if (span := likely(what_if)) else "")
    if not what_if.changed:
        text = f"As recorded, a step takes {step}"
        if not what_if.measured_step_s and what_if.builder == "facts":
            text = f"{_on_hardware(what_if) or 'As described'}, by the models alone, a step would take {step}"
    else:
        text = f"With {change_of(what_if)}"
        if {"gpu", "gpus"} & set(what_if.changed) and set(what_if.changed) <= set(HARDWARE_FACTS):
            text = _on_hardware(what_if) or text
        text += f", a step would take {step} against {format_seconds(reference_s(what_if))}"
        text += "" if what_if.measured_step_s else " by the same model"
    if (work := work_of(what_if)) != 1:
        text += f", for {f'{work:.3g}x the' if work else 'another amount of'} work"
    elif what_if.changed and is_tie(what_if):
        text += ", which is a tie within the error"
    if what_if.usd_per_step and baseline and baseline.usd_per_step:
        count, per = priced_steps(what_if)
        now, then = (format_usd(count * usd) for usd in (what_if.usd_per_step, baseline.usd_per_step))
        text += f". It would cost {now} {per} against {then}"
    return text + (_FITTING.get(what_if.memory.verdict or "", ".") if what_if.memory and what_if.changed else ".")


def cost_figure(prediction: Prediction) -> Figure | None:
    if not prediction.usd_per_step:
        return None
    (count, per), tokens_usd = priced_steps(prediction), prediction.usd_per_billion_tokens
    price = f"{prediction.billed_gpus:,} GPUs at {format_usd(prediction.usd_per_gpu_hour)} an hour"
    paid_s, ends_s = prediction.step_s + prediction.stall_s, (prediction.step_low_s, prediction.step_high_s)
    low, high = (format_usd(count * prediction.usd_per_step * (s + prediction.stall_s) / paid_s) for s in ends_s)
    detail = joined(
        (
            low != high and f"likely {low} to {high}",
            tokens_usd and f"{format_usd(tokens_usd)} per billion tokens",
            price,
        ),
        "; ",
    )
    return Figure(
        f"cost {per}",
        format_usd(count * prediction.usd_per_step),
        detail,
        PREDICTED if prediction.changed else "derived",
    )


def effects_table(prediction: Prediction) -> Table:
    rows: list[Row] = [
        [effect.change, number(effect.saved_s, format_seconds), change(-effect.saved_s / prediction.baseline_step_s)]
        for effect in prediction.effects
    ]
    return Table(["<change", "saves", "step"], rows, note="Each is on top of those above it." if len(rows) > 1 else "")


def memory_table(prediction: Prediction) -> Table | None:
    if not (memory := prediction.memory):
        return None
    sizes_bytes = {
        "weights": memory.weight_bytes,
        "gradients": memory.gradient_bytes,
        "optimizer": memory.optimizer_bytes,
        "activations and logits": memory.activation_bytes,
        "gathered weights and buffers": memory.buffer_bytes,
        "fragments, CUDA and NCCL": memory.needed_bytes - memory.allocated_bytes,
    }
    rows: list[Row] = [[name, number(size, format_bytes)] for name, size in sizes_bytes.items() if size]
    total: Row = ["needed", number(memory.needed_bytes, format_bytes)]
    return Table(["<at the peak", "size"], rows, total=total, short=memory.verdict not in ("fits", None))


def parts_of(prediction: Prediction) -> dict[str, float]:
    waits = "bubble" if prediction.target.get("pp", 1) > 1 else "waiting"
    return {
        "compute": prediction.compute_s,
        "transfer": prediction.exposed_comm_s,
        waits: prediction.bubble_s,
        "unknown": prediction.unexplained_s,
    }


def work_of(prediction: Prediction) -> float | None:
    """The tokens of its step over those of the recorded one. None if the batch is new and the old one unknown."""
    run, target = prediction.run, prediction.target
    if any(name in prediction.changed and name not in run for name in ("global_batch", "seq")):
        return None
    batch = next((name for name in ("global_batch", "gpus") if name in run and name in target), None)
    return float((target[batch] / run[batch] if batch else 1) * (target["seq"] / run["seq"] if "seq" in run else 1))


def trust(prediction: Prediction, asked: bool = True) -> list[str]:
    measured_s, unfitted_s, lines = prediction.measured_step_s, prediction.unfitted_step_s, []
    if measured_s:
        lines.append(
            f"The unchanged run replays in {format_seconds(prediction.baseline_step_s)}, and was measured at "
            f"{format_seconds(measured_s)}."
        )
    if measured_s and unfitted_s:
        error = format_percent(unfitted_s / measured_s - 1, signed=True)
        lines[0] += f" Before they were fitted to it, the models gave {format_seconds(unfitted_s)} ({error})."
    if measured_s:
        lines[0] += " Matching the recording does not test a change to it."
    if asked and prediction.errors:
        errors = sorted(prediction.errors.items(), key=lambda pair: -pair[1])
        lines.append(f"The range allows for {joined(f'{name} ({format_percent(error)})' for name, error in errors)}.")
    errors_alone = 1.02 * math.exp(math.hypot(*prediction.errors.values()))
    if asked and not prediction.step_high_s / errors_alone <= prediction.step_s <= prediction.step_low_s * errors_alone:
        lines.append("It is wider on one side because some of the recorded time could have more than one cause.")
    if prediction.stall_s:
        lines.append(
            f"Step times are medians. Costs also include {format_seconds(prediction.stall_s)} a step of stalls."
        )
    if asked and prediction.logger_off_step_s:
        unlogged = format_seconds(prediction.logger_off_step_s)
        lines.append(f"With DeepSpeed's logger off, the what-if would take {unlogged}.")
    return lines
