import itertools
from collections.abc import Mapping, Sequence
from typing import Any

from commtrace.cli.terminal import print_fields, print_heading, print_list, print_table
from commtrace.replay.contention.outcome import Contention, Outcome
from commtrace.runtime.units import (
    format_bandwidth,
    format_bytes,
    format_duration,
    format_number,
    format_percent,
    format_seconds,
    format_usd,
)

_LINKS_SHOWN = 5
_JOBS_ACROSS = 6


def show_contention(contention: Contention) -> None:
    first, cluster = contention.outcomes[0], contention.cluster
    nodes = f"{cluster['nodes']} nodes of {cluster['gpus_per_node']} {cluster['gpu'] or 'GPUs'}"
    network = (
        f"{cluster['fabric']}, {cluster['node_gbps']:g} Gb/s a node; racks of {cluster['nodes_per_rack']}, "
        f"oversubscribed {cluster['oversubscription']:g}:1"
    )
    fields = [("cluster", nodes), ("network", network)]
    if len(contention.outcomes) == 1:
        print_fields([*fields, *_totals(first)])
        print_heading("Jobs")
    else:
        print_fields(fields)
        _show_comparison(contention.outcomes)
        print_heading(f"Jobs under {first.scheduler}")
    _show_jobs(first)
    _show_links(first)
    print_list("Assumptions", contention.assumptions)


def _settings(settings: Mapping[str, Any]) -> str:
    chunks = f"chunks of {format_bytes(settings['chunk_bytes'])}" if settings["chunk_bytes"] else "whole collectives"
    parts = [f"{settings['ordering']} order", chunks, f"{settings['admission']} admission"]
    parts += [f"weighting {settings['weighting']}"] * bool(settings["weighting"])
    return ", ".join(parts + ["compression"] * settings["compression"])


def _factor(slowdown: float) -> str:
    return f"{slowdown:.2f}x"


def _traffic(outcome: Outcome) -> str:
    plain = f"{format_bytes(outcome.plain_bytes)} plain"
    return f"{plain}, {format_bytes(outcome.compressed_bytes)} compressed (lossy)" if outcome.lossy else plain


def _totals(outcome: Outcome) -> list[tuple[str, str]]:
    return [
        ("scheduler", f"{outcome.scheduler}: {_settings(outcome.settings)}"),
        ("all done in", format_duration(outcome.makespan_s)),
        ("GPU utilisation", format_percent(outcome.gpu_utilisation)),
        ("slowdown", f"mean {_factor(outcome.mean_slowdown)}, worst {_factor(outcome.worst_slowdown)}"),
        ("cost", format_usd(outcome.usd)),
        ("traffic", _traffic(outcome)),
    ]


def _show_comparison(outcomes: Sequence[Outcome]) -> None:
    print_heading("Schedulers")
    print_table(
        ["<scheduler", "GPU utilisation", "mean slowdown", "worst slowdown", "all done in", "cost"],
        (
            [
                each.scheduler + " (lossy)" * each.lossy,
                f"{each.gpu_utilisation:.1%}",
                _factor(each.mean_slowdown),
                _factor(each.worst_slowdown),
                format_duration(each.makespan_s),
                format_usd(each.usd),
            ]
            for each in outcomes
        ),
    )
    if len(outcomes[0].jobs) <= _JOBS_ACROSS:
        print_heading("Slowdown of each job against running alone")
        print_table(
            ["<scheduler", *(job.name for job in outcomes[0].jobs)],
            ([each.scheduler, *(_factor(job.slowdown) for job in each.jobs)] for each in outcomes),
        )
    print_list("Traffic", [f"{each.scheduler}: {_traffic(each)}" for each in outcomes if each.lossy])


def _runs(numbers: Sequence[int]) -> str:
    """`0-3,8`, cut short if long."""
    groups = ([n for _, n in run] for _, run in itertools.groupby(enumerate(numbers), lambda pair: pair[1] - pair[0]))
    parts = [f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in groups]
    return ",".join(parts if len(parts) <= 4 else [*parts[:3], "..."])


def _show_jobs(outcome: Outcome) -> None:
    print_table(
        ["<job", "GPUs", "<nodes", "steps", "wait", "alone", "step", "exposed", "slowdown", "completion", "cost"],
        (
            [
                job.name,
                str(job.gpus),
                _runs(job.nodes),
                format_number(round(job.steps) or job.steps),
                format_duration(job.wait_s),
                *map(format_seconds, (job.alone_step_s, job.step_s, job.exposed_comm_s)),
                _factor(job.slowdown),
                format_duration(job.completion_s),
                format_usd(job.usd),
            ]
            for job in outcome.jobs
        ),
    )


def _show_links(outcome: Outcome) -> None:
    rows = []
    for link in outcome.links[:_LINKS_SHOWN]:
        users = sorted(link.utilisation_by_job.items(), key=lambda pair: -pair[1])
        named = [f"{name} {format_percent(share)}" for name, share in users[:3]] + ["..."] * (len(users) > 3)
        rows.append([link.name, format_bandwidth(link.bytes_per_s), format_percent(link.utilisation), ", ".join(named)])
    if rows:
        print_heading("Busiest links")
        print_table(["<link", "capacity", "busy", "<used by"], rows)
