"""The records of a log, or of one file per process, to a Trace."""

from collections import Counter
from collections.abc import Iterator, Sequence

import polars as pl

from commtrace.parsers.contract import ReadOptions
from commtrace.parsers.formats.nccl_debug.calls import events_in
from commtrace.parsers.formats.nccl_debug.members import members_in
from commtrace.parsers.formats.nccl_debug.network import fabric_of, transports
from commtrace.parsers.formats.nccl_debug.processes import launches, with_processes
from commtrace.parsers.formats.nccl_debug.records import Record
from commtrace.parsers.io.sources import Source
from commtrace.parsers.ranks.communicators import Communicator, Gpu, Numbering, communicators, groups_table, numbering
from commtrace.parsers.ranks.roles import with_roles
from commtrace.trace.facts import Facts, Origin
from commtrace.trace.model import Trace
from commtrace.trace.vocabulary import facts_from_log

# "comm 0xa rank 1 nRanks 8 nNodes 2 localRanks 4 localRank 1 MNNVL 0" (from 2.20). With MNNVL a "node" is a rack.
_SHAPE = r"nRanks {size} nNodes [0-9]+ localRanks ([0-9]{{1,4}}) localRank [0-9]+ MNNVL 0"


def build(records: pl.DataFrame, sources: Sequence[Source], options: ReadOptions) -> Trace | None:
    records = with_processes(records)
    if not (found := launches(records)):
        return None
    if len(found) == 1:
        return _launch(records, options.assumed)
    # As where a job's script ran a test first, and the training log has no second start.
    trace = _launch(records.filter(pl.col("process").is_in(found[-1]).fill_null(True)), options.assumed)
    return trace.warn(f"NCCL's lines are of {len(found)} launches; the last was read.")


def _launch(records: pl.DataFrame, assumed: Facts) -> Trace:
    members = members_in(records)
    writers = records.drop_nulls("process").unique("process", keep="last").select(Gpu._fields)
    joined = {member.gpu.process for member in members}
    numbers = numbering(members, [Gpu(*row) for row in writers.iter_rows() if row[-1] not in joined])
    groups = communicators(members, numbers)
    setup = records.filter(pl.col("record") == Record.SETUP).select("process", pl.col("text").cast(pl.String))
    facts = _facts(setup, numbers, groups)
    logs_calls = bool((records["record"] == Record.CALL).any())
    ranks = _ranks(setup, numbers, facts).with_columns(recorded=logs_calls)
    trace = Trace.of(
        facts.learn(Origin.DERIVED, fabric=fabric_of(setup, ranks["transport"])),
        events=events_in(records, groups, numbers),
        groups=groups_table(groups, numbers),
        ranks=ranks,
        warnings=_warnings(groups, numbers),
    )
    return with_roles(trace, facts.overlay(assumed)).hint(*_hints(logs_calls, groups))


def _facts(setup: pl.DataFrame, numbers: Numbering, groups: Sequence[Communicator]) -> Facts:
    stated = setup["text"].str.extract(_SHAPE.format(size=numbers.world_size)).cast(pl.Int32).max()
    counted = (
        max(Counter(gpu.host for gpu in numbers.ranks).values()) if len(numbers.ranks) == numbers.world_size else None
    )
    backend = "rccl" if setup["text"].str.contains("RCCL version", literal=True).any() else "nccl"
    facts = facts_from_log(Origin.MEASURED, backend=backend, gpus_per_node=counted or stated)
    if numbers.whole and _are_all_cut_off(groups, numbers):
        return facts
    return facts.learn(Origin.MEASURED if numbers.whole else Origin.DERIVED, gpus=numbers.world_size)


def _are_all_cut_off(groups: Sequence[Communicator], numbers: Numbering) -> bool:
    """Whether every GPU has a peer that the log lacks, as in one node's log of a larger job."""
    cut = (group for group in groups if len(group.members) < group.size and group.members[0].label)
    return {member.gpu for group in cut for member in group.members} == numbers.ranks.keys()


def _ranks(setup: pl.DataFrame, numbers: Numbering, facts: Facts) -> pl.DataFrame:
    rows = sorted((rank, gpu.host or None, gpu.process) for gpu, rank in numbers.ranks.items())
    ranks = pl.DataFrame(rows, schema={"rank": pl.Int32, "host": pl.String, "process": pl.UInt32}, orient="row")
    one_node = facts.gpus is not None and facts.gpus == facts.gpus_per_node
    return ranks.join(transports(setup, one_node), on="process", how="left", maintain_order="left").drop("process")


def _warnings(groups: Sequence[Communicator], numbers: Numbering) -> Iterator[str]:
    if numbers.guessed:
        yield "NCCL's lines give no global ranks, so the GPUs are numbered in the order of their hosts and devices."
    if any(group.origin == Origin.ASSUMED for group in groups):
        yield "NCCL before 2.16 does not say who shares a communicator; the members are those of a regular layout."


def _hints(logs_calls: bool, groups: Sequence[Communicator]) -> Iterator[str]:
    if not logs_calls:
        yield "Set NCCL_DEBUG_SUBSYS=INIT,COLL,TUNING to log every call, with its group and algorithm."
    elif all(member.local_rank is None for group in groups for member in group.members):
        yield "Add INIT to NCCL_DEBUG_SUBSYS, and keep the start of the log, to learn who is in each group."
