"""Which questions an input cannot answer, why, and what to turn on."""

from collections.abc import Iterable, Iterator

from commtrace.analysis.findings import Evidence
from commtrace.analysis.results import Health, Unanswered
from commtrace.analysis.stragglers.blame import outside_the_sample

_PROFILE = "Record a few steps with the PyTorch profiler"


def not_measurable(evidence: Evidence) -> list[Unanswered]:
    """A benchmark has no steps or stragglers to ask about, and a hang makes the rest moot."""
    if evidence.hang:
        return []
    if evidence.run.is_benchmark:
        return list(_bandwidth(evidence))
    return [gap for question in (_step, _overlap, _bandwidth, _stragglers, _transport) for gap in question(evidence)]


def further_hints(hints: Iterable[str], gaps: list[Unanswered]) -> list[str]:
    """The parsers' hints, without a second call for a profiler trace."""
    asked = any(_PROFILE in gap.remedy for gap in gaps)
    return [hint for hint in hints if not (asked and "profiler trace" in hint)]


def _step(evidence: Evidence) -> Iterator[Unanswered]:
    accounts, topic = evidence.accounts, "where the step goes"
    flags = " ".join(f"--assume {name}=..." for name in accounts.lacking)
    if accounts.refusal:
        yield Unanswered(topic, f"It cannot be modelled: {accounts.refusal}.", f"{_PROFILE}.")
    elif accounts.breakdown is None and evidence.run.stats.median_s is None and evidence.transfers.height:
        yield Unanswered(topic, "The input has no step times.", "Add --assume step_s=SECONDS --assume steps=N.")
    elif accounts.lacking:
        remedy = f"Add {flags} to have it modelled." if len(accounts.lacking) <= 2 else f"{_PROFILE}."
        topic = "communication by group" if accounts.breakdown else topic
        yield Unanswered(topic, "The input does not time all of its compute and traffic.", remedy)


def _overlap(evidence: Evidence) -> Iterator[Unanswered]:
    run = evidence.run
    if evidence.accounts.overlap is not None or (run.has_timeline and run.comm.is_empty()):
        return
    if run.facts.comms_logger:
        reason = "DeepSpeed's logger blocks on every call, so the logged run has none of its usual overlap."
        yield Unanswered("overlap", reason, f"{_PROFILE}, without the comms_logger section.")
    else:
        yield Unanswered("overlap", "The input does not show when compute and communication ran.", f"{_PROFILE}.")


def _bandwidth(evidence: Evidence) -> Iterator[Unanswered]:
    run, rows = evidence.run, [each.row for each in evidence.bandwidth]
    if rows and all(row.verdict == Health.UNKNOWN for row in rows):
        facts = "node_gbps=N --assume gpus_per_node=N" if run.cluster.backend == "gloo" else "gpu=NAME"
        remedy = f"Add --assume {facts}, or a --cluster file from `commtrace calibrate`."
        yield Unanswered("whether the bandwidth is good", "The input does not say what the links are.", remedy)
    elif rows or run.facts.gpus == 1:
        return
    elif run.comm["duration_ns"].count():
        remedy = "Add --assume gpus=N." if run.facts.gpus is None else f"{_PROFILE} and record_shapes=True."
        yield Unanswered("bandwidth", "No timed call has both a size and a group size.", remedy)
    else:
        yield Unanswered("bandwidth", "No collective is timed.", f"{_PROFILE}, or run nccl-tests on the same nodes.")


def _stragglers(evidence: Evidence) -> Iterator[Unanswered]:
    run = evidence.run
    if evidence.straggling is None and run.facts.gpus != 1:
        alone = run.comm["duration_ns"].count() and run.ranks.height == 1 and evidence.accounts.comm is not None
        reason = outside_the_sample(run) if alone else "No call was timed on two ranks."
        yield Unanswered("stragglers", reason, f"{_PROFILE} on every rank.")


def _transport(evidence: Evidence) -> Iterator[Unanswered]:
    run = evidence.run
    spans_nodes = (run.facts.gpus or 0) > run.cluster.domain_gpus
    if spans_nodes and run.cluster.backend != "gloo" and run.trace.ranks["transport"].count() == 0:
        remedy = "Add the job's NCCL_DEBUG=INFO output, which costs nothing after start-up."
        yield Unanswered("transport between nodes", "The input has no NCCL start-up lines.", remedy)
