"""Jobs under one scheduler. The caller starts each, says which links its routes fill, and moves the clock."""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from commtrace.replay.engine.board import JOB, Board, Records
from commtrace.replay.engine.compiling import taking_kernel
from commtrace.replay.engine.heap import ENTRY, push
from commtrace.replay.engine.job import Job
from commtrace.replay.engine.levels import Levels, levels_of
from commtrace.replay.engine.links import Links, Loads, Unsigned, links_from, own_loads
from commtrace.replay.engine.order import order_of
from commtrace.replay.engine.policy import Policy
from commtrace.replay.engine.ports import idle_links
from commtrace.replay.engine.release import Released, released
from commtrace.replay.engine.run import StuckError
from commtrace.replay.engine.scheduled_loop import advance, unranked
from commtrace.replay.engine.sharing import CAPACITY, FLOW
from commtrace.replay.engine.state import CLOCK, NONE, QUEUE, RUN, WAY, Rules, State
from commtrace.replay.engine.streams import Costs, blank_progress
from commtrace.replay.engine.unranked_loop import advance_unranked, no_flights
from commtrace.replay.workload import Floats, Indices, Timeline
from commtrace.runtime.errors import UsageError
from commtrace.runtime.units import format_bytes

# A few minutes' work.
MAX_CHUNKS = 100_000_000


def _firsts(counts: Sequence[int] | NDArray[Any]) -> Indices:
    return np.concatenate([[0], np.cumsum(counts)]).astype(np.int32)


def _joined(parts: Sequence[Indices], firsts: Indices) -> Indices:
    """Each job's indices, moved up to its own range. Negative ones mean none, and stay."""
    return np.concatenate([np.where(part < 0, part, part + firsts[job]) for job, part in enumerate(parts)])


def check_chunks(jobs: Sequence[Job], policy: Policy) -> None:
    chunks = sum(each.passes * (each.chunk_counts(policy) - 1).sum() for each in jobs)
    if chunks > MAX_CHUNKS:
        raise UsageError(
            f"a chunk size of {format_bytes(policy.chunk_bytes)} would make {chunks:,.0f} more transfers, and the "
            f"limit is {MAX_CHUNKS:,}; give a larger chunk size, or fewer steps"
        )


# Totals are padded to whole rounds of a vectorised loop, whose remainder would cost more than the padding.
_VECTOR = 16
_STALE_SHARE = 0.25


class _Network(NamedTuple):
    links: Links
    levels: Levels
    capacity: Records
    board: Board
    running: Unsigned


class Simulation:
    def __init__(self, jobs: Sequence[Job], policy: Policy) -> None:
        check_chunks(jobs, policy)
        self.jobs, self._rank = jobs, policy.rank or unranked
        self._weighting = policy.weightings.index(policy.weighting) if policy.weighting else 0
        self._rules = Rules(
            prioritised=policy.prioritised,
            by_need=policy.ordering == "need",
            exclusive=policy.admission == "exclusive",
            head_blocks=policy.head_blocks,
            rounds=policy.rounds,
            compression=policy.compression,
            watches_idle=policy.weighting == "idle",
        )
        tasks = [each.tasks(policy) for each in jobs]  # This also checks each workload.
        self._graphs = [released(each.workload, policy.ordering != "recorded") for each in jobs]
        self._first_op = _firsts([len(graph.stream) for graph in self._graphs])
        self._first_transfer = _firsts([len(own) for own in tasks])
        self._first_route = _firsts([len(each.workload.routes) for each in jobs])
        self._first_mark = _firsts([each.passes + 1 for each in jobs])
        self._join_graphs(self._graphs)
        self.state = self._blank_state(tasks)
        self._jobs, self._rates = np.zeros(len(jobs), JOB), np.ones(len(self.state.ways))
        self._loads: dict[int, list[Loads]] = {}  # Of the running jobs, per route.
        self._ports: dict[int, set[Any]] = {}
        self._network: _Network | None = None
        self._dropped: set[Hashable] = set()
        self._changes = 0  # Jobs that have started or ended since those links were dropped.
        self._advance: Any = None
        is_ranked = policy.rank or policy.rounds or self._rules.exclusive
        self._flights = None if is_ranked else no_flights(len(self.state.tasks), len(self.state.ways))

    @property
    def now_s(self) -> float:
        return float(self.state.clock[0]["now_s"])

    @property
    def events(self) -> int:
        """How often a transfer has become ready, or a chunk has gone on the wire or left it."""
        return int(self.state.clock[0]["events"])

    @property
    def passes_done(self) -> int:
        return int(np.maximum(0, self.state.runs["mark"] - self._first_mark[:-1] - 1).sum())

    def marks_s(self, job: int) -> Floats:
        """When each of the job's passes began, and when the last ended."""
        return self.state.marks_s[self._first_mark[job] : self._first_mark[job + 1]]

    def ways(self, job: int) -> Records:
        return self.state.ways[self._first_route[job] : self._first_route[job + 1]]

    def timeline(self, job: int) -> Timeline:
        """Of the job's last pass."""
        first, ends_with, progress = self._first_op[job], self._graphs[job].ends_with, self._progress
        return Timeline(
            self.jobs[job].workload,
            progress.start_s[first : first + len(ends_with)],
            progress.end_s[first + ends_with],
            progress.met_s[self._first_transfer[job] : self._first_transfer[job + 1]],
        )

    def start(self, job: int, port_loads: Sequence[Loads], rates: Sequence[float]) -> None:
        """Starts a job now. Per route: the shared links that it fills, whose names must sort, and its `Links.rate`."""
        each, clock, ways = self.jobs[job], self.state.clock[0], self.ways(job)
        routes, transfers = each.workload.routes, each.workload.transfers
        self._ports[job], self._network = {port for loads in port_loads for port in loads}, None
        self._loads[job] = [
            {(job, name): load for name, load in own.items()} | dict(shared)
            for own, shared in zip(own_loads(routes), port_loads, strict=True)
        ]
        self._dropped.difference_update(*self._loads[job])
        self._changes += 1
        self._rates[self._first_route[job] : self._first_route[job + 1]] = [rate or 1.0 for rate in rates]
        ways["groups"] = [route.groups for route in routes]
        ways["gpus"] = [bool(on) * r.groups * len(r.members) for r, on in zip(routes, port_loads, strict=True)]
        contended = np.array([bool(loads) for loads in self._loads[job]], np.bool_)[transfers.route]
        own_transfers = slice(self._first_transfer[job], self._first_transfer[job + 1])
        self._costs.watched[own_transfers] = transfers.movable | (contended & (transfers.wire_s > 0))
        self._jobs[job]["compute_gpu_s"] = each.compute_gpu_s / each.workload.steps
        self._jobs[job]["bottleneck_s"] = _bottleneck_s(each.route_wire_s, port_loads) / each.workload.steps
        clock["arrivals"] = push(self.state.arrivals, int(clock["arrivals"]), self.now_s, ~job)

    def advance(self, until_s: float = np.inf) -> list[int]:
        """Moves the clock towards `until_s`, stopping early now and then. Gives the jobs that have just ended."""
        self._network = self._network or self._network_now()
        links, levels, capacity, board, running = self._network
        arguments = self._order, self._costs, self._progress, self.state, self._rules, links
        if self._flights:
            advance_unranked(*arguments, levels, self._flights, float(until_s))
        else:
            self._advance = self._advance or taking_kernel(advance, board, *arguments, capacity, board, running, 0.0)
            self._advance(self._rank, *arguments, capacity, board, running, float(until_s))
        if self.now_s == np.inf:
            raise StuckError("the scheduled replay cannot finish; try it with the scheduler fair")
        has_ended = self.state.runs["mark"][running] == self._first_mark[1:][running]
        ended: list[int] = np.sort(running[has_ended]).tolist()
        for job in ended:
            del self._loads[job], self._ports[job]
            self._changes += 1
        self._network = None if self._is_stale() else self._network._replace(running=running[~has_ended])
        return ended

    def _is_stale(self) -> bool:
        """Links that decide nothing only cost time, and so does looking for them after every change."""
        return self._changes > _STALE_SHARE * len(self._loads)

    def _join_graphs(self, graphs: Sequence[Released]) -> None:
        first_stream, transfers = _firsts([graph.streams for graph in graphs]), int(self._first_transfer[-1])
        transfer = _joined([graph.transfer for graph in graphs], self._first_transfer)
        self._order = order_of(
            _joined([graph.stream for graph in graphs], first_stream),
            int(first_stream[-1]),
            transfer,
            transfers,
            _joined([graph.before for graph in graphs], self._first_op),
            _joined([graph.after for graph in graphs], self._first_op),
        )
        tables = [each.workload.transfers for each in self.jobs]
        self._costs = Costs(
            transfer,
            np.concatenate([graph.duration_s for graph in graphs]),
            np.concatenate([graph.delay_s for graph in graphs]),
            np.concatenate([table.latency_s for table in tables]),
            np.concatenate([table.wire_s for table in tables]),
            _joined([table.route for table in tables], self._first_route),
            np.zeros(transfers, np.bool_),
        )
        self._progress = blank_progress(len(transfer), transfers)

    def _blank_state(self, tasks_by_job: Sequence[Records]) -> State:
        jobs, tasks = len(tasks_by_job), np.concatenate(tasks_by_job)
        first_queue = _firsts([own["queue"].max(initial=NONE) + 1 for own in tasks_by_job])
        tasks["job"] = np.repeat(np.arange(jobs), np.diff(self._first_transfer))
        tasks["queue"] = _joined([own["queue"] for own in tasks_by_job], first_queue)
        queues = np.zeros(first_queue[-1], QUEUE)
        first_queued = _firsts(np.bincount(tasks["queue"][tasks["queue"] != NONE], minlength=len(queues)))
        queues["first"] = first_queued[:-1]
        watches = np.concatenate([each.watches for each in self.jobs])
        first_watch = _firsts([len(each.watches) for each in self.jobs])
        watches["first_op"] += np.repeat(self._first_op[:-1], np.diff(first_watch))
        runs = np.zeros(jobs, RUN)
        runs["first_op"], runs["closing_op"] = self._first_op[:-1], self._first_op[1:] - 1
        runs["first_transfer"], runs["end_transfer"] = self._first_transfer[:-1], self._first_transfer[1:]
        runs["first_watch"], runs["end_watch"] = first_watch[:-1], first_watch[1:]
        runs["mark"], runs["last_mark"], runs["first_flow"] = self._first_mark[:-1], self._first_mark[1:] - 1, NONE
        room = len(tasks) + jobs
        return State(
            clock=np.zeros(1, CLOCK),
            tasks=tasks,
            queues=queues,
            queued=np.empty(first_queued[-1], ENTRY),
            ways=np.zeros(self._first_route[-1], WAY),
            runs=runs,
            watches=watches,
            marks_s=np.full(self._first_mark[-1], np.nan),
            arrivals=np.empty(room, ENTRY),
            flows=np.empty(room, FLOW),
            rising=np.empty(room, np.int32),
        )

    def _network_now(self) -> _Network:
        """The links of the running jobs, and the scheduler's view of them."""
        named = set().union(*self._ports.values())
        if self._is_stale():
            self._dropped = idle_links([loads for own in self._loads.values() for loads in own], named)
            self._changes = 0
        ports = sorted(named - self._dropped)
        numbers = {port: number for number, port in enumerate(ports)}
        loads_by_route: list[Loads] = [{}] * len(self.state.ways)
        uses = np.zeros((len(self.jobs), len(ports)), np.bool_)
        for job, own in self._loads.items():
            routes = slice(self._first_route[job], self._first_route[job + 1])
            loads_by_route[routes] = [_without(loads, self._dropped) for loads in own]
            uses[job, [numbers[port] for port in self._ports[job] - self._dropped]] = True
        links = links_from(loads_by_route, self._rates.tolist(), ports)
        running = np.array(sorted(self._loads, key=lambda job: (self._jobs[job]["priority"], job)), np.uint32)
        board = board_of(self._jobs, uses, self._weighting)
        return _Network(links, levels_of(links), np.zeros(links.links, CAPACITY), board, running)


def board_of(jobs: Records, uses: NDArray[np.bool_], weighting: int) -> Board:
    """`uses` is (job, port). Every job starts out active."""
    user, port = np.nonzero(uses)
    return Board(
        jobs,
        np.arange(len(jobs), dtype=np.uint32),
        np.zeros(uses.shape[::-1]),
        _firsts(uses.sum(axis=1)).astype(np.uint32),
        port.astype(np.uint32),
        user.astype(np.uint32),
        np.where(uses.sum(axis=0) == 1, uses.argmax(axis=0), -1).astype(np.int32),
        np.zeros((2, len(jobs))),
        np.zeros(-(-uses.shape[1] // _VECTOR) * _VECTOR),
        np.zeros(uses.shape[1]),
        weighting,
    )


def _without(loads: Loads, dropped: set[Hashable]) -> Loads:
    return {name: load for name, load in loads.items() if name not in dropped}


def _bottleneck_s(route_wire_s: Floats, port_loads: Sequence[Loads]) -> float:
    busy_s: dict[Hashable, float] = {}
    for wire_s, loads in zip(route_wire_s.tolist(), port_loads, strict=True):
        for port, load in loads.items():
            busy_s[port] = busy_s.get(port, 0.0) + wire_s * load
    return max(busy_s.values(), default=0.0)
