"""Links that deliver less than they should. A time that may hide waiting is never evidence."""

from collections.abc import Iterator

import polars as pl

from commtrace.analysis.bandwidth import Judged
from commtrace.analysis.findings.evidence import Evidence
from commtrace.analysis.results import Finding, Health
from commtrace.analysis.wording import call_text
from commtrace.hardware.cluster import Link
from commtrace.runtime.units import format_bandwidth, format_percent
from commtrace.runtime.words import ranks_text

_MOST_DESCRIBED = 3
# One odd size in a sweep is NCCL's choice of algorithm, not the link.
_LEAST_EXCESS = 0.25
_SLOWER_THAN_PEERS = 1.5
_LEAST_CALLS = 3
_LARGE_BYTES = 2**20
_REMEDIES = {
    Link.NETWORK.value: "Run nccl-tests on pairs of these nodes; check each port's rate and errors (ibstat, ethtool).",
    Link.SCALE_UP.value: "Check `nvidia-smi nvlink -s` and `nvidia-smi topo -m`, and that NCCL_P2P_DISABLE is unset.",
}


def find(evidence: Evidence) -> Iterator[Finding]:
    for link in _REMEDIES:
        yield from _below_expected(evidence, link)
    yield from _below_peers(evidence)


def _below_expected(evidence: Evidence, link: str) -> Iterator[Finding]:
    on_link = [each for each in evidence.bandwidth if each.row.link == link and not each.row.lower_bound]
    slow = sorted((each for each in on_link if each.row.verdict == Health.DEGRADED), key=_excess_s, reverse=True)
    excess_s = sum(map(_excess_s, slow))
    lost_s = evidence.per_step_s(excess_s)
    if not slow or evidence.negligible(lost_s) or excess_s < _LEAST_EXCESS * sum(each.total_s for each in on_link):
        return
    worst = slow[0].row
    share = format_percent((slow[0].expected_s or 0) / worst.median_s)
    where = "between nodes" if link == Link.NETWORK else "inside a node"
    caveat = ", though only against a default cluster" if worst.reference == "default" else ""
    check = "Give the real network with --assume node_gbps=N or --cluster. If the gap remains: " if caveat else ""
    yield Finding(
        kind="degraded_link",
        message=f"Transfers {where} reach {share} of the expected bandwidth{caveat}.",
        lost_s=lost_s,
        evidence=[
            f"{row.group} {call_text(row.op, row.size_bytes)}: busbw {format_bandwidth(row.busbw_bytes_per_s)}, "
            f"expected {format_bandwidth(row.expected_busbw_bytes_per_s)}; the time holds no waiting."
            for row, *_ in slow[:_MOST_DESCRIBED]
        ],
        remedy=check + _REMEDIES[link],
    )


def _excess_s(judged: Judged) -> float:
    return judged.total_s * (1 - (judged.expected_s or 0) / judged.row.median_s)


def _below_peers(evidence: Evidence) -> Iterator[Finding]:
    """Groups of one role do the same work, so they check each other on any cluster."""
    run, alike = evidence.run, ["group_name", "group_size", "op", "size_bytes", "nodes"]
    calls = evidence.transfers.filter(~pl.col("lower_bound"), ~pl.col("paired"), pl.col("size_bytes") >= _LARGE_BYTES)
    nodes = pl.col("ranks").list.eval(pl.element() // run.cluster.domain_gpus).list.n_unique()
    groups = run.trace.groups.drop_nulls("ranks").select("group", "ranks", nodes=nodes)
    time_s, usual_s, count = pl.col("time_s"), pl.col("usual_s"), pl.col("calls")
    slow = (
        calls.join(groups.drop("ranks"), on="group")
        .group_by("group", *alike)
        .agg(time_s.median(), count.sum() / pl.col("rank").n_unique())
        .with_columns(usual_s=time_s.quantile(0.5, "lower").over(alike))
        .filter(time_s > _SLOWER_THAN_PEERS * usual_s, count >= _LEAST_CALLS)
        .group_by("group", "group_name", "nodes")
        .agg(excess_s=((time_s - usual_s) * count).sum(), ratio=(time_s * count).sum() / (usual_s * count).sum())
        .join(groups.drop("nodes"), on="group")
        .sort(-pl.col("excess_s"), "group")
        .head(_MOST_DESCRIBED)
        .to_dicts()
    )
    if not slow or evidence.negligible(lost_s := evidence.per_step_s(slow[0]["excess_s"])):
        return
    yield Finding(
        kind="degraded_link",
        message=f"The {slow[0]['group_name']} group of {ranks_text(slow[0]['ranks'])} transfers slower than its peers.",
        lost_s=lost_s,
        evidence=[
            f"Among {ranks_text(group['ranks'])} the same calls take {group['ratio']:.1f} times as long, waiting aside."
            for group in slow
        ],
        remedy=_REMEDIES[Link.NETWORK if slow[0]["nodes"] > 1 else Link.SCALE_UP],
    )
