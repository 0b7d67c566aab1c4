from pathlib import Path

from commtrace.analysis.compare.results import Comparison
from commtrace.analysis.compare.runs import compare_runs
from commtrace.analysis.compare.step_range import within_steps
from commtrace.analysis.run import Run
from commtrace.api._hardware import CatalogSource, Prices, hardware
from commtrace.api._load import Assume, Inputs, Patterns, assumed_in, load
from commtrace.api._sharing import Sharing
from commtrace.hardware.cluster_file import read_cluster_file
from commtrace.runtime.errors import UsageError
from commtrace.runtime.values import parse_fraction
from commtrace.trace.facts import Facts
from commtrace.trace.model import Trace


def compare(
    a: Inputs,
    b: Inputs | None = None,
    *,
    assume: Assume = (),
    assume_a: Assume = (),
    assume_b: Assume = (),
    run: int | None = None,
    run_a: int | None = None,
    run_b: int | None = None,
    comm_kernels: Patterns = (),
    dask: str | None = None,
    steps_a: str | None = None,
    steps_b: str | None = None,
    fail_over: float | str | None = None,
    predict: bool = False,
    cluster: str | Path | None = None,
    catalog: CatalogSource = None,
    prices: Prices = None,
    output: str | Path | None = None,
    anonymize: bool = False,
) -> Comparison:
    """What changed from run `a` to run `b`, or between two runs or two ranges of steps (`"100:200"`) of `a` alone.

    `assume` and `run` hold for both sides, under their own. The result has `failed` set if `b` is slower by more than
    the fraction `fail_over`, beyond the noise. `predict` also replays `a` under the facts of `b`. `output` is a page.
    """
    if b is None and not (steps_a and steps_b) and not (run_a and run_b):
        raise UsageError("give two runs, or one with both --steps-a and --steps-b, or with --run-a and --run-b")
    limit = None if fail_over is None else parse_fraction(fail_over)
    if limit is not None and limit >= 1 and "%" not in str(fail_over):
        raise UsageError(f"--fail-over {fail_over} could be {limit:g}% or {limit:.0%}; write the one that you mean")
    known, cluster_file = hardware(catalog, prices=prices), read_cluster_file(cluster) if cluster else None
    shared = assumed_in(assume)
    side_a, side_b = (
        (shared.overlay(assumed_in(own)), run if number is None else number)
        for own, number in ((assume_a, run_a), (assume_b, run_b))
    )

    def read(inputs: Inputs, facts: Facts, number: int | None) -> Trace:
        return load(inputs, assume=facts, run=number, comm_kernels=comm_kernels, catalog=known, dask=dask)

    first = read(a, *side_a)
    second = first if b is None and side_a == side_b else read(a if b is None else b, *side_b)
    sharing = Sharing(anonymize, [first, second], [cluster, catalog])
    page = sharing.output(output) if output else None
    if anonymize:
        first, second = sharing.trace(first), sharing.trace(second)
    then, now = (
        Run(within_steps(trace, steps) if steps else trace, known, cluster_file)
        for trace, steps in ((first, steps_a), (second, steps_b))
    )
    given_a, given_b = (None, None) if anonymize else (a, a if b is None else b)
    names = (_name(given_a, first, run_a, steps_a), _name(given_b, second, run_b, steps_b))
    comparison = compare_runs(then, now, names, limit, predict)
    if page:
        sharing.draw(comparison, page)
    return sharing.result(comparison)


def _name(given: Inputs | None, trace: Trace, run: int | None, steps: str | None) -> str:
    """A folder goes by its base name only if it was given as such. The one that some files lie in may be private."""
    names = [Path(file.path).name for file in trace.inputs] or ["a trace"]
    name = names[0] if len(names) == 1 else f"{names[0]} and {len(names) - 1:,} more"
    if len(names) > 1 and isinstance(given, str | Path):
        name = Path(given).name or name
    return ", ".join(filter(None, (name, f"run {run}" if run else None, f"steps {steps}" if steps else None)))
