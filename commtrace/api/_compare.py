from pathlib import Path

from commtrace.analysis.compare import compare_runs
from commtrace.analysis.comparison import Comparison
from commtrace.analysis.run import Run
from commtrace.analysis.step_range import within_steps
from commtrace.api._hardware import CatalogSource, hardware
from commtrace.api._load import Assume, Inputs, _facts, load
from commtrace.hardware.cluster_file import read_cluster_file
from commtrace.runtime.errors import UsageError
from commtrace.trace.model import Trace


def compare(
    a: Inputs,
    b: Inputs | None = None,
    *,
    assume: Assume = (),
    assume_a: Assume = (),
    assume_b: Assume = (),
    steps_a: str | None = None,
    steps_b: str | None = None,
    fail_over: float | None = None,
    predict: bool = False,
    cluster: str | Path | None = None,
    catalog: CatalogSource = None,
    output: str | Path | None = None,
) -> Comparison:
    """What changed from run `a` to run `b`, or between two ranges of steps (`"100:200"`) of `a` alone.

    `assume` holds for both sides, under their own. The result has `failed` set if `b` is slower by more than the
    fraction `fail_over`, beyond the noise. `predict` also replays `a` under the facts of `b`. `output` is an HTML file.
    """
    if b is None and not (steps_a and steps_b):
        raise UsageError("give two runs, or one with both --steps-a and --steps-b")
    known, cluster_file = hardware(catalog), read_cluster_file(Path(cluster)) if cluster else None
    facts_a, facts_b = (_facts(assume).overlay(_facts(own)).known() for own in (assume_a, assume_b))
    first = load(a, assume=facts_a, catalog=known)
    second = first if b is None and facts_a == facts_b else load(a if b is None else b, assume=facts_b, catalog=known)
    then, now = (
        Run(within_steps(trace, steps) if steps else trace, known, cluster_file)
        for trace, steps in ((first, steps_a), (second, steps_b))
    )
    comparison = compare_runs(then, now, (_name(first, steps_a), _name(second, steps_b)), fail_over, predict)
    if output:
        from commtrace.report.pages.compare import compare_page
        from commtrace.report.render import write_page

        write_page(compare_page(comparison), output)
    return comparison


def _name(trace: Trace, steps: str | None) -> str:
    paths = [Path(file.path) for file in trace.inputs] or [Path("a trace")]
    name = paths[0].name if len(paths) == 1 else paths[0].parent.name or f"{len(paths)} files"
    return f"{name}, steps {steps}" if steps else name
