from collections import Counter
from collections.abc import Callable, Iterator

from commtrace.analysis.fleet.results import Fleet, JobRow
from commtrace.report.document import (
    LOWER_BOUND,
    UPPER_BOUND,
    Card,
    Cell,
    Document,
    Figure,
    Notes,
    Row,
    Table,
    Tone,
    number,
    section,
    whole,
)
from commtrace.runtime.units import format_number, format_percent, format_seconds, format_usd
from commtrace.runtime.words import counted, joined, listed

_ROWS_SHOWN, _REMEDIES_SHOWN = 20, 3
_TONES: dict[str, Tone] = {"fault": "bad", "no fault": "good", "cannot judge": "plain"}
_BOUNDS = {"lower": LOWER_BOUND, "upper": UPPER_BOUND, None: None}
_NOTE = "Comm is exposed transfer and waiting. Shares on different bases are not alike; a dash is unknown, not zero."


def lay_out(fleet: Fleet) -> Document:
    jobs, judgements = fleet.jobs, Counter(job.judgement for job in fleet.jobs)
    hours = [job.lost_gpu_hours for job in jobs if job.lost_gpu_hours is not None]
    usd = [job.lost_usd for job in jobs if job.lost_usd is not None]
    hosts: list[Row] = [[row.host, whole(row.slow_in), whole(row.jobs), f"{row.chance:.1g}"] for row in fleet.hosts]
    columns = ["<job", "GPUs", "step?", "comm", "<basis", "GPU hours", "lost", "<finding"]
    counts = joined(f"{name}: {count:,}" for name, count in judgements.most_common())
    figures = [Figure("jobs", f"{len(jobs):,}", counts)]
    if hours:
        figures.append(Figure("GPU hours lost", format_number(sum(hours)), f"in {counted(len(hours), 'job')}"))
    if usd:
        figures.append(Figure("money lost", format_usd(sum(usd)), f"in {counted(len(usd), 'job')} with a price"))
    return Document(
        command="fleet",
        title=f"A fleet of {counted(len(jobs), 'job')}",
        answer=list(_verdict(fleet)),
        figures=figures,
        sections=[
            section("Hosts that recur", Table(["<host", "slow in", "of jobs", "by chance"], hosts)),
            section("Fix first", *map(_card, [job for job in jobs if job.remedy][:_REMEDIES_SHOWN])),
            section(
                "Jobs",
                Table(columns, [_cells(job) for job in jobs], note=_NOTE, short=_ROWS_SHOWN, filtered=True),
                Table(
                    ["<job", "<finding or reason", "<remedy"],
                    [[_name(job), job.message, job.remedy or ""] for job in jobs if job.judgement != "no fault"],
                    "Findings, and why a job cannot be judged",
                    short=False,
                    filtered=True,
                ),
                Notes(fleet.passed_over, f"Passed over ({len(fleet.passed_over):,})", folded=True, short=False),
            ),
        ],
    )


def _name(job: JobRow) -> str:
    return job.name + (f" (run {job.run})" if job.run else "")


def _verdict(fleet: Fleet) -> Iterator[str]:
    first = fleet.jobs[0]
    if first.lost_gpu_hours:
        bound = {"lower": "at least ", "upper": "at most ", None: ""}[first.bound]
        yield (
            f"{_name(first)} loses the most to communication: {bound}{format_percent(first.comm_share)} of its "
            f"latest step, and {format_number(first.lost_gpu_hours)} GPU hours in all that was logged."
        )
    else:
        yield "No job shows how many GPU hours it loses to communication."
    if fleet.hosts:
        yield f"Check {listed([f'{row.host} (slow in {row.slow_in} of {row.jobs} jobs)' for row in fleet.hosts])}."
    elif any(job.hosts for job in fleet.jobs):
        yield "No host is slow more often than chance explains."
    else:
        yield "No job times several ranks on named hosts, so hosts cannot be compared."
    if fleet.passed_over:
        yield f"Passed over {counted(len(fleet.passed_over), 'file')}; --all says why."


def _card(job: JobRow) -> Card:
    return Card(job.message, _name(job), "bad", remedy=job.remedy or "")


def _cells(job: JobRow) -> Row:
    def bounded(value: float | None, spell: Callable[[float | None], str]) -> Cell:
        return number(value, spell, _BOUNDS[job.bound])

    return [
        *(_name(job), whole(job.gpus), number(job.step_s, format_seconds)),
        *(bounded(job.comm_share, format_percent), job.basis or "-"),
        *(bounded(job.lost_gpu_hours, format_number), bounded(job.lost_usd, format_usd)),
        Cell((job.finding or job.judgement).replace("_", " "), tone=_TONES[job.judgement]),
    ]
