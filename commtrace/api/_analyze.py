from pathlib import Path

from commtrace.analysis.diagnose import diagnose
from commtrace.analysis.diagnosis import Diagnosis
from commtrace.analysis.run import Run
from commtrace.api._hardware import CatalogSource, hardware
from commtrace.api._load import Assume, Inputs, load
from commtrace.hardware.cluster_file import read_cluster_file


def analyze(
    inputs: Inputs, *, assume: Assume = (), cluster: str | Path | None = None, catalog: CatalogSource = None
) -> Diagnosis:
    """Where the step goes, and what is wrong. `cluster` is a cluster file, which sets the expected bandwidths."""
    known = hardware(catalog)
    trace = load(inputs, assume=assume, catalog=known)
    return diagnose(Run(trace, known, read_cluster_file(Path(cluster)) if cluster else None))
