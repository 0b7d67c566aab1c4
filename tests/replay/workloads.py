"""Small workloads written out by hand, or drawn at random."""

import numpy as np
from hypothesis import strategies as st

from commtrace.replay.workload import NO_TRANSFER, Activity, Graph, Link, Route, Transfers, Work, Workload


class Sketch:
    def __init__(self):
        self.ops, self.edges, self.transfers, self.routes, self.streams = [], [], [], [], {}

    def _op(self, rank, stream, transfer, duration_s, delay_s, after):
        number = self.streams.setdefault((rank, stream), len(self.streams))
        self.ops.append((number, transfer, duration_s, delay_s))
        self.edges += [(before, len(self.ops) - 1) for before in after]
        return len(self.ops) - 1

    def compute(self, rank, duration_s, after=(), delay_s=0.0, stream="main"):
        return self._op(rank, stream, NO_TRANSFER, duration_s, delay_s, after)

    def transfer(self, ranks, wire_s, latency_s=0.0, after=(), stream="main", load=1.0, movable=False):
        """Gives the members' operations."""
        self.routes.append(Route("world", Link.NETWORK, tuple(ranks), tuple(ranks), load=load))
        self.transfers.append((latency_s, wire_s, movable))
        return [self._op(rank, stream, len(self.transfers) - 1, 0.0, 0.0, after) for rank in ranks]

    def workload(self):
        def column(rows, index, dtype):
            return np.array([row[index] for row in rows], dtype)

        transfer, wire_s = column(self.ops, 1, np.int32), column(self.transfers, 1, float)
        graph = Graph(
            stream=column(self.ops, 0, np.int32),
            transfer=transfer,
            activity=(transfer != NO_TRANSFER).astype(np.int32),
            before=column(self.edges, 0, np.int32),
            after=column(self.edges, 1, np.int32),
            stream_rank=column(self.streams, 0, np.int32),
            activities=[Activity("matmul", Work.COMPUTE), Activity("all_reduce", Work.COMM, "world")],
        )
        route = np.arange(len(wire_s), dtype=np.int32)
        transfers = Transfers(
            column(self.transfers, 0, float), wire_s, wire_s * 1e9, route, column(self.transfers, 2, bool)
        )
        return Workload(graph, column(self.ops, 2, float), column(self.ops, 3, float), transfers, self.routes)


@st.composite
def random_workloads(draw):
    """Operations depend only on earlier ones, so every such workload can finish."""
    sketch, ranks = Sketch(), st.integers(0, 3)
    times_s, streams = st.floats(0, 10, allow_subnormal=False), st.sampled_from(["main", "side", "third"])
    for _ in range(draw(st.integers(1, 30))):
        after = draw(st.lists(st.integers(0, len(sketch.ops) - 1), max_size=2)) if sketch.ops else []
        if draw(st.booleans()):
            sketch.compute(draw(ranks), draw(times_s), after, draw(times_s) / 10, draw(streams))
        else:
            members, load = sorted(draw(st.sets(ranks, min_size=1))), draw(st.sampled_from([1.0, 0.7, 0.2]))
            sketch.transfer(members, draw(times_s), draw(times_s) / 10, after, draw(streams), load)
    return sketch.workload()
