"""The process group of each collective on its rank, named or not, and the size of its whole buffer."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import polars as pl

from commtrace.parsers.formats.kineto.document import Distributed
from commtrace.parsers.formats.kineto.notes import members_of
from commtrace.parsers.ranks.roles import WORLD_DESCRIPTION
from commtrace.trace.facts import Origin
from commtrace.trace.operations import Op
from commtrace.trace.schema import GROUPS

# Until the ranks are combined, a group's name is PyTorch's name for it, this, and its description.
NAME_SEPARATOR = "\t"
# Gloo starts a group's workers one after the other, so their thread ids are close.
_GLOO_WORKERS = 2
_SIBLING_THREADS = 3

_SAID = ["file", "group_name", "description", "group_size", "members"]


class _Group(NamedTuple):
    name: str
    size: int | None
    ranks: list[int] | None
    origin: Origin


def with_groups(comm: pl.DataFrame, jobs: Mapping[int, Distributed], gloo: bool) -> tuple[pl.DataFrame, pl.DataFrame]:
    """`event`, `op`, `sequence`, `group`, `peer` and `size_bytes` of `comm`, and the groups of each `file`.

    `jobs` is by file. With `gloo` there is only one.
    """
    configured = {file: _configured(job, gloo) for file, job in jobs.items()}
    unnamed = pl.col("group_name").is_null()
    lane = _gloo_lanes(comm, sum(map(len, configured.values()))) if gloo else _stream_lanes()
    comm = comm.with_columns(lane=pl.when(unnamed).then(lane))
    kinds = comm.group_by(*_SAID, "lane", maintain_order=True).agg(shown=_size_shown())
    kinds = kinds.with_columns(lanes=pl.col("lane").drop_nulls().n_unique().over("file"))
    groups = [
        _named(configured[file], name, description, size, members)
        if name is not None
        else _unnamed(list(configured[file].values()), jobs[file], lane, lanes, shown, gloo)
        for file, name, description, size, members, lane, shown, lanes in kinds.iter_rows()
    ]
    table = pl.DataFrame([(0, *group) for group in groups], schema=GROUPS, orient="row").with_columns(kinds["file"])
    table = table.with_columns(group=pl.int_range(pl.len(), dtype=pl.Int32).over("file"))
    numbered = kinds.select(*_SAID, "lane").hstack(table.select("group", "size"))
    comm = comm.join(numbered, on=[*_SAID, "lane"], nulls_equal=True, maintain_order="left")
    members = table.select("file", "group", member="ranks").explode("member").drop_nulls()
    members = members.with_columns(peer_in_group=pl.int_range(pl.len()).over("file", "group"))
    comm = comm.join(members, on=["file", "group", "peer_in_group"], how="left", maintain_order="left")
    described = comm.select(
        "event", "op", "sequence", "group", peer=pl.coalesce("peer", "member"), size_bytes=_size_bytes()
    )
    return described, table


def _size_bytes() -> pl.Expr:
    """A gather's input is one member's shard, and so is the only shape that a trace before 2024 has."""
    op, given, returned = pl.col("op"), pl.col("elements_in"), pl.col("elements_out")
    elements = (
        pl.when(op == Op.BARRIER)
        .then(0)
        .when(op.is_in([Op.ALL_GATHER, Op.GATHER]) & (returned.fill_null(0) == 0))
        .then(given * pl.col("size"))
        .otherwise(pl.max_horizontal(given, returned))
    )
    size = elements * pl.when(op == Op.BARRIER).then(0).otherwise("element_bytes")
    return pl.when(size >= 0).then(size)


def _size_shown() -> pl.Expr:
    """An all-gather's output is its input times the size of its group, and a reduce-scatter's the reverse."""
    small, large = pl.min_horizontal("elements_in", "elements_out"), pl.max_horizontal("elements_in", "elements_out")
    sharded = pl.col("op").is_in([Op.ALL_GATHER, Op.REDUCE_SCATTER]) & (small > 0) & (large > small)
    return (large // small).filter(sharded & (large % small == 0)).mode().max()


def _stream_lanes() -> pl.Expr:
    """PyTorch gives each process group a stream. They are numbered by their busiest first, alike on every rank."""
    calls, first = pl.len().over("stream").cast(pl.Int64), pl.col("event").min().over("stream")
    return pl.struct(calls=-calls, first=first).rank("dense").over("file") - 1


def _gloo_lanes(comm: pl.DataFrame, groups: int) -> pl.Expr:
    """Groups in the order of their making. A send runs on its caller, and is counted with the first."""
    workers = comm.filter(pl.col("thread").ne_missing(pl.col("caller_thread")))["thread"].unique().sort()
    if len(workers) == _GLOO_WORKERS * groups:
        lanes = pl.int_range(len(workers), eager=True) // _GLOO_WORKERS
    else:
        lanes = (workers.diff().fill_null(0).abs() > _SIBLING_THREADS).cum_sum()
    return pl.col("thread").replace_strict(workers, lanes, default=0, return_dtype=pl.UInt32)


def _configured(job: Distributed, gloo: bool) -> dict[str, _Group]:
    groups = {}
    for group in job.pg_config:
        if gloo and group.backend_config and "gloo" not in group.backend_config:
            continue
        size = group.pg_size if 0 < (group.pg_size or 0) <= (job.world_size or 0) else None
        ranks = members_of(group.ranks, size) or (_everyone(job) if size == job.world_size else None)
        name = f"{group.pg_name}{NAME_SEPARATOR}{group.pg_desc}"
        groups[str(group.pg_name)] = _Group(name, len(ranks) if ranks else size, ranks, Origin.MEASURED)
    return groups


def _everyone(job: Distributed) -> list[int] | None:
    return list(range(job.world_size)) if job.world_size else None


def _named(
    configured: dict[str, _Group], name: str, description: str | None, size: int | None, members: str | None
) -> _Group:
    known = configured.get(name)
    if known and known.ranks and size in (None, known.size):
        return known._replace(name=f"{name}{NAME_SEPARATOR}{description}") if description else known
    ranks = members_of(members or "", size)
    return _Group(f"{name}{NAME_SEPARATOR}{description or ''}", len(ranks) if ranks else size, ranks, Origin.MEASURED)


def _unnamed(
    configured: Sequence[_Group], job: Distributed, lane: int, lanes: int, shown: int | None, gloo: bool
) -> _Group:
    """The only group that fits, else the whole job."""
    fitting = [group for group in configured if group.size != 1 and shown in (None, group.size)]
    if gloo and len(configured) == lanes and configured[lane] in fitting:
        return configured[lane]._replace(origin=Origin.DERIVED)
    if len(fitting) == 1:
        return fitting[0]._replace(origin=Origin.DERIVED)
    if fitting and all(group.ranks == fitting[0].ranks for group in fitting):
        return fitting[0]._replace(name=f"unnamed{lane + 1}{NAME_SEPARATOR}", origin=Origin.DERIVED)
    name = f"unnamed{lane + 1}{NAME_SEPARATOR}"
    if shown and shown < (job.world_size or 0):
        return _Group(name, shown, None, Origin.ASSUMED)
    certain = (shown is not None and shown == job.world_size) or job.world_size == 2
    return _Group(
        name + WORLD_DESCRIPTION, job.world_size, _everyone(job), Origin.DERIVED if certain else Origin.ASSUMED
    )
