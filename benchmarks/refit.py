"""Refits the kernel rates, the step model and its ranges to measurements/, and writes docs/figures.md.

python benchmarks/refit.py    # takes about three minutes
"""

import re
from pathlib import Path

import msgspec
import numpy as np
import tomli_w
from figures import write_page
from fit_kernels import KernelFit, fit_kernels
from fit_step_model import PARAMETERS, converged, timed_runs
from measured_runs import measured_runs, measured_what_ifs
from step_accuracy import UNANCHORED_KIND, Case, by_peak_flops, cases_of, fit_spreads, percentiles

from commtrace.hardware import catalog
from commtrace.replay.compute.constants import PATH, Constants, fitted_constants
from commtrace.replay.memory_fit import MemoryAnchor
from commtrace.runtime.executor import executor_for
from commtrace.training.build import job_of

WRITTEN = "# Written by benchmarks/refit.py"


def write_toml(path: Path, remark: str, values: object) -> None:
    def rounded(value: object) -> object:
        if isinstance(value, dict):
            return {name: rounded(each) for name, each in value.items()}
        return [rounded(each) for each in value] if isinstance(value, tuple | list) else float(f"{value:.3g}")

    text = tomli_w.dumps(rounded(msgspec.to_builtins(values, enc_hook=float)))
    path.write_text(f"{WRITTEN}{remark}\n" + re.sub(r"\[\s+(\S+,)\s+(\S+),\s+\]", r"[\1 \2]", text), encoding="utf-8")


def write_constants(constants: Constants, **changes: object) -> None:
    remark = ". replay/compute/constants.py says what each value is."
    write_toml(PATH, remark, msgspec.structs.replace(constants, **changes))
    fitted_constants.cache_clear()


def predicted(job: tuple[str, Constants]) -> list[Case]:
    source, constants = job
    pairs = [pair for pair in measured_what_ifs() if pair.recorded.source == source]
    return cases_of(pairs, [run for run in timed_runs() if run.source == source], constants)


def figures(errors: list[float]) -> str:
    return "{:.1f} / {:.1f}".format(*percentiles(errors)) if errors else ""


def table(*rows: list[object]) -> str:
    lines = ["| " + " | ".join(map(str, row)) + " |" for row in rows]
    return "\n".join([lines[0], "|---|" + "--:|" * (len(rows[0]) - 1), *lines[1:]])


def steps_table(fitted: list[Case], left_out: list[Case]) -> str:
    """A case's range is from spreads that were fitted without its source too."""
    spreads = {name: fit_spreads([c for c in left_out if c.source != name]) for name in {c.source for c in left_out}}
    pairs = measured_what_ifs()
    kinds = sorted({pair.kind for pair in pairs})

    def row(title: str, chosen: list[str]) -> list[object]:
        own = [case for case in left_out if case.kind in chosen]
        ranges_s = [case.range_s(spreads[case.source]) for case in own]
        holds = np.mean([low <= case.truth_s <= high for case, (low, high) in zip(own, ranges_s, strict=True)])
        width = np.median([(high - low) / case.step_s for case, (low, high) in zip(own, ranges_s, strict=True)])
        return [
            *(title, len(own), len({case.source for case in own})),
            figures([by_peak_flops(pair) for pair in pairs if pair.kind in chosen]),
            *(figures([case.error for case in cases if case.kind in chosen]) for cases in (fitted, own)),
            *(f"{holds:.0%}", f"{width:.0%}"),
        ]

    head = ["Change", "Cases", "Sources", "By peak FLOP/s", "Fitted", "Source left out", "Range holds", "Width"]
    return table(
        head, *(row(k, [k]) for k in kinds), row("all changes", kinds), row(UNANCHORED_KIND, [UNANCHORED_KIND])
    )


def memory_table() -> str:
    errors: dict[str, list[float]] = {"allocated": [], "published": []}
    for run in measured_runs().values():
        if peak_bytes := float(run.row["reported_peak_memory_gb"] or 0) * 2**30:
            fit, kind = MemoryAnchor().fit(job_of(run.facts), None), run.row["memory_kind"] or "published"
            most_bytes = fit.allocated_bytes if kind == "allocated" else fit.needed_bytes
            errors[kind].append(min(max(peak_bytes, fit.allocated_bytes), most_bytes) / peak_bytes - 1)
    return table(["Peak", "Runs", "Error"], *([kind, len(own), figures(own)] for kind, own in errors.items()))


def kernels_table(fit: KernelFit) -> str:
    rows = ([name, count, f"{100 * median:.1f} / {100 * p90:.1f}"] for name, count, median, p90 in fit.errors.rows())
    return table(["Kernel", "Timings", "Error as fitted"], *rows)


def main() -> None:
    kernels = fit_kernels()
    for gpu, rates in kernels.rates.items():
        write_toml(catalog.KERNELS / f"{gpu}.toml", ", from benchmarks/measurements/kernels.csv.", rates)
    catalog._shipped.cache_clear()
    write_constants(fitted_constants(), shapes=kernels.shapes)

    sources = sorted({run.source for run in timed_runs()})
    with executor_for(None, 2) as executor:
        model = converged(executor)
        constants = model.constants()
        fitted, left_out = (
            [case for cases in executor.map(predicted, jobs) for case in cases]
            for jobs in ([(name, constants) for name in sources], [(name, model.constants(name)) for name in sources])
        )
    for (path, _, width), deviation, count in zip(PARAMETERS, model.fit(), model.sources_behind(), strict=True):
        if width and (count < 2 or abs(deviation) > 3):
            raise SystemExit(
                f"{'.'.join(path)} has {count} source(s), and is {deviation:+.1f} deviations off its prior"
            )
    write_constants(constants, spreads=fit_spreads(left_out))
    write_page(steps=steps_table(fitted, left_out), memory=memory_table(), kernels=kernels_table(kernels))


if __name__ == "__main__":
    main()
