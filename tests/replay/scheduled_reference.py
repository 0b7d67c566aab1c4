"""Jobs under a scheduler in slow, obvious Python: one clock, no running ahead, and every link kept."""

import dataclasses
import math

from commtrace.replay.workload import NO_TRANSFER
from tests.replay.reference import fair_speeds, reference_ends_s

SOON = 1e-11


def bssi_order(demands, weights):
    """First to last. `demands` is {job: {port: seconds}}."""
    weights, unplaced, order = dict(weights), set(demands), []
    while unplaced:
        ports = sorted({port for job in unplaced for port in demands[job]})
        bottleneck = max(ports, key=lambda port: round(sum(demands[job].get(port, 0) for job in unplaced), 10))
        there = {job: demands[job][bottleneck] for job in unplaced if demands[job].get(bottleneck)}
        last = min(there, key=lambda job: (round(weights[job] / there[job], 10), -job))
        ratio = weights[last] / there[last]
        for job in there:
            weights[job] = max(0, weights[job] - ratio * there[job])
        unplaced.remove(last)
        order.insert(0, last)
    return order


@dataclasses.dataclass(eq=False)
class Task:
    job: "Job"
    number: int
    ready_s: float
    chunks: list  # Shares of the whole that have yet to begin.
    left_s: float | None = None  # Of the chunk in flight.
    on_wire_s: float = 0.0

    def __getattr__(self, name):
        return getattr(self.job.workload.transfers, name)[self.number]

    @property
    def ports(self):
        return self.job.port_loads[self.route]

    @property
    def way(self):
        return self.job.workload.routes[self.route]

    @property
    def remaining_s(self):
        return (self.left_s or 0) + sum(self.chunks) * self.wire_s


class Job:
    def __init__(self, number, workload, port_loads, arrival_s, passes, policy):
        self.number, self.workload, self.port_loads, self.passes = number, workload, port_loads, passes
        self.policy, self.marks_s, self.due_s, self.credit = policy, [], arrival_s, 0
        graph, self.ops = workload.graph, range(len(workload.duration_s))
        self.transfer = dict(enumerate(graph.transfer.tolist()))
        self.members = {t: [op for op in self.ops if self.transfer[op] == t] for t in set(self.transfer.values())}
        self.members.pop(NO_TRANSFER, None)
        self.movable = {op for t, ops in self.members.items() if workload.transfers.movable[t] for op in ops}
        self.edges = list(zip(graph.before.tolist(), graph.after.tolist(), strict=True))
        self.earlier = {op: [e for e in range(op) if graph.stream[e] == graph.stream[op]] for op in self.ops}
        self.freed = self.movable if policy.ordering != "recorded" else set()
        self.need, self.depth = self._need()
        self.start_s, self.end_s, self.running = {}, {}, False

    def _covering(self, op):
        """The operation whose wait stands for this one's."""
        later = [op, *(other for other in self.ops if op in self.earlier[other])]
        return next((o for o in later if o not in self.movable or any(before == o for before, _ in self.edges)), None)

    def _need(self):
        instant = self.workload.without_communication()
        ends_s = reference_ends_s(instant)

        def start_s(op):
            before = self.earlier[op] + [before for before, after in self.edges if after == op]
            return max((ends_s[other] for other in before), default=0) + instant.delay_s[op]

        def needed_s(op):
            if (cover := self._covering(op)) is None:
                return math.inf
            return min(map(start_s, [a for b, a in self.edges if b == cover] if cover in self.movable else [cover]))

        keys = {
            t: (min(map(needed_s, ops)), -max(map(start_s, ops)), -t)
            for t, ops in self.members.items()
            if ops[0] in self.movable
        }
        senders = {t: set(self.workload.routes[self.workload.transfers.route[t]].senders) for t in keys}
        peers = {t: sorted((p for p in keys if senders[p] == senders[t]), key=keys.get) for t in keys}
        return {t: peers[t].index(t) for t in keys}, {t: peers[t].index(t) / len(peers[t]) for t in keys}

    def _awaited_s(self, op):
        """The times that an operation waits for. None is not known yet."""
        times_s = [self.marks_s[-1]]
        for other in self.earlier[op]:
            times_s.append((self.start_s if op in self.freed and other in self.freed else self.end_s).get(other))
        for before in (before for before, after in self.edges if after == op):
            covered = [other for other in self.freed if self._covering(other) == before]
            times_s += [self.end_s.get(other) for other in (before, *covered)]
        return times_s

    def settle(self, now_s):
        """Starts what can start by now. Gives the transfers whose members have just met."""
        met = []
        while self.running or self.due_s <= now_s + SOON:
            if not self.running:
                self.marks_s.append(now_s)
                self.start_s, self.end_s, self.issued, self.due_s = {}, {}, set(), math.inf
                self.running = len(self.marks_s) <= self.passes
                continue
            for op in self.ops:
                if op not in self.start_s and None not in (times_s := self._awaited_s(op)):
                    self.start_s[op] = max(times_s) + self.workload.delay_s[op]
                    if self.transfer[op] == NO_TRANSFER:
                        self.end_s[op] = self.start_s[op] + self.workload.duration_s[op]
            for t, ops in self.members.items():
                if t not in self.issued and all(self.start_s.get(op, math.inf) <= now_s + SOON for op in ops):
                    self.issued.add(t)
                    met.append(Task(self, t, max(self.start_s[op] for op in ops), self._chunks(t)))
            if len(self.end_s) < len(self.ops):
                break
            self.running, self.due_s = False, max(self.end_s.values())
        return met

    def _chunks(self, t):
        size, chunk = self.workload.transfers.size_bytes[t], self.policy.chunk_bytes
        if not (chunk and self.workload.transfers.movable[t]):
            return [1.0]
        return [min(chunk, size - sent) / size for sent in range(0, math.ceil(size), chunk)]

    def idle_gpu_s(self, now_s):
        graph, duration_s, total_s = self.workload.graph, self.workload.duration_s, 0.0
        for rank in set(graph.rank.tolist()):
            streams = sorted(set(graph.stream[graph.rank == rank].tolist()))
            main = max(streams, key=lambda stream: duration_s[graph.stream == stream].sum())
            ops = [
                op
                for op in self.end_s
                if graph.stream[op] == main and duration_s[op] and self.start_s[op] <= now_s + SOON
            ]
            total_s += max(0.0, now_s - max((self.end_s[op] for op in ops), default=self.marks_s[-1]))
        return total_s

    def intensity(self):
        transfers, busy_s = self.workload.transfers, {}
        for route, wire_s in zip(transfers.route, transfers.wire_s, strict=True):
            for port, load in self.port_loads[route].items():
                busy_s[port] = busy_s.get(port, 0) + wire_s * load
        return self.workload.duration_s.sum() / max(busy_s.values())


def _offers(tasks, policy):
    """All in flight and all that block, and the most urgent of each queue with nothing in flight."""
    queues = {}
    for task in tasks:
        shares_queue = task.movable and policy.ordering != "recorded"
        queues.setdefault((task.job, frozenset(task.way.senders)) if shares_queue else task, []).append(task)

    def urgency(task):
        return (
            task.left_s is None,
            task.job.need.get(task.number) if policy.ordering == "need" else task.ready_s,
            task.number,
        )

    return [queue[0] if len(queue) == 1 else min(queue, key=urgency) for queue in queues.values()]


def _weight(job, offers, weighting, now_s):
    left = sum(len(t.way.members) * t.remaining_s for t in offers) / sum(len(t.way.members) * t.wire_s for t in offers)
    return {
        "none": 1,
        "remaining-more": left,
        "remaining-less": 1 - left,
        "layer": 1 - min(job.depth.get(task.number, 0) for task in offers),
        "idle": job.idle_gpu_s(now_s),
    }[weighting]


def _priorities(name, policy, active, was_active, now_s):
    demands = {job: {} for job in active}
    for job, offers in active.items():
        for task in offers:
            for port, load in task.ports.items():
                demands[job][port] = demands[job].get(port, 0) + task.remaining_s * load
    if name == "sincronia":
        weights = {job.number: _weight(job, active[job], policy.weighting, now_s) for job in active}
        order = bssi_order({job.number: demand for job, demand in demands.items()}, weights)
        return {job: order.index(job.number) for job in active}
    if name == "deficit-round-robin":
        most = max((job.credit for job in active if job in was_active), default=0)
        for job in set(active) - set(was_active):
            job.credit = most
    key = {
        "varys": lambda job: max(demands[job].values()),
        "crux": lambda job: -job.intensity(),
        "fifo-exclusive": lambda job: min(
            (t.ready_s for t in active[job] if t.movable and t.left_s is None), default=math.inf
        ),
        "deficit-round-robin": lambda job: (-job.credit, -job.number),
        **dict.fromkeys(("fair", "ready-and-go", "bytescheduler"), lambda job: 0),
    }[name]
    return {job: key(job) for job in active}


def _start(task, now_s, compressed=False):
    share = task.chunks.pop(0)
    task.left_s, task.on_wire_s = share * task.wire_s, now_s + task.latency_s
    if compressed:
        task.left_s /= 4
        task.on_wire_s += share * task.size_bytes / 4 / 44.52552017e9


def _admit(policy, offers, priority, now_s):
    queued = [task for task in offers if task.movable and task.ports]
    for task in offers:
        if task.left_s is None and task not in queued:
            _start(task, now_s)
    if policy.rounds and any(task.left_s is not None for task in queued):
        return
    limit_bytes = math.inf
    for job in sorted(priority, key=lambda job: (priority[job], job.number)):
        if not (held := [task for task in queued if task.job is job and task.left_s is None]):
            continue
        if policy.admission == "exclusive":
            taken = {port for task in queued if task.job is not job and task.left_s is not None for port in task.ports}
            size_bytes = max(task.chunks[0] * task.size_bytes for task in held)
            if any(port in taken for task in held for port in task.ports):
                if policy.head_blocks:
                    return
                continue
            if size_bytes > limit_bytes + 1 and not policy.head_blocks:
                continue
            limit_bytes = size_bytes
        job.credit -= 1
        for task in held:
            _start(task, now_s, policy.compression and priority[job] != min(priority.values()))


def _speeds(sending, level):
    speed, spare = {}, {}
    for value in sorted({level(task) for task in sending}):
        loads = {
            task: {(task.job, rank, task.way.link): task.way.load for rank in task.way.senders} | task.ports
            for task in sending
            if level(task) == value
        }
        speed |= fair_speeds(loads, {task: task.way.load for task in loads}, spare)
        for task, links in loads.items():
            for link, load in links.items():
                spare[link] = spare.get(link, 1) - speed[task] * load
    return speed


def reference_marks_s(entries, name, policy):
    """Per job, when each pass began and the last ended. An entry is (workload, port loads, arrival_s, passes)."""
    jobs = [Job(number, *entry, policy) for number, entry in enumerate(entries)]
    tasks, active, priority, changed, now_s = [], {}, {}, False, 0.0
    while True:
        met = [task for job in jobs for task in job.settle(now_s)]
        tasks += met
        if met or changed:
            offers, was_active, active = _offers(tasks, policy), active, {}
            for task in offers:
                if task.ports:
                    active.setdefault(task.job, []).append(task)
            priority = _priorities(name, policy, active, was_active, now_s)
            _admit(policy, offers, priority, now_s)
        flying = [task for task in tasks if task.left_s is not None]
        sending = [task for task in flying if task.on_wire_s <= now_s + SOON]
        speed = _speeds(sending, lambda task, levels=priority: levels.get(task.job, 0) if policy.prioritised else 0)
        times_s = [task.on_wire_s for task in flying] + [job.due_s for job in jobs]
        times_s += [start_s for job in jobs for start_s in job.start_s.values()]
        ends_s = {task: now_s + task.left_s / speed[task] for task in sending if speed[task] > 1e-11}
        next_s = min([*(s for s in times_s if s > now_s + SOON), *ends_s.values()], default=math.inf)
        if next_s == math.inf:
            return [job.marks_s for job in jobs]
        changed = False
        for task in sending:
            task.left_s -= (next_s - now_s) * speed[task]
            if ends_s.get(task, math.inf) <= next_s + SOON:
                task.left_s, changed = None, True
                if not task.chunks:
                    tasks.remove(task)
                    task.job.end_s |= dict.fromkeys(task.job.members[task.number], next_s)
        now_s = next_s
