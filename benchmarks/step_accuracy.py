"""Prints how well replays predict the published runs in measurements/.

python benchmarks/step_accuracy.py             # with the shipped constants
python benchmarks/step_accuracy.py --held-out  # also refitted without each source in turn; takes minutes
"""

import argparse
from collections.abc import Sequence

import msgspec
import numpy as np
from fit_step_model import fit, predict
from measured_runs import WhatIf, measured_runs, measured_what_ifs

from commtrace.hardware.catalog import load_catalog
from commtrace.replay.compute.constants import fitted_constants
from commtrace.replay.prediction import Prediction
from commtrace.training.build import job_of
from commtrace.training.memory import peak_memory


def by_peak_flops_s(pair: WhatIf) -> float:
    """The baseline: the recorded step scaled by batch, GPU count and peak FLOP/s."""

    def load(run):
        facts = run.facts
        return facts.global_batch / facts.gpus / load_catalog().gpu(facts.gpu).bf16_tflops

    return pair.recorded.facts.step_s * load(pair.target) / load(pair.recorded)


def errors(pairs: Sequence[WhatIf], steps_s: Sequence[float]) -> str:
    percent = [100 * abs(s / pair.target.facts.step_s - 1) for pair, s in zip(pairs, steps_s, strict=True)]
    return "{:.1f} / {:.1f}".format(*np.quantile(percent, [0.5, 0.9]))


def ranges(pairs: Sequence[WhatIf], predictions: Sequence[Prediction]) -> str:
    truths_s = [pair.target.facts.step_s for pair in pairs]
    held = [p.step_low_s <= truth_s <= p.step_high_s for p, truth_s in zip(predictions, truths_s, strict=True)]
    return (
        f"{np.mean(held):.0%}, {np.median([(p.step_high_s - p.step_low_s) / p.step_s for p in predictions]):.0%} wide"
    )


def held_out_predictions(pairs: Sequence[WhatIf]) -> list[Prediction]:
    runs, found = list(measured_runs().values()), {}
    for source in sorted({pair.recorded.source for pair in pairs}):
        constants = fit([run for run in runs if run.source != source])
        constants = msgspec.structs.replace(constants, spread=fitted_constants().spread)
        numbers = [number for number, pair in enumerate(pairs) if pair.recorded.source == source]
        found |= zip(numbers, predict([pairs[number] for number in numbers], constants), strict=True)
    return [found[number] for number in range(len(pairs))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--held-out", action="store_true")
    pairs = measured_what_ifs()
    columns = {"Fitted": predict(pairs, fitted_constants())}
    if parser.parse_args().held_out:
        columns["Source left out"] = held_out_predictions(pairs)
    print("| Change | Cases | By peak FLOP/s |" + "".join(f" {name} | Range holds |" for name in columns))
    for kind in dict.fromkeys(pair.kind for pair in pairs):
        chosen = [pair for pair in pairs if pair.kind == kind]
        cells = [kind, len(chosen), errors(chosen, [by_peak_flops_s(pair) for pair in chosen])]
        for predictions in columns.values():
            own = [prediction for pair, prediction in zip(pairs, predictions, strict=True) if pair.kind == kind]
            cells += [errors(chosen, [prediction.step_s for prediction in own]), ranges(chosen, own)]
        print("|", " | ".join(map(str, cells)), "|")

    unfitted = {
        pair.recorded.name: p for pair, p in zip(pairs, columns["Fitted"], strict=True) if "unknown" not in pair.kind
    }
    percent = [100 * abs(p.unfitted_step_s / p.measured_step_s - 1) for p in unfitted.values()]
    print(
        "\nWithout a measured step: {:.1f} / {:.1f}".format(*np.quantile(percent, [0.5, 0.9])), f"({len(percent)} runs)"
    )
    peaks = [run for run in measured_runs().values() if run.peak_memory_gb]
    misses = [peak_memory(job_of(run.facts)).total_bytes / 2**30 / run.peak_memory_gb - 1 for run in peaks]
    print(f"Peak memory: {min(misses):+.1%} to {max(misses):+.1%} ({len(peaks)} runs)")


if __name__ == "__main__":
    main()
