"""Is the fast network used at all?"""

from collections.abc import Iterator

import polars as pl

from commtrace.analysis.findings.evidence import Evidence
from commtrace.analysis.results import Finding
from commtrace.runtime.words import listed, ranks_text


def find(evidence: Evidence) -> Iterator[Finding]:
    ranks = evidence.run.trace.ranks.drop_nulls("transport")
    on_sockets = pl.col("transport") == "Socket"
    if (slow := ranks.filter(on_sockets)).height:
        others = ranks.filter(~on_sockets)["transport"].unique().sort().to_list()
        yield Finding(
            kind="socket_fallback",
            message=f"NCCL sends between nodes over TCP sockets {_where(slow, ranks)}, not over RDMA.",
            evidence=[
                f"NET/Socket: {ranks_text(slow['rank'])}." + (f" The others use {listed(others)}." if others else "")
            ],
            remedy="If the nodes have InfiniBand, RoCE or EFA, check that the container sees them (ibv_devinfo) and "
            "has the network plug-in, that NCCL_IB_DISABLE is unset, and that NCCL_IB_HCA names the right adapters.",
        )
    if (staged := ranks.filter(~on_sockets, ~pl.col("gpu_direct"))).height:
        where = _where(staged, ranks.drop_nulls("gpu_direct"))
        yield Finding(
            kind="no_gpu_direct",
            message=f"GPUDirect RDMA is off {where}, so traffic between nodes is copied through host memory.",
            evidence=[f"Connections without /GDRDMA: {ranks_text(staged['rank'])}."],
            remedy="Load nvidia-peermem or enable DMA-BUF, and check NCCL_NET_GDR_LEVEL against `nvidia-smi topo -m`.",
        )


def _where(affected: pl.DataFrame, known: pl.DataFrame) -> str:
    hosts = affected["host"].drop_nulls().unique().sort().to_list()
    if not hosts:
        return f"on {ranks_text(affected['rank'])}"
    if len(hosts) == known["host"].n_unique() > 1:
        return f"on every host that logs it ({len(hosts):,})"
    return f"on {listed(hosts)}"
