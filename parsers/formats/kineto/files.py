"""Which rank each file is. A folder may hold files without a rank, several recordings of one, or copies."""

import dataclasses
import re
from collections.abc import Sequence
from itertools import count
from pathlib import PurePath
from typing import cast

import polars as pl

from commtrace.runtime.errors import InputError
from commtrace.trace.model import Trace
from commtrace.trace.schema import Timing

# rank3.pt.trace.json, trace_rank-3.json.gz, worker3_step_12.json
_RANK_IN_NAME = re.compile(r"(?:rank|worker)[-_]?([0-9]{1,6})(?![0-9])", re.IGNORECASE)


def numbered_files(traces: Sequence[Trace]) -> tuple[list[Trace], list[str]]:
    """The files to use, by rank and time, with event numbers that are unique on each rank; and what to warn of."""
    usable, remarks = _usable(traces)
    stated = [trace.ranks["rank"][0] for trace in usable]
    ranks = _ranks(usable, stated)
    if None in stated and len(usable) > 1:
        remarks.append(f"{stated.count(None)} of the traces state no rank, and are numbered by their file names.")
    files, previous, ended_ns, events = [], None, 0, 0
    for rank, (start_ns, end_ns), n in sorted((rank, _span(usable[n]), n) for n, rank in enumerate(ranks)):
        if rank != previous:
            previous, ended_ns, events = rank, -1, 0
        if start_ns < ended_ns:
            remarks.append(f"{_name(usable[n])} covers the same time as another trace of rank {rank}, and is left out.")
            continue
        files.append(usable[n] if events == 0 and rank == stated[n] else _renumbered(usable[n], rank, events))
        ended_ns, events = end_ns, events + usable[n].events.height
    return files, remarks


def _name(trace: Trace) -> str:
    return trace.inputs[0].path


def _usable(traces: Sequence[Trace]) -> tuple[list[Trace], list[str]]:
    """Beside ranks with timed work, one that has none (cut short before its kernels, say) counts as not recorded."""
    timed = dict.fromkeys(trace for trace in traces if (trace.events["timing"] != Timing.ENQUEUE).any())
    if not timed and not any(trace.events.height or trace.steps.height for trace in traces):
        if unreadable := traces[0].inputs[0].skipped:
            raise InputError(
                f"{_name(traces[0])}: {unreadable:,} event(s) of the trace are malformed or nested too deeply, "
                "and no other is of use; export it again"
            )
        raise InputError(
            f"{_name(traces[0])}: the profiler trace holds no kernels, operators or steps; record it again"
        )
    left_out = [trace for trace in traces if timed and trace not in timed]
    return list(timed or traces), [f"{_name(trace)} holds no timed work, and is left out." for trace in left_out]


def _ranks(traces: Sequence[Trace], stated: Sequence[int | None]) -> list[int]:
    """The stated rank, else the one in the file's name, else the lowest that is free."""
    ranks, taken = list(stated), set(stated)
    for n, trace in enumerate(traces):
        named = _RANK_IN_NAME.search(PurePath(_name(trace)).name)
        if ranks[n] is None and named and int(named[1]) not in taken:
            ranks[n] = int(named[1])
            taken.add(ranks[n])
    free = (rank for rank in count() if rank not in taken)
    return [next(free) if rank is None else rank for rank in ranks]


def _span(trace: Trace) -> tuple[int, int]:
    starts_ns = trace.events["start_ns"]
    return cast(int, starts_ns.min() or 0), cast(int, (starts_ns + trace.events["duration_ns"]).max() or 0)


def _renumbered(trace: Trace, rank: int, first_event: int) -> Trace:
    own = pl.lit(rank, pl.Int32).alias("rank")
    return dataclasses.replace(
        trace,
        events=trace.events.with_columns(own, pl.col("event") + first_event),
        dependencies=trace.dependencies.with_columns(own, pl.col("event", "after") + first_event),
        steps=trace.steps.with_columns(own),
        ranks=trace.ranks.with_columns(own),
    )
