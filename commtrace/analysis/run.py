"""A run under analysis: its Trace, its cluster, and the tables that several questions share."""

import contextlib
from functools import cached_property
from typing import TYPE_CHECKING

import polars as pl

from commtrace.hardware.catalog import Catalog
from commtrace.hardware.cluster import cluster_of
from commtrace.hardware.cluster_file import ClusterFile
from commtrace.replay.what_if import target_facts
from commtrace.runtime.errors import InputError
from commtrace.trace.calls import UNKNOWN_GROUP, may_hide_waiting, transfers
from commtrace.trace.exposure import ON_THE_CLOCK
from commtrace.trace.facts import Facts, describe
from commtrace.trace.model import Trace
from commtrace.trace.operations import Role
from commtrace.trace.schema import Kind, Phase, Timing
from commtrace.trace.steps import step_stats, steps_with_events
from commtrace.training.mesh import Mesh, mesh_of

if TYPE_CHECKING:
    from commtrace.replay.replayer import Replayer


class Run:
    def __init__(self, trace: Trace, catalog: Catalog, cluster_file: ClusterFile | None = None) -> None:
        self.trace, self.catalog, self.stats = trace, catalog, step_stats(trace)
        self.facts, self.warnings = trace.facts, list(trace.warnings)
        self._cluster_file = cluster_file and self._adopted(cluster_file)
        calibration = self._cluster_file.calibration_for(self.facts, catalog) if self._cluster_file else None
        self.cluster = cluster_of(self.facts, catalog, calibration)
        if self._cluster_file and self._cluster_file.calibration and not calibration:
            self.warnings.append("The cluster file was calibrated on other hardware, so its curves were not used.")

    def _adopted(self, cluster_file: ClusterFile) -> ClusterFile | None:
        """The file completes the run's facts, unless it is of another kind of hardware."""
        described = target_facts(Facts(), cluster_file.facts.forget("gpus"), self.catalog)
        kind = {name: value for name in ("gpu", "fabric", "backend") if (value := getattr(described, name))}
        if others := {name: value for name, value in kind.items() if getattr(self.facts, name) not in (None, value)}:
            self.warnings.append(f"The cluster file has {describe(others)} and this run has not, so it was not used.")
            return None
        self.facts = described.overlay(self.facts)
        return cluster_file

    @cached_property
    def has_timeline(self) -> bool:
        """Whether compute was recorded with its times of day."""
        return bool(self.trace.events.select((ON_THE_CLOCK & (pl.col("kind") == Kind.COMPUTE)).any()).item())

    @cached_property
    def is_benchmark(self) -> bool:
        return bool((self.trace.events["timing"] == Timing.BENCHMARK).any()) and self.stats.count is None

    @cached_property
    def comm(self) -> pl.DataFrame:
        """`calls.transfers` with `lower_bound`. A group of one sends nothing and is left out."""
        return (
            transfers(self.trace)
            .filter(pl.col("group_size").fill_null(2) > 1)
            .with_columns(pl.col("group_name").fill_null(UNKNOWN_GROUP), lower_bound=may_hide_waiting())
            .collect()
        )

    @cached_property
    def steps(self) -> pl.DataFrame | None:
        return steps_with_events(self.trace)

    @cached_property
    def steady(self) -> pl.Expr:
        """Whether an event is of the steady state."""
        if self.steps is None:
            return pl.col("phase") == Phase.TRAINING
        return pl.col("step").is_in(self.steps["step"].implode()).fill_null(False)

    @cached_property
    def step_count(self) -> int | None:
        """How many steps the `steady` events cover."""
        return self.stats.count if self.steps is None else int(self.steps["steps"].sum())

    @cached_property
    def layout(self) -> Mesh | None:
        if self.facts.gpus and (self.facts.tp or self.facts.pp or self.facts.dp):
            with contextlib.suppress(InputError):
                return mesh_of(self.facts)
        return None

    @cached_property
    def ranks(self) -> pl.DataFrame:
        """The `host`, `stage` and `replica` of each `rank` whose own events were timed, from the layout if need be."""
        timed = self.trace.events.lazy().filter(pl.col("duration_ns").is_not_null()).select(pl.col("rank").unique())
        places = self.trace.ranks.select("rank", "host", "stage", "replica").unique("rank")
        ranks = timed.drop_nulls().collect().join(places, on="rank", how="left").sort("rank")
        if (per_node := self.facts.gpus_per_node) and ranks["host"].count() == 0:
            ranks = ranks.with_columns(host=pl.format("node {}", pl.col("rank") // per_node))
        for name, role in (("stage", Role.PP), ("replica", Role.DP)):
            if self.layout and ranks[name].count() == 0:
                axis = self.layout.axis(role)
                ranks = ranks.with_columns((pl.col("rank") // axis.stride % axis.size).alias(name))
        return ranks if ranks["stage"].count() else ranks.drop("stage").join(self._stages(), on="rank", how="left")

    def _stages(self) -> pl.DataFrame:
        """By each rank's place in its pipeline's group."""
        pipelines = self.trace.groups.filter(name=Role.PP.value).drop_nulls("ranks")
        whole = pipelines.filter(pl.col("size") == pl.col("size").max())
        places = whole.select(rank="ranks", stage=pl.int_ranges("size", dtype=pl.Int32)).explode("rank", "stage")
        return places.group_by("rank").agg(pl.col("stage").max())

    @cached_property
    def replayer(self) -> "Replayer":
        """Imports Numba, which takes longer than most analyses."""
        from commtrace.replay.replayer import Replayer

        return Replayer(self.trace.replace(facts=self.facts), self.catalog, self._cluster_file)
