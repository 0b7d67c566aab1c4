"""Layouts that waste time: tensor parallelism across nodes, and large pipeline bubbles."""

from collections.abc import Iterator

import polars as pl

from commtrace.analysis.findings.evidence import Evidence
from commtrace.analysis.results import Finding
from commtrace.analysis.run import Run
from commtrace.runtime.units import format_percent
from commtrace.runtime.words import ranks_text
from commtrace.trace.operations import Role

_LARGE_BUBBLE = 0.15


def find(evidence: Evidence) -> Iterator[Finding]:
    if why := _tp_across_nodes(evidence.run):
        yield Finding(
            kind="tp_across_nodes",
            message="Tensor parallelism spans nodes, so every layer waits for the network.",
            lost_s=evidence.exposed_s(Role.TP),
            evidence=[why],
            remedy="Keep tp within a node, and divide further by stages or ZeRO; "
            "`commtrace plan` finds layouts that fit.",
        )
    yield from _large_bubble(evidence)


def _tp_across_nodes(run: Run) -> str | None:
    facts, domain = run.facts, run.cluster.domain_gpus
    # An NVL72 rack is many hosts, but one NVLink domain.
    if domain == run.cluster.gpus_per_node and run.trace.ranks["host"].count():
        members = run.trace.groups.filter(name=Role.TP.value).select("group", rank="ranks").explode("rank")
        hosts = members.join(run.trace.ranks.drop_nulls("host"), on="rank").group_by("group")
        spread = hosts.agg("rank", pl.col("host").n_unique()).filter(pl.col("host") > 1).sort("group")
        if spread.height:
            return f"The tp group of {ranks_text(spread['rank'][0])} is on {spread['host'][0]} hosts."
    tp, whole_nodes = facts.tp or 1, facts.gpus_per_node == domain and (facts.gpus or 0) > domain
    if tp > domain or (whole_nodes and domain % tp):
        return f"tp={tp}, and NVLink joins {domain} GPUs{'' if facts.gpus_per_node else ' by default'}."
    return None


def _large_bubble(evidence: Evidence) -> Iterator[Finding]:
    facts, breakdown, layout = evidence.run.facts, evidence.accounts.breakdown, evidence.run.layout
    lines, share = [], None
    if layout and layout.pp > 1 and facts.global_batch and facts.micro_batch:
        count = max(1, facts.global_batch // (facts.micro_batch * layout.dp))
        # Narayanan et al., arXiv 2104.04473, section 2.2.
        share = (layout.pp - 1) / (count * (facts.vpp or 1) + layout.pp - 1)
        chunks = f" of {facts.vpp} chunks" if (facts.vpp or 1) > 1 else ""
        lines.append(f"{layout.pp} stages{chunks} and {count} micro-batches give {format_percent(share)} in theory.")
    if breakdown and breakdown.parts.bubble_s is not None:
        share = breakdown.parts.bubble_s / breakdown.step_s
        lines.insert(0, f"Waiting for other stages is {format_percent(share)} of the step ({breakdown.basis}).")
    if share and share >= _LARGE_BUBBLE:
        yield Finding(
            kind="large_bubble",
            message=f"Pipeline stages stand idle for {format_percent(share)} of the step.",
            lost_s=evidence.step_s and share * evidence.step_s,
            evidence=lines,
            remedy="Run more micro-batches a step (a smaller micro-batch or a larger global batch), use fewer stages, "
            f"or interleave them{evidence.how('vpp')}.",
        )
