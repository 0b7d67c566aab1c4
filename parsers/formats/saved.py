"""Saved traces, which `commtrace parse -o` writes."""

from commtrace.parsers.combine.merge import merge
from commtrace.parsers.contract import FileFormat, ReadOptions
from commtrace.parsers.io.sources import Source
from commtrace.parsers.jobs.clues import Clues, Standing, fact_claims
from commtrace.runtime.errors import InputError, unknown_name
from commtrace.trace.model import Trace
from commtrace.trace.store import open_trace
from commtrace.training.frameworks import framework_names


def _read(source: Source, options: ReadOptions) -> Trace:
    trace = open_trace(source.path)
    saved_gpus, gpus = trace.facts.gpus, options.assumed.gpus
    has_calls = trace.events["calls_per_step"].has_nulls()
    if has_calls and gpus and saved_gpus not in (None, gpus):
        raise InputError(
            f"{source.name}: its groups and sizes were worked out for {saved_gpus:,} GPUs; parse the logs again with "
            f"--assume gpus={gpus}, or ask what if with --gpus"
        )
    if has_calls and gpus and not saved_gpus:
        trace = trace.warn(f"{source.name} was saved without its GPU count; to size its groups, parse the logs again.")
    return with_known_framework(trace, source)


def with_known_framework(trace: Trace, source: Source) -> Trace:
    """Version 1 of the stored formats allows any name."""
    if (name := trace.facts.framework) and name not in framework_names():
        warning = f"{source.name}: {unknown_name('framework', name, framework_names())}. It is taken to name none."
        return trace.replace(facts=trace.facts.forget("framework")).warn(warning)
    return trace


def _clues(trace: Trace, source: Source) -> Clues:
    return Clues(fact_claims(trace.facts), begins=True, has_steps=True, standing=Standing.EARLIER_OUTPUT)


FORMAT = FileFormat(
    "saved trace",
    detect=lambda source: source.is_saved_trace,
    read=lambda source, options: [_read(source, options)],
    combine=lambda traces, _: traces[0] if len(traces) == 1 else merge(traces),
    clues=_clues,
)
