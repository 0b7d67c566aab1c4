"""The engine against a SimPy model of the same workload, and how it grows with the operations and with the GPUs.

    python benchmarks/engine.py

The workload has 256 distinct ranks with two streams each. Every fourth operation is a collective: a blocking one in a
tensor-parallel group of 8, or a data-parallel one beside the compute. Times are CPU seconds; the engine's include
building and indexing the graph, but not compiling.
"""

import math
import sys
import time
from collections.abc import Callable, Generator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import simpy

from commtrace import api
from commtrace.replay.engine import run
from commtrace.replay.workload import NO_TRANSFER, Activity, Floats, Graph, Link, Route, Transfers, Work, Workload

RANKS, TP = 256, 8
OPS_PER_RANK = 8_000
# A rank repeats these eight: three kernels, a blocking collective, three kernels, and an asynchronous collective,
# which the last kernel of the next repeat waits for.
PERIOD, BLOCKING, BESIDE = 8, 3, 7
BLOCKING_S, BESIDE_S = 2e-4, 5e-3
LEAST_SPEED_UP, MOST_GROWTH = 10, 13
SAMPLE = Path(__file__).parent.parent / "sample_logs" / "contention" / "llm.toml"


class Measured(NamedTuple):
    cpu_s: float
    result: float


def kernel_times_s(ops_per_rank: int) -> Floats:
    """(operation, rank)"""
    return np.random.default_rng(0).uniform(5e-4, 1e-3, (ops_per_rank, RANKS))


def workload_of(times_s: Floats) -> Workload:
    periods, rank, dp = len(times_s) // PERIOD, np.arange(RANKS, dtype=np.int32), RANKS // TP
    shape, groups = (periods, PERIOD, RANKS), dp + TP
    stream, transfer = np.empty(shape, np.int32), np.full(shape, NO_TRANSFER, np.int32)
    stream[:], stream[:, BESIDE] = 2 * rank, 2 * rank + 1
    first = np.arange(periods, dtype=np.int32)[:, None]
    transfer[:, BLOCKING], transfer[:, BESIDE] = first * groups + rank // TP, first * groups + dp + rank % TP
    beside = ((first * PERIOD + BESIDE) * RANKS + rank).ravel()
    before = np.concatenate([beside - RANKS, beside[:-RANKS]])
    after = np.concatenate([beside, beside[RANKS:] - RANKS])
    activities = [Activity("kernel", Work.COMPUTE), Activity("collective", Work.COMM)]
    activity = (transfer.ravel() != NO_TRANSFER).astype(np.int32)
    graph = Graph(stream.ravel(), transfer.ravel(), activity, before, after, rank.repeat(2), activities)

    tensor_groups, data_groups = (
        (range(g * TP, (g + 1) * TP) for g in range(dp)),
        (range(g, RANKS, TP) for g in range(TP)),
    )
    routes = [Route("tp", Link.SCALE_UP, tuple(group), group, lane="main") for group in tensor_groups]
    routes += [Route("dp", Link.NETWORK, tuple(group), group, lane="beside") for group in data_groups]
    route = np.tile(np.arange(groups, dtype=np.int32), periods)
    wire_s, nothing = np.where(route < dp, BLOCKING_S, BESIDE_S), np.zeros(len(route))
    return Workload(
        graph, times_s.ravel(), np.zeros(times_s.size), Transfers(nothing, wire_s, nothing, route, route >= dp), routes
    )


def simpy_makespan_s(times_s: Floats) -> float:
    env, periods = simpy.Environment(), len(times_s) // PERIOD
    meetings: dict[tuple[int, int, int], list[Any]] = {}

    def meet(key: tuple[int, int, int], members: int, wire_s: float) -> simpy.Event:
        meeting = meetings.get(key) or meetings.setdefault(key, [env.event(), members])
        meeting[1] -= 1
        if not meeting[1]:
            del meetings[key]
            env.timeout(wire_s).callbacks.append(lambda _: meeting[0].succeed())
        done: simpy.Event = meeting[0]
        return done

    def program(rank: int) -> Generator[simpy.Event, None, None]:
        own_s, reduced = times_s[:, rank].tolist(), None
        for period in range(periods):
            for slot in range(BESIDE):
                if slot == BESIDE - 1 and reduced:
                    yield reduced
                if slot == BLOCKING:
                    yield meet((period, slot, rank // TP), TP, BLOCKING_S)
                else:
                    yield env.timeout(own_s[period * PERIOD + slot])
            reduced = meet((period, BESIDE, rank % TP), RANKS // TP, BESIDE_S)

    for rank in range(RANKS):
        env.process(program(rank))
    env.run()
    return float(env.now)


def best_of(repeats: int, work: Callable[[], float]) -> Measured:
    runs = []
    for _ in range(repeats):
        began_s, result = time.process_time(), work()
        runs.append(Measured(time.process_time() - began_s, result))
    return min(runs)


def main() -> int:
    times_s, more_times_s = kernel_times_s(OPS_PER_RANK), kernel_times_s(10 * OPS_PER_RANK)
    own = best_of(5, lambda: run(workload_of(times_s)).makespan_s)
    peer = best_of(2, lambda: simpy_makespan_s(times_s))
    assert math.isclose(own.result, peer.result, rel_tol=1e-9), "the two models must agree"
    more = best_of(3, lambda: run(workload_of(more_times_s)).makespan_s)
    for name, ops, measured in (
        ("SimPy", times_s.size, peer),
        ("engine", times_s.size, own),
        ("engine", more_times_s.size, more),
    ):
        print(f"{name:7} {ops:11,} operations {measured.cpu_s:7.3f} s {ops / measured.cpu_s / 1e6:6.2f} M/s")
    speed_up, growth = peer.cpu_s / own.cpu_s, more.cpu_s / own.cpu_s
    print(f"{speed_up:.1f} times SimPy (target: at least {LEAST_SPEED_UP})")
    print(f"ten times the operations: {growth:.1f} times the time (target: at most {MOST_GROWTH})")

    trace = api.load(SAMPLE)
    for gpus in (1024, 131_072):
        folded = best_of(5, lambda gpus=gpus: api.replay(trace, {"gpus": gpus}).step_s)  # type: ignore[misc]
        print(f"a whole what-if on {gpus:7,} GPUs, folded: {folded.cpu_s * 1e3:.1f} ms")
    return int(speed_up < LEAST_SPEED_UP or growth > MOST_GROWTH)


if __name__ == "__main__":
    sys.exit(main())
