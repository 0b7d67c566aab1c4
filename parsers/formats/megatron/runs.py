"""Where one run ends and the next begins, in a file that a restarted job appended to."""

import polars as pl

from commtrace.parsers.formats.megatron.scan import Record, number, of_kind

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
