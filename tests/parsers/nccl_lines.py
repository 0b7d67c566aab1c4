"""Made-up lines of NCCL's, for a job with one process per GPU."""

import json


def line(rank, text, per_node=2, pid=100):
    return f"n{rank // per_node}:{pid + rank}:{pid + rank} [{rank % per_node}] NCCL INFO {text}\n"


def init(members, comm="0xa", label="commId 0x77", **where):
    seat = "comm {} rank {} nranks {} cudaDev {} busId {}000 {} - Init COMPLETE"
    return "".join(
        line(rank, seat.format(comm, local, len(members), rank % 2, rank % 2, label), **where)
        for local, rank in enumerate(members)
    )


def call(members, name="AllReduce", count=1000, comm="0xa", size=None, root=0, op_count="0", **where):
    arguments = f"count {count} datatype 7 op 0 root {root} comm {comm} [nranks={size or len(members)}] stream 0x1"
    return "".join(
        line(rank, f"{name}: opCount {op_count} sendbuff 0x10 recvbuff 0x10 {arguments}", **where) for rank in members
    )


def inspected(number, name="AllReduce", rank=0, size_bytes=1_000_000, time_us=100, metadata=None):
    perf = {"coll": name, "coll_sn": number, "coll_msg_size_bytes": size_bytes, "coll_exec_time_us": time_us}
    header = {"id": "0x77", "rank": rank, "n_ranks": 2, "nnodes": 1}
    return json.dumps({"header": header, "metadata": metadata or {}, "coll_perf": perf}) + "\n"
