from collections.abc import Iterator, Sequence

from commtrace.replay.contention.outcome import Contention, JobOutcome, Outcome
from commtrace.report import charts
from commtrace.report.document import (
    PREDICTED,
    Cell,
    Chart,
    Document,
    Figure,
    Notes,
    Row,
    Section,
    Table,
    factor,
    number,
    section,
    whole,
)
from commtrace.report.sections.assumptions import facts_fields
from commtrace.runtime.units import (
    format_bandwidth,
    format_bytes,
    format_duration,
    format_number,
    format_percent,
    format_seconds,
    format_usd,
)
from commtrace.runtime.words import counted, joined, listed, runs_of

_MOST_JOBS_DRAWN, _MOST_LINKS, _MOST_CELLS_LABELLED = 64, 8, 16
_STALLED = 5  # Times its step alone.
_SHORT_LINKS = 5
_WORTHWHILE = 0.01  # A smaller gain in mean slowdown is not worth naming a winner for.


def lay_out(contention: Contention) -> Document:
    outcomes, cluster = contention.outcomes, contention.cluster
    first = outcomes[0]
    best = min(outcomes, key=lambda outcome: outcome.mean_slowdown)
    best = best if best.mean_slowdown < (1 - _WORTHWHILE) * first.mean_slowdown else first
    shown = [first] if best is first else [best, first]
    nodes = f"{counted(cluster['nodes'], 'node')} of {cluster['gpus_per_node']} {cluster['gpu'] or 'GPUs'}"
    racks = f"racks of {cluster['nodes_per_rack']}, oversubscribed {cluster['oversubscription']:g}:1"
    known = {name: value for name, value in cluster.items() if value is not None}
    return Document(
        command="contend",
        title=f"{counted(len(first.jobs), 'job')} on a shared network",
        subtitle=f"{nodes} · {cluster['fabric']}, {format_number(cluster['node_gbps'])} Gb/s a node · {racks}",
        answer=list(_verdict(outcomes, best)),
        figures=_figures(best),
        sections=[
            _schedulers(outcomes),
            section(
                "Jobs",
                *(_jobs(one, short=one is best) for one in shown),
                *(_schedule(one, shown) for one in shown),
                *(_pace(one, shown) for one in shown),
                tag=PREDICTED,
            ),
            section("Links", _links(best), _links_table(best), tag=PREDICTED),
            section(
                "Assumptions",
                Notes(contention.assumptions, "What the replay assumes"),
                facts_fields("The cluster", known, {}),
            ),
        ],
        warnings=contention.warnings,
    )


def _name(outcome: Outcome) -> str:
    return outcome.scheduler + (" (lossy)" if outcome.lossy else "")


def _verdict(outcomes: Sequence[Outcome], best: Outcome) -> Iterator[str]:
    """The best scheduler first, with what it costs."""
    first, worst = outcomes[0], max(best.jobs, key=lambda job: job.slowdown)
    if best is not first:
        against = f"{first.mean_slowdown:.2f}x under {_name(first)}"
        yield f"{_name(best)} is best: steps average {best.mean_slowdown:.2f}x their time alone, against {against}."
        later = best.makespan_s > (1 + _WORTHWHILE) * first.makespan_s
        done = f", and all jobs are done in {format_duration(best.makespan_s)}, not {format_duration(first.makespan_s)}"
        yield f"Under it {worst.name} suffers most, at {worst.slowdown:.2f}x{done if later else ''}."
        step_s, longest = max(
            ((max(job.stretch_steps_s, default=0), job) for job in best.jobs), key=lambda pair: pair[0]
        )
        if step_s > _STALLED * longest.alone_step_s:
            yield f"It stalls {longest.name} for up to {format_seconds(step_s)} a step."
    elif first.worst_slowdown < 1 + _WORTHWHILE:
        yield f"Under the {_name(first)} scheduler, no job runs slower than it would alone."
    else:
        yield (
            f"Under the {_name(first)} scheduler, steps average {first.mean_slowdown:.2f}x their time alone, and "
            f"{worst.name} suffers most, at {worst.slowdown:.2f}x."
        )
    if best is first and len(outcomes) > 1:
        yield f"No other scheduler lowers the mean slowdown by {_WORTHWHILE:.0%}."
    for link in best.links[:1]:
        yield f"The busiest link is {link.name}, at {format_percent(link.utilisation)} of its capacity."


def _figures(outcome: Outcome) -> list[Figure]:
    settings = outcome.settings
    chunks = f"chunks of {format_bytes(settings['chunk_bytes'])}" if settings["chunk_bytes"] else "whole collectives"
    how = (f"{settings['ordering']} order", chunks, f"{settings['admission']} admission")
    extras = (settings["weighting"] and f"weighting {settings['weighting']}", settings["compression"] and "compression")
    figures = [
        ("mean slowdown", f"{outcome.mean_slowdown:.2f}x", "against running alone"),
        ("worst slowdown", f"{outcome.worst_slowdown:.2f}x", max(outcome.jobs, key=lambda job: job.slowdown).name),
        ("GPU utilisation", f"{outcome.gpu_utilisation:.1%}", "time in compute over time held"),
        ("all done in", format_duration(outcome.makespan_s), "from the first arrival"),
        *([("cost", format_usd(outcome.usd), "of all jobs")] if outcome.usd else []),
    ]
    return [
        Figure("scheduler", _name(outcome), joined((*how, *extras))),
        *(Figure(*each, PREDICTED) for each in figures),
    ]


def _schedulers(outcomes: Sequence[Outcome]) -> Section:
    rows: list[Row] = [
        [
            _name(one),
            Cell(f"{one.gpu_utilisation:.1%}", one.gpu_utilisation),
            factor(one.mean_slowdown),
            factor(one.worst_slowdown),
            number(one.makespan_s, format_duration),
            number(one.usd, format_usd),
            number(one.plain_bytes, format_bytes),
            number(one.compressed_bytes or None, format_bytes),
            one.summary,
        ]
        for one in outcomes
    ]
    columns = [
        "GPU utilisation",
        "mean slowdown",
        "worst slowdown",
        "all done in",
        "cost",
        "plain?",
        "compressed",
    ]
    note = "What lossy compression does to training is not modelled." if any(one.lossy for one in outcomes) else ""
    table = Table(
        ["<scheduler", *columns, "<what it does?"], rows, note=note, short=len(outcomes) > 1 or outcomes[0].lossy
    )
    return section("Schedulers", _slowdowns(outcomes) if len(outcomes) > 1 else None, table, tag=PREDICTED)


def _slowdowns(outcomes: Sequence[Outcome]) -> Chart:
    values = [[job.slowdown for job in one.jobs] for one in outcomes]
    hover = [[f"{job.name} under {_name(one)}: {job.slowdown:.2f}x" for job in one.jobs] for one in outcomes]
    low, high = min(1.0, *map(min, values)), max(1.05, *map(max, values))
    cells = charts.heatmap(values, hover, "slowdown (x)", charts.SEQUENTIAL, low, high)
    layout = {
        "xaxis": charts.columns_axis("job", [job.name for job in outcomes[0].jobs]),
        "yaxis": charts.rows_axis(list(map(_name, outcomes))),
        "height": charts.rows_height(len(outcomes)) - 30,
    }
    labels = {"texttemplate": "%{z:.2f}x"} if len(values[0]) <= _MOST_CELLS_LABELLED else {}
    return Chart("Slowdown of each job against running alone", [cells | labels], layout)


def _jobs(outcome: Outcome, short: bool) -> Table:
    rows: list[Row] = [
        [
            job.name,
            whole(job.gpus),
            runs_of(job.nodes),
            number(job.steps, format_number),
            number(job.wait_s, format_duration),
            *(number(time_s, format_seconds) for time_s in (job.alone_step_s, job.step_s, job.exposed_comm_s)),
            factor(job.slowdown),
            number(job.completion_s, format_duration),
            number(job.usd, format_usd),
        ]
        for job in outcome.jobs
    ]
    columns = ["steps", "wait", "alone", "step", "exposed?", "slowdown", "completion", "cost"]
    return Table(["<job", "GPUs", "<nodes?", *columns], rows, f"Jobs under {_name(outcome)}", short=short)


def _clock(outcomes: Sequence[Outcome]) -> tuple[float, charts.Spec]:
    """One time axis for charts that stand side by side."""
    end_s = max(job.end_s for one in outcomes for job in one.jobs)
    unit_s, unit = charts.time_unit(end_s)
    return unit_s, charts.axis(f"time ({unit})", range=[0, 1.02 * end_s / unit_s])


def _schedule(outcome: Outcome, shown: Sequence[Outcome]) -> Chart:
    jobs, (unit_s, clock) = outcome.jobs[:_MOST_JOBS_DRAWN], _clock(shown)
    alone_s = [min(job.completion_s, job.alone_step_s * job.steps) for job in jobs]
    spans = [
        ("waiting for GPUs", "grey", [(job.arrival_s, job.wait_s) for job in jobs]),
        ("as long as alone", "blue", [(job.start_s, own_s) for job, own_s in zip(jobs, alone_s, strict=True)]),
        (
            "added by sharing",
            "orange",
            [(job.start_s + s, job.completion_s - s) for job, s in zip(jobs, alone_s, strict=True)],
        ),
    ]
    traces = [
        charts.bars(
            name,
            [length_s / unit_s for _, length_s in own],
            shade,
            [f"{name}: {format_duration(length_s)}" for _, length_s in own],
            base=[start_s / unit_s for start_s, _ in own],
        )
        for name, shade, own in spans
        if any(length_s for _, length_s in own)
    ]
    rows = charts.rows_axis([job.name for job in jobs])
    layout = {
        "barmode": "overlay",
        "xaxis": clock,
        "yaxis": rows,
        "height": charts.rows_height(len(jobs)),
        "showlegend": True,
    }
    return Chart(f"When each job runs, under {_name(outcome)}", traces, layout, half=True)


def _pace(outcome: Outcome, shown: Sequence[Outcome]) -> Chart:
    def slowdowns(job: JobOutcome) -> list[float]:
        return [step_s / (job.alone_step_s or 1) for step_s in job.stretch_steps_s]

    unit_s, clock = _clock(shown)
    jobs = sorted(outcome.jobs, key=lambda job: -job.slowdown)[: len(charts.COLOURS)]
    traces = []
    for index, job in enumerate(job for job in outcome.jobs if job in jobs):
        factors = slowdowns(job)[:1] + slowdowns(job)
        times = [time_s / unit_s for time_s in (job.start_s, *job.stretch_ends_s)]
        style = {"color": charts.colour(index), "dash": charts.DASHES[index % 3], "shape": "vh", "width": 2}
        hover = [f"{job.name}: {value:.2f}x" for value in factors]
        traces.append(charts.points(job.name, times, factors, hover, "lines", line=style))
    top = max(value for one in shown for job in one.jobs for value in (1.0, *slowdowns(job)))
    layout = {
        "xaxis": clock,
        "yaxis": charts.log_axis("step over that alone (x)", (1, top))
        | {"autorangeoptions": {"include": [0.8, 1.25 * top]}},
        "showlegend": True,
    }
    note = f"The {len(jobs)} jobs that are slowed most." if len(jobs) < len(outcome.jobs) else ""
    return Chart(f"Slowdown over time, under {_name(outcome)}", traces, layout, note, half=True)


def _links(outcome: Outcome) -> Chart:
    links = outcome.links[:_MOST_LINKS]
    traces = [
        charts.bars(
            job.name,
            [100 * share for share in shares],
            charts.colour(index),
            [f"{job.name}: {format_percent(share)}" for share in shares],
        )
        for index, job in enumerate(outcome.jobs)
        if any(shares := [link.utilisation_by_job.get(job.name, 0.0) for link in links])
    ]
    layout = {
        "barmode": "stack",
        "xaxis": charts.axis("utilisation (% of capacity, over the whole replay)", range=[0, 100]),
        "yaxis": charts.rows_axis([joined((link.name, format_bandwidth(link.bytes_per_s))) for link in links]),
        "height": charts.rows_height(len(links)),
        "showlegend": len(traces) <= len(charts.COLOURS),
    }
    return Chart(f"The busiest links under {_name(outcome)}, by job", traces, layout)


def _links_table(outcome: Outcome) -> Table:
    rows: list[Row] = []
    for link in outcome.links[:_MOST_LINKS]:
        users = sorted(link.utilisation_by_job.items(), key=lambda pair: -pair[1])
        named = listed([f"{name} {format_percent(share)}" for name, share in users])
        rows.append(
            [link.name, number(link.bytes_per_s, format_bandwidth), number(link.utilisation, format_percent), named]
        )
    return Table(["<link", "capacity", "busy", "<used by"], rows[:_SHORT_LINKS], "Busiest links", folded=True)
