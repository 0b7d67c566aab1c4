"""Writes the synthetic NCCL, flight recorder and Chakra samples: python sample_logs/nccl/write_samples.py

All are of one made-up job on two nodes of four GPUs, with tensor-parallel pairs and data-parallel groups of four.
Times follow a latency and a bandwidth, and are no measurement of any cluster.
"""

import json
from pathlib import Path

from commtrace import api

SAMPLES = Path(__file__).parent.parent
RANKS = range(8)
MIB = 2**20
# Name, members, and each step's calls as (NCCL's name, PyTorch's name, bytes of the whole buffer).
GROUPS = [
    ("default_pg", [list(RANKS)], [("AllReduce", "all_reduce", 4)]),
    ("mesh_tp", [[0, 1], [2, 3], [4, 5], [6, 7]], [("AllReduce", "all_reduce", 8 * MIB)] * 2),
    (
        "mesh_dp",
        [[0, 2, 4, 6], [1, 3, 5, 7]],
        [("ReduceScatter", "_reduce_scatter_base", 128 * MIB), ("AllGather", "_all_gather_base", 128 * MIB)],
    ),
]


def host(rank):
    return f"n{rank // 4 + 1}"


def time_us(size_bytes):
    return 30 + size_bytes / 40e3


def groups_of(rank):
    """Each group's kind, number in the job, description, members and calls."""
    for kind, (description, groups, calls) in enumerate(GROUPS):
        members = next(group for group in groups if rank in group)
        yield kind, 4 * kind + groups.index(members), description, members, calls


def shard(name, size_bytes, members):
    return size_bytes if name == "AllReduce" else size_bytes // len(members)


def nccl_tests():
    for program, redop, passes in (("all_reduce", "sum", 2), ("all_gather", "none", 1)):
        yield f"# Collective test starting: {program}_perf"
        yield "# nThread 1 nGpus 1 minBytes 1024 maxBytes 1073741824 step: 4(factor) warmup iters: 5 iters: 20"
        for rank in RANKS:
            seat = f"Pid    {100 + rank} on         {host(rank)} device  {rank % 4} [0000:{rank % 4}a:00]"
            yield f"#  Rank  {rank} Group  0 {seat} NVIDIA H100 80GB HBM3"
        yield "#       size         count      type   redop    root" + "     time   algbw   busbw #wrong" * 2
        for size in (1024 * 4**power for power in range(11)):
            time = time_us(size * passes * 7 / 8)
            result = f"  {time:7.1f}  {size / time / 1e3:6.2f}  {size / time / 1e3 * passes * 7 / 8:6.2f}      0"
            yield f"{size:12}  {size // (4 if passes == 2 else 32):12}     float  {redop:>6}      -1{result * 2}"


def nccl_debug():
    for rank in RANKS:
        prefix = f"{host(rank)}:{100 + rank}:{100 + rank} [{rank % 4}] NCCL INFO"
        yield f"{prefix} NET/IB : Using [0]mlx5_0:1/IB [RO]; OOB ib0:10.0.0.{rank // 4 + 1}<0>"
        yield f"{prefix} Using network IB"
        for kind, number, _, members, _ in groups_of(rank):
            seat = f"rank {members.index(rank)} nranks {len(members)} cudaDev {rank % 4} busId {rank % 4}a000"
            yield f"{prefix} ncclCommInitRank comm 0xc{kind} {seat} commId 0x77{number:x} - Init COMPLETE"
        if rank % 4 == 3:
            yield f"{prefix} Channel 00/0 : {rank}[3] -> {(rank + 1) % 8}[0] [send] via NET/IB/0/GDRDMA"
    for step in range(2):
        for rank in RANKS:
            prefix = f"{host(rank)}:{100 + rank}:{100 + rank} [{rank % 4}] NCCL INFO"
            for kind, _, _, members, calls in groups_of(rank):
                for n, (name, _, size_bytes) in enumerate(calls):
                    part = shard(name, size_bytes, members)
                    yield (
                        f"{prefix} {name}: opCount {step * len(calls) + n:x} sendbuff 0x10 recvbuff 0x20 count "
                        f"{part // 2} datatype 9 op 0 root 0 comm 0xc{kind} [nranks={len(members)}] stream 0x1"
                    )
                    if rank == members[0]:
                        choice = "TREE proto LL" if size_bytes < MIB else "RING proto SIMPLE"
                        yield f"{prefix} {name}: {part} Bytes -> Algo {choice} channel{{Lo..Hi}}={{0..7}}"


def inspector():
    for rank in RANKS:
        for _, number, _, members, calls in groups_of(rank):
            name, _, size_bytes = calls[-1]
            header = {"id": f"0x77{number:x}", "rank": members.index(rank), "n_ranks": len(members)}
            perf = {"coll": name, "coll_sn": 0, "coll_msg_size_bytes": shard(name, size_bytes, members)}
            record = {
                "header": header | {"nnodes": len(set(map(host, members)))},
                "metadata": {"hostname": host(rank), "pid": 100 + rank},
                "coll_perf": perf | {"coll_exec_time_us": round(time_us(size_bytes)) + 5 * rank},
            }
            yield json.dumps(record, separators=(",", ":"))


def hung_dump(rank):
    """In the second step rank 5 never calls the all-gather, in which its data-parallel group then waits."""
    entries, config = [], {}
    for step in range(2):
        for kind, number, description, members, calls in groups_of(rank):
            config[str(number)] = {"name": str(number), "desc": description, "ranks": str(members)}
            for n, (name, torch_name, size_bytes) in enumerate(calls):
                stuck = step == 1 and name == "AllGather" and 5 in members
                whole, part = size_bytes // 2, shard(name, size_bytes, members) // 2
                entry = {
                    "record_id": len(entries),
                    "pg_id": kind,
                    "process_group": [str(number), description],
                    "collective_seq_id": step * len(calls) + n + 1,
                    "p2p_seq_id": 0,
                    "profiling_name": f"nccl:{torch_name}",
                    "input_sizes": [[part if name == "AllGather" else whole]],
                    "output_sizes": [[whole if name == "AllGather" else part]],
                    "input_dtypes": ["BFloat16"],
                    "output_dtypes": ["BFloat16"],
                    "time_created_ns": 1_750_000_000 * 10**9 + len(entries) * 10**7,
                    "state": "started" if stuck else "completed",
                    "retired": True,
                }
                entries += [entry] if not (stuck and rank == 5) else []
    return json.dumps({"version": "2.10", "pg_config": config, "pg_status": {}, "entries": entries})


def main():
    for name, lines in (("nccl_tests", nccl_tests), ("nccl_debug", nccl_debug), ("inspector", inspector)):
        (SAMPLES / f"nccl/synthetic_{name}.log").write_text("\n".join(["# Synthetic sample.", *lines(), ""]))
    hang = SAMPLES / "flight_recorder/synthetic_hang"
    hang.mkdir(parents=True, exist_ok=True)
    for rank in RANKS:
        (hang / f"nccl_trace_rank_{rank}.json").write_text(hung_dump(rank) + "\n")
    api.export(SAMPLES / "nccl/synthetic_nccl_debug.log", to="chakra", output=SAMPLES / "chakra/synthetic_8rank")


if __name__ == "__main__":
    main()
