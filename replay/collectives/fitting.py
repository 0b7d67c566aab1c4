"""Fits a cluster's Calibration to measured transfers.

The cluster's factors carry over to sizes of group that were not measured. Each measured series also gets two factors
of its own, so that its quirks (a bad node, an odd choice by NCCL) stay with it and do not bend the cluster's.
"""

import functools
import statistics
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray
from scipy.optimize import least_squares

from commtrace.hardware.cluster import Calibration, Cluster, Correction
from commtrace.replay.collectives.constants import Constants, fitted_constants, tuning_of
from commtrace.replay.collectives.cost import options_of
from commtrace.replay.collectives.placement import Placement
from commtrace.trace.operations import Op

Floats = NDArray[np.float64]
Kind = tuple[Op, int, int]  # With ranks and nodes.

LARGE_BYTES = 2**24
# How much things usually vary, in natural logs. Anything far beyond its scatter is an outlier and pulls little.
_LARGE_SCATTER, _SMALL_SCATTER = 0.05, 0.25  # A sample about its curve.
_SERIES_SCATTER = (0.25, 0.05)  # A series' latency and bandwidth about its cluster's.
_CLUSTER_SCATTER = {  # A cluster about the shipped constants.
    "launch_latency": 0.4,
    "scale_up_latency": 0.3,
    "scale_up_bandwidth": 0.1,
    "scale_up_direct_bandwidth": 0.05,
    "nvls_bandwidth": 0.05,
    "network_latency": 0.5,
    "network_bandwidth": 0.2,
    "network_direct_bandwidth": 0.15,
    "network_peer_bandwidth": 0.1,
    "network_tree_bandwidth": 0.05,
    "network_ring_latency": 0.2,
    "network_ring_overlap": 0.1,
}
_FACTORS = len(_CLUSTER_SCATTER)
_LOG_LIMIT = float(np.log(9e3))


class Sample(NamedTuple):
    op: Op
    placement: Placement
    size_bytes: int
    time_s: float

    @property
    def is_bulk(self) -> bool:
        """Whether its time is mostly that of its bytes. On a slow link, a small message's is."""
        return self.size_bytes >= LARGE_BYTES or (
            self.size_bytes >= self.placement.ranks * 2**19 and self.time_s > 4e-3
        )


class Error(msgspec.Struct, frozen=True):
    """Of the predicted times, as fractions of the measured ones."""

    median: float
    p90: float


def series_of(samples: Sequence[Sample]) -> dict[Kind, list[Sample]]:
    by_kind = defaultdict(list)
    for one in sorted(samples, key=lambda one: (one.placement.nodes, one.placement.ranks, one.op)):
        by_kind[one.op, one.placement.ranks, one.placement.nodes].append(one)
    return by_kind


def ratios_of(cluster: Cluster, samples: Sequence[Sample], constants: Constants | None = None) -> list[float]:
    """Predicted over measured time."""
    tuning = tuning_of(cluster, constants or fitted_constants())
    options = {kind: options_of(cluster, *kind, tuning) for kind in {(one.op, one.placement) for one in samples}}
    return [
        min([option.time_s(one.size_bytes) for option in options[one.op, one.placement]]) / one.time_s
        for one in samples
    ]


def error_of(cluster: Cluster, samples: Sequence[Sample]) -> Error:
    errors = [abs(ratio - 1) for ratio in ratios_of(cluster, samples)]
    return Error(statistics.median(errors), float(np.quantile(errors, 0.9)))


def calibrated(cluster: Cluster, samples: Sequence[Sample], constants: Constants | None = None) -> Cluster:
    """Robust least squares on log times. A factor on which no sample bears stays at 1."""
    series = series_of(samples)
    scatter = np.array([*_CLUSTER_SCATTER.values(), *_SERIES_SCATTER * len(series)])

    @functools.lru_cache(maxsize=2**12)  # A series' own factors bear on no other.
    def errors(kind: Kind, factors: tuple[float, ...]) -> Floats:
        ratios = ratios_of(_with_factors(cluster, [kind], factors), series[kind], constants)
        bulk = np.array([one.is_bulk for one in series[kind]])
        return np.log(ratios) / np.where(bulk, _LARGE_SCATTER, _SMALL_SCATTER)

    def residuals(logs: Floats, tolerance: float) -> Floats:
        factors = np.exp(logs).tolist()
        shared, own = factors[:_FACTORS], zip(factors[_FACTORS::2], factors[_FACTORS + 1 :: 2], strict=True)
        misfits = np.concatenate([errors(kind, (*shared, *pair)) for kind, pair in zip(series, own, strict=True)])
        return np.concatenate([_forgiving(misfits, tolerance), _forgiving(logs / scatter, 2.0)])

    def improved(logs: Floats, tolerance: float) -> Floats:
        bounds = (-_LOG_LIMIT, _LOG_LIMIT)
        return least_squares(residuals, logs, bounds=bounds, args=(tolerance,), ftol=1e-3, max_nfev=25).x

    # On a faulty cluster every sample is far off at first, so what counts as an outlier tightens by stages.
    # A healthy one does best without the early stages, in which its outliers still pull.
    fits = [functools.reduce(improved, stages, np.zeros(len(scatter))) for stages in ((100.0, 5.0, 1.0), (1.0,))]
    best = min(fits, key=lambda logs: float(np.sum(residuals(logs, 1.0) ** 2)))
    return _with_factors(cluster, list(series), [float(f"{factor:.3g}") for factor in np.exp(best)])


def _forgiving(errors: Floats, tolerance: float) -> Floats:
    """Residuals whose squares are Cauchy's loss."""
    return np.sign(errors) * tolerance * np.sqrt(np.log1p((errors / tolerance) ** 2))


def _with_factors(cluster: Cluster, kinds: Sequence[Kind], factors: Sequence[float]) -> Cluster:
    """`factors` are the cluster's, and then two for each of `kinds`."""
    own = zip(kinds, factors[_FACTORS::2], factors[_FACTORS + 1 :: 2], strict=True)
    measured = tuple(
        Correction(op=op, ranks=ranks, nodes=nodes, latency=latency, bandwidth=bandwidth)
        for (op, ranks, nodes), latency, bandwidth in own
    )
    moved = {name: factor for name, factor in zip(_CLUSTER_SCATTER, factors[:_FACTORS], strict=True) if factor != 1}
    calibration = Calibration(**moved, measured=measured)
    return msgspec.structs.replace(cluster, calibration=calibration)
