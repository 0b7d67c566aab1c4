"""Saved traces, which `commtrace parse -o` writes."""

from commtrace.parsers.clues import Clues, Standing, fact_claims
from commtrace.parsers.contract import FileFormat
from commtrace.parsers.merge import merge
from commtrace.parsers.sources import Source
from commtrace.trace.model import Trace
from commtrace.trace.store import open_trace


def _clues(trace: Trace, source: Source) -> Clues:
    return Clues(fact_claims(trace.facts), begins=True, has_steps=True, standing=Standing.EARLIER_OUTPUT)


FORMAT = FileFormat(
    "saved trace",
    detect=lambda source: source.is_saved_trace,
    read=lambda source, _: [open_trace(source.path)],
    combine=lambda traces, _: traces[0] if len(traces) == 1 else merge(traces),
    clues=_clues,
)
