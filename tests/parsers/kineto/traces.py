"""Small profiler traces written out by hand. Times are microseconds."""

import json
from graphlib import CycleError, TopologicalSorter

import polars as pl

from commtrace import api

NCCL = "ncclDevKernel_Generic(ncclDevKernelArgsStorage<4096ul>)"
COMPUTE, COMM = 7, 20


class Rank:
    def __init__(self, rank=0, world_size=2, skew=0, groups=(), **header):
        config = [
            {"pg_name": name, "pg_desc": text, "pg_size": len(ranks), "ranks": ranks} for name, text, ranks in groups
        ]
        job = {"backend": "nccl", "rank": rank, "world_size": world_size, "pg_config": config}
        self.header = {"schemaVersion": 1, "distributedInfo": job, **header}
        self.events, self.skew, self.correlation, self.world_size = [], skew, 0, world_size

    def event(self, cat, name, start, end, tid=1, args=None):
        times = {"ts": start + self.skew, "dur": end - start}
        self.events.append({"ph": "X", "cat": cat, "name": name, "tid": tid, **times, "args": args or {}})

    def call(self, name, start, end=None, **args):
        self.correlation += 1
        self.event("cuda_runtime", name, start, end or start + 1, args={"correlation": self.correlation, **args})
        return self.correlation

    def kernel(self, name, launch, start, end, stream=COMPUTE, cat="kernel", about=None):
        correlation = None if launch is None else self.call("cudaLaunchKernel", launch)
        self.event(
            cat, name, start, end, stream, {"device": 0, "stream": stream, "correlation": correlation, **(about or {})}
        )

    def collective(self, launch, start, end, name="allreduce", elements=1000, stream=COMM, **more):
        self.kernel(NCCL, launch, start, end, stream, about=self.about(name, elements) | more)

    def about(self, name, elements):
        return {
            "Collective name": name,
            "In msg nelems": elements,
            "Out msg nelems": elements,
            "dtype": "Float",
            "Group size": self.world_size,
            "Process Group Name": "0",
            "Process Group Description": "default_pg",
            "Process Group Ranks": str(list(range(self.world_size))),
        }

    def old_collective(self, name, shape, launch, start, end, stream=COMM):
        """As before 2024: only the host's range says what the kernel is."""
        self.event("user_annotation", name, launch - 1, launch + 2, args=shapes(shape))
        self.kernel("ncclKernel_SendRecv_RING_SIMPLE_Sum_int8_t(ncclDevComm*)", launch, start, end, stream)

    def step(self, number, start, end):
        self.event("user_annotation", f"ProfilerStep#{number}", start, end)

    def document(self):
        return self.header | {"traceEvents": self.events}


def shapes(*dims):
    return {"Input Dims": list(dims), "Input type": ["float"] * len(dims)}


def load(folder, *ranks, **options):
    for number, rank in enumerate(ranks):
        (folder / f"{number}.json").write_text(rank if isinstance(rank, str) else json.dumps(rank.document()))
    return api.load(folder, **options)


def comm(trace):
    return trace.comm().sort("rank", "event").collect()


def waits(trace, rank=0):
    """The origin of each dependency, by the names of the event that waits and the one that it waits for."""
    events = trace.events.filter(rank=rank)
    names = dict(
        events.select("event", pl.coalesce(pl.col("op").cast(pl.String), pl.col("name").cast(pl.String))).rows()
    )
    rows = trace.dependencies.filter(rank=rank).select("event", "after", "origin").rows()
    return {(names[event], names[after]): origin for event, after, origin in rows}


def has_circle(trace):
    """Of stream order, dependencies and calls at which all members meet."""
    rows = trace.events.sort("rank", "event").select("rank", "event", "stream", "call").rows()
    node = {(rank, event): (rank, event) if call is None else call for rank, event, _, call in rows}
    graph, last = TopologicalSorter(), {}
    for rank, event, stream, _ in rows:
        if (rank, stream) in last:
            graph.add(node[rank, event], last[rank, stream])
        last[rank, stream] = node[rank, event]
    for rank, event, after in trace.dependencies.select("rank", "event", "after").rows():
        graph.add(node[rank, event], node[rank, after])
    try:
        graph.prepare()
    except CycleError:
        return True
    return False
