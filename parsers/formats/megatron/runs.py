"""Where one run ends and the next begins, in a file that a restarted job appended to, and which job a run is."""

import polars as pl

from commtrace.parsers.formats.megatron.build import arguments_of
from commtrace.parsers.formats.megatron.nemo_steps import nemo_lines
from commtrace.parsers.formats.megatron.scan import Record
from commtrace.parsers.formats.megatron.settings import stated_facts
from commtrace.parsers.formats.megatron.startup import announced_layout
from commtrace.parsers.formats.megatron.steps import iterations
from commtrace.parsers.io.shapes import by_key, number, of_kind
from commtrace.parsers.jobs.clues import ENGINE, Clues, Span, fact_claims, joined, span_of

# What a launcher or a starting job prints before the argument dump.
_OPENING = (
    Record.LAUNCH,
    Record.PROCESSES,
    Record.GPU,
    Record.GPU_MEMORY,
    Record.BANNER,
    Record.NEMO_CONFIG,
    Record.BRIDGE_CONFIG,
)
_STEPS = (Record.ITERATION, Record.NEMO_STEP)
_TELLING = (
    *_STEPS,
    Record.BANNER,
    Record.DUMP,
    Record.ARGUMENT,
    Record.GROUP,
    Record.TIMER_LINE,
    Record.TIMER_HEADER,
    Record.NEMO_RECORD,
    Record.NEMO_CONFIG,
    Record.BRIDGE_CONFIG,
)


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


def clues(records: pl.DataFrame) -> Clues | None:
    """The first node prints the arguments and the last the iterations, so a file may have either."""
    if of_kind(records, *_TELLING).is_empty():
        return None
    printed, lines = by_key(records, Record.ARGUMENT), iterations(records)
    arguments, steps = arguments_of(records, lines), lines["step", "duration_s"].rows()
    if not steps:  # Its bar and its DLLogger give one step to different digits.
        steps = [(step, float(f"{time_s:.3g}")) for step, time_s in nemo_lines(records)["step", "duration_s"].rows()]
    claims = fact_claims(announced_layout(records).overlay(stated_facts(arguments)))
    claims |= {("argument", name): value for name, value in printed.items()}
    claims |= {("iteration", step): duration_s for step, duration_s in steps}
    claims |= {("milestone", name): stamp for name, stamp in by_key(records, Record.MILESTONE).items()}
    begins = not of_kind(records, Record.DUMP, Record.GROUP).is_empty()
    if begins and steps:
        claims["iteration", "first"] = steps[0]
    if arguments.has("world_size") and not arguments.is_config and not arguments.uses_deepspeed:
        claims[ENGINE] = "megatron"
    began, trained = (_dates(of_kind(records, *kinds)) for kinds in ([Record.MILESTONE], (*_STEPS, Record.NEMO_RECORD)))
    return Clues(claims, span=joined([began and Span(began.first_s), trained]), begins=begins, has_steps=bool(steps))


def _dates(records: pl.DataFrame) -> Span | None:
    dates = records["value"].str.extract(r"20[0-9-]{8} [0-9:]{8}", 0)
    return span_of(dates.str.to_datetime("%F %T", time_unit="ms", strict=False).to_physical(), 1e3)
