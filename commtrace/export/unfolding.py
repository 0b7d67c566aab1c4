"""Every rank of a job from those that were recorded or replayed: whose events each copies, and in which groups."""

from collections import defaultdict
from collections.abc import Sequence

import polars as pl

from commtrace.export.replayed import Run
from commtrace.runtime.errors import InputError
from commtrace.trace.operations import Op, Role
from commtrace.training.mesh import Axis

Members = tuple[int, ...]


class Unfolding:
    def __init__(self, run: Run) -> None:
        trace = run.trace
        present = sorted({*trace.events["rank"].unique(), *trace.ranks.filter("recorded")["rank"]})
        named = trace.groups.select(pl.col("ranks").list.max().max()).item() or 0
        if not (trace.facts.gpus or named or len(present) > 1):
            raise InputError(
                "Chakra needs a file for every rank, and the input does not count them; add --assume gpus=N"
            )
        self.world_size = max(trace.facts.gpus or 0, present[-1] + 1, named + 1)
        used = trace.groups.join(trace.events, on="group", how="semi").select("group", "name", "size", "ranks")
        self.groups = {group: (name, size, ranks and tuple(ranks)) for group, name, size, ranks in used.iter_rows()}
        self._homes: dict[tuple[str | None, Members], dict[int, Members]] = defaultdict(dict)
        for name, ranks in run.sibling_groups():
            self._homes[name, _shape(ranks)] |= dict.fromkeys(ranks, tuple(ranks))
        self.proxies = {rank: proxy for proxy, ranks in run.stands_for.items() for rank in ranks}
        if not run.stands_for and self._all_alike(run, present):
            self.proxies = dict.fromkeys(range(self.world_size), present[0])
        self.proxies |= {rank: rank for rank in present}

    def _all_alike(self, run: Run, present: Sequence[int]) -> bool:
        """The stages of a pipeline differ, so one cannot stand for another."""
        trace = run.trace
        own = trace.events.filter(pl.col("rank") == present[0])
        return (trace.facts.pp or 1) == 1 and not own["op"].is_in([Op.SEND, Op.RECV]).any()

    def members(self, group: int, rank: int) -> Members | None:
        """The group that is to `rank` what `group` is to its proxy. None if that is not known."""
        name, size, ranks = self.groups[group]
        if size == self.world_size or (name == Role.WORLD and size is None):
            return tuple(range(self.world_size))
        if not ranks:
            return None
        if rank in ranks:
            return tuple(ranks)
        if home := self._homes[name, _shape(ranks)].get(rank):
            return home
        axis = Axis(len(ranks), max(1, ranks[1] - ranks[0]) if len(ranks) > 1 else 1)
        regular = tuple(axis.group_of(ranks[0])) == ranks and axis.group_of(rank)[-1] < self.world_size
        return tuple(axis.group_of(rank)) if regular else None


def _shape(ranks: Sequence[int]) -> Members:
    return tuple(rank - ranks[0] for rank in ranks)
