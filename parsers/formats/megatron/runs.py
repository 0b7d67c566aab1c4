"""Where one run ends and the next begins, in a file that a restarted job appended to or among several files."""

from collections import defaultdict
from collections.abc import Sequence

import polars as pl

from commtrace.parsers.formats.megatron.scan import Record, by_key, number, of_kind
from commtrace.parsers.run_choice import chosen_among_files
from commtrace.parsers.sources import Source

# What a launcher or a starting job prints before the argument dump.
_OPENING = (Record.LAUNCH, Record.PROCESSES, Record.GPU, Record.GPU_MEMORY, Record.BANNER)
_STEPS = (Record.ITERATION, Record.NEMO_STEP)


def run_starts(records: pl.DataFrame) -> list[int]:
    """A run begins with its launcher's lines, and not before: what follows its last step is still the old run's."""
    signs = of_kind(records, Record.DUMP, *_STEPS).with_columns(step=number(pl.col("key")))
    is_dump, step = pl.col("kind") == Record.DUMP.value, pl.col("step")
    # Without a dump, as on the last rank's node, only the iteration count shows a restart. Lines from several ranks
    # may be one out of order.
    restarts = signs.filter(pl.int_range(pl.len()) > 0, is_dump | (step < step.shift() - 1))["line"]
    progress = of_kind(records, Record.DUMP, Record.ARGUMENT, Record.MILESTONE, *_STEPS)["line"]
    openings = of_kind(records, *_OPENING)["line"]
    starts = []
    for line in restarts:
        last_progress = progress[max(0, progress.search_sorted(line, "left") - 1)]
        opening = openings.search_sorted(last_progress, "right")
        starts.append(min(line, openings[opening]) if opening < len(openings) else line)
    return sorted(set(starts))


def one_run(records: pl.DataFrame, sources: Sequence[Source], run: int | None) -> tuple[pl.DataFrame, list[str]]:
    """Files whose arguments differ are of different jobs, and then there is no telling whose a file without any is."""
    jobs: dict[frozenset[tuple[str, str]], list[int]] = defaultdict(list)
    for arguments in of_kind(records, Record.ARGUMENT).partition_by("file"):
        jobs[frozenset(by_key(arguments, Record.ARGUMENT).items())].append(arguments["file"][0])
    if len(jobs) < 2:
        return records, []
    files, warnings = chosen_among_files("Megatron", list(jobs.values()), sources, run)
    return records.filter(pl.col("file").is_in(files)), warnings
