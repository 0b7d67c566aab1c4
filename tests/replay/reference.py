"""The engine's rules in slow, obvious Python."""

import math

from commtrace.replay.workload import NO_TRANSFER


def fair_speeds(loads_by_flow, rates=None, spare=None):
    """Raises every flow's rate alike, stopping each when it is at full speed or one of its links is full."""
    speed, rising = dict.fromkeys(loads_by_flow, 0.0), set(loads_by_flow)
    peak = rates or {flow: max(loads.values()) for flow, loads in loads_by_flow.items()}

    def used(link):
        return (
            1
            - (spare or {}).get(link, 1)
            + sum(speed[flow] * loads.get(link, 0) for flow, loads in loads_by_flow.items())
        )

    while rising:
        links = {link for flow in rising for link in loads_by_flow[flow]}
        rise = min(
            *((1 - speed[flow]) * peak[flow] for flow in rising),
            *((1 - used(link)) / sum(loads_by_flow[f].get(link, 0) / peak[f] for f in rising) for link in links),
        )
        for flow in rising:
            speed[flow] += rise / peak[flow]
        rising = {
            f for f in rising if speed[f] < 1 - 1e-12 and all(used(link) < 1 - 1e-12 for link in loads_by_flow[f])
        }
    return speed


def reference_ends_s(workload):
    graph, transfers, ops = workload.graph, workload.transfers, range(len(workload.duration_s))
    needs = {op: {b for b, a in zip(graph.before, graph.after, strict=True) if a == op} for op in ops}
    for op in ops:
        needs[op] |= {earlier for earlier in range(op) if graph.stream[earlier] == graph.stream[op]}
    members = {t: [op for op in ops if graph.transfer[op] == t] for t in range(len(transfers.route))}
    routes = {t: workload.routes[transfers.route[t]] for t in members}
    loads = {t: {(rank, route.link): route.load for rank in route.senders} for t, route in routes.items()}
    start_s, end_s, left_s, now_s = {}, {}, dict(enumerate(transfers.wire_s)), 0.0

    while len(end_s) < len(ops):
        for op in ops:
            if op not in start_s and needs[op] <= end_s.keys():
                start_s[op] = max((end_s[before] for before in needs[op]), default=0) + workload.delay_s[op]
        due_s = {op: start_s[op] + workload.duration_s[op] for op in start_s if graph.transfer[op] == NO_TRANSFER}
        met = [t for t in left_s if all(op in start_s for op in members[t])]
        on_wire_s = {t: max(start_s[op] for op in members[t]) + transfers.latency_s[t] for t in met}
        speed = fair_speeds({t: loads[t] for t in met if on_wire_s[t] <= now_s})
        done_s = {t: now_s + left_s[t] / speed[t] for t in speed}
        next_s = min(
            [s for op, s in due_s.items() if op not in end_s]
            + [s for s in on_wire_s.values() if s > now_s]
            + [*done_s.values()],
            default=math.inf,
        )
        assert next_s < math.inf
        for t in speed:
            left_s[t] -= (next_s - now_s) * speed[t]
            if done_s[t] <= next_s:
                del left_s[t]
                end_s |= dict.fromkeys(members[t], next_s)
        end_s |= {op: s for op, s in due_s.items() if s <= next_s}
        now_s = next_s
    return [end_s[op] for op in ops]
