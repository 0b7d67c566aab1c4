"""Which of several runs to read: the last, unless --run names another."""

from collections.abc import Sequence

from commtrace.parsers.sources import Source
from commtrace.runtime.errors import UsageError


def chosen_run(file: str, runs: int, wanted: int | None) -> tuple[int, list[str]]:
    """Which of a file's runs to read, from 1, and the warning that says so if there are several."""
    if runs == 1:
        return 1, []
    if wanted is not None and not 1 <= wanted <= runs:
        raise UsageError(f"{file} holds {runs} runs; give --run from 1 to {runs}")
    return wanted or runs, [f"{file} holds {runs} runs; this is run {wanted or runs}. Choose another with --run."]


def chosen_among_files(
    framework: str, runs: Sequence[list[int]], sources: Sequence[Source], wanted: int | None
) -> tuple[list[int], list[str]]:
    """The same, where each of `runs` lists its files by their place in `sources`."""
    if len(runs) < 2:
        return [file for files in runs for file in files], []
    if wanted is not None and not 1 <= wanted <= len(runs):
        raise UsageError(f"the logs hold {len(runs)} {framework} runs; give --run from 1 to {len(runs)}")
    files = runs[(wanted or len(runs)) - 1]
    return files, [
        f"The logs hold {len(runs)} {framework} runs, or copies of one; this is {sources[files[0]].name}. "
        "Name one run's files, or choose another with --run."
    ]
