"""Faults that an input shows outright, whatever its times."""

from collections.abc import Iterator

from commtrace.analysis.findings.evidence import Evidence
from commtrace.analysis.results import Finding, FindingKind
from commtrace.trace.notes import Code
from commtrace.training.precision import precisions

_OF_NOTES: dict[Code, tuple[FindingKind, str, str]] = {
    Code.CRASH: (
        "crash",
        "The job crashed.",
        "Read the first error of the first rank that failed; those of the others follow from it.",
    ),
    Code.SEPARATE_JOBS: (
        "separate_jobs",
        "The test's processes never met: each ran alone, so the network was not tested.",
        "Build nccl-tests with `make MPI=1 MPI_HOME=...`, and start it with mpirun or `srun --mpi=pmix`.",
    ),
    Code.WRONG_RESULTS: (
        "wrong_results",
        "The test's collectives gave wrong results, so data is being corrupted.",
        "Run it on halves of the nodes to find the faulty one, and check its GPUs (dcgmi diag) and NICs.",
    ),
}


def find(evidence: Evidence) -> Iterator[Finding]:
    run = evidence.run
    for code, (kind, message, remedy) in _OF_NOTES.items():
        if lines := [note.text for note in run.trace.notes if note.code == code]:
            yield Finding(kind=kind, message=message, evidence=lines, remedy=remedy)
    if run.facts.gpu and run.facts.precision:
        gpu, precision = run.catalog.gpu(run.facts.gpu), precisions()[run.facts.precision]
        if (units := gpu.best_of(precision.units)) != precision.units[0]:
            usable = [name for name, one in precisions().items() if gpu.best_of(one.units) == one.units[0]]
            yield Finding(
                kind="unsupported_precision",
                message=f"{gpu.name} has no units for {precision.name}, so its matmuls run as {units}.",
                evidence=[f"Its peak in {units} is {gpu.peak_flops_per_s(units) / 1e12:g} TFLOP/s."],
                remedy=f"Train in {usable[-1]} on this GPU; `commtrace replay --precision {usable[-1]}` prices that.",
            )
