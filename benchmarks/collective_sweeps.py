"""The published sweeps of single collectives, and the collective model's errors on them."""

import csv
import statistics
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from commtrace.hardware.catalog import load_catalog
from commtrace.hardware.cluster import Cluster, cluster_of
from commtrace.replay.collectives import Placement, placement_alone
from commtrace.replay.collectives.constants import Tuning
from commtrace.replay.collectives.cost import options_of
from commtrace.trace.facts import HARDWARE_FACTS
from commtrace.trace.operations import Op
from commtrace.trace.vocabulary import facts_from

MEASUREMENTS = Path(__file__).with_name("measurements")
LARGE_BYTES = 2**24
KINDS = ONE_NODE, MULTI_NODE, SMALL = "one node, from 16 MiB", "across nodes, from 16 MiB", "under 16 MiB"


class Sweep(NamedTuple):
    name: str
    source: str
    cluster: Cluster
    op: Op
    placement: Placement
    sizes_bytes: tuple[int, ...]
    times_s: tuple[float, ...]

    def kinds(self) -> list[str]:
        large = ONE_NODE if self.placement.ranks <= self.cluster.gpus_per_node else MULTI_NODE
        return [large if size_bytes >= LARGE_BYTES else SMALL for size_bytes in self.sizes_bytes]

    def ratios(self, tuning: Tuning) -> list[float]:
        """Predicted over measured time, for each size."""
        options = options_of(self.cluster, self.op, self.placement, tuning)
        points = zip(self.sizes_bytes, self.times_s, strict=True)
        return [min([option.time_s(size_bytes) for option in options]) / time_s for size_bytes, time_s in points]


def read_sweeps() -> list[Sweep]:
    with (MEASUREMENTS / "collectives.csv").open(encoding="utf-8") as file:
        return [_sweep(row) for row in csv.DictReader(file)]


def _sweep(row: dict[str, str]) -> Sweep:
    cluster = cluster_of(facts_from({name: row.get(name) or None for name in HARDWARE_FACTS}), load_catalog())
    points = [point.split(":") for point in row["size_bytes:time_us"].split()]
    return Sweep(
        row["series"],
        row["source_repo"],
        cluster,
        Op(row["op"]),
        placement_alone(range(int(row["gpus"])), cluster),
        tuple(int(size_bytes) for size_bytes, _ in points),
        tuple(float(time_us) * 1e-6 for _, time_us in points),
    )


def error_cells(scored: Iterable[tuple[Sweep, list[float]]]) -> list[str]:
    """Median / p90 of the absolute error in percent, for each kind, from sweeps and their ratios."""
    errors = defaultdict(list)
    for sweep, ratios in scored:
        for kind, ratio in zip(sweep.kinds(), ratios, strict=True):
            errors[kind].append(100 * abs(ratio - 1))
    return [_median_and_p90(errors[kind]) for kind in KINDS]


def _median_and_p90(errors: list[float]) -> str:
    if len(errors) < 2:
        return "-"
    return f"{statistics.median(errors):.1f} / {statistics.quantiles(errors, n=10, method='inclusive')[-1]:.0f}"
