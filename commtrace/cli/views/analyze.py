from collections.abc import Sequence

from commtrace.analysis.results import BandwidthRow, Basis, Breakdown, Diagnosis, RankFigures
from commtrace.analysis.wording import PART_NAMES, time_and_share
from commtrace.cli.terminal import print_fields, print_heading, print_list, print_table, print_text
from commtrace.runtime.units import (
    UNKNOWN,
    format_bandwidth,
    format_bytes,
    format_number,
    format_percent,
    format_seconds,
)

_CALLS_SHOWN, _RANKS_SHOWN, _SIZES_SHOWN, _TIMERS_SHOWN = 5, 8, 10, 6
_BASES = {
    Basis.MEASURED: "measured",
    Basis.LOGGED: "from the logged calls",
    Basis.TIMERS: "from the framework's timers",
    Basis.MODELLED: "modelled, not measured",
}


def show_diagnosis(diagnosis: Diagnosis, all_rows: bool) -> None:
    for sentence in diagnosis.verdict:
        print_text(sentence)
    _show_findings(diagnosis)
    if diagnosis.breakdown:
        _show_breakdown(diagnosis, diagnosis.breakdown, all_rows)
    if diagnosis.timers and (all_rows or not diagnosis.breakdown or diagnosis.breakdown.basis != Basis.LOGGED):
        print_heading("The framework's timers")
        timers = diagnosis.timers if all_rows else diagnosis.timers[:_TIMERS_SHOWN]
        rows = [[t.name, t.kind.replace("_", " "), format_seconds(t.min_s), format_seconds(t.max_s)] for t in timers]
        _table(["<timer", "<covers", "quickest rank", "slowest rank"], rows)
    _show_ranks(diagnosis, all_rows)
    _show_bandwidth(diagnosis, all_rows)
    gaps = [f"{gap.topic.capitalize()}. {gap.reason} {gap.remedy}" for gap in diagnosis.not_measurable]
    print_list("Not measurable from this log", gaps)
    print_list("To learn more", diagnosis.hints)


def _table(columns: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """Without the columns in which nothing is known."""
    kept = [n for n in range(len(columns)) if any(row[n] != UNKNOWN for row in rows)]
    print_table([columns[n] for n in kept], ([row[n] for n in kept] for row in rows))


def _cut(shown: int, count: int, which: str) -> str:
    return f" ({which} {shown} of {count:,}; --all lists every one)" * (shown < count)


def _show_findings(diagnosis: Diagnosis) -> None:
    if diagnosis.findings:
        print_heading("Findings")
    step_s = diagnosis.breakdown.step_s if diagnosis.breakdown else diagnosis.steps.median_s
    for number, finding in enumerate(diagnosis.findings, 1):
        cost = f": {time_and_share(finding.lost_s, step_s)}" if finding.lost_s else ""
        print_text(f"{number}. {finding.kind.replace('_', ' ')}{cost}")
        told = any(sentence.startswith(finding.message) for sentence in diagnosis.verdict)
        fields = [] if told else [("   what", finding.message)]
        fields += [("   seen" * (n == 0), line) for n, line in enumerate(finding.evidence)]
        print_fields([*fields, ("   try", finding.remedy)])


def _show_breakdown(diagnosis: Diagnosis, breakdown: Breakdown, all_rows: bool) -> None:
    print_heading(f"Where the {'recording' if breakdown.whole_recording else 'step'} goes ({_BASES[breakdown.basis]})")
    rows = []
    for name, time_s in breakdown.parts.known().items():
        rows.append((PART_NAMES[name], time_s))
        if name == "transfer" and len(breakdown.groups) > 1:
            groups = sorted(breakdown.groups, key=lambda group: -group.transfer_s)[:_CALLS_SHOWN]
            rows += [(f"  {group.group}", group.transfer_s) for group in groups]
    cells = [[name, format_seconds(time_s), format_percent(time_s / breakdown.step_s)] for name, time_s in rows]
    print_table(["<part", "time", "share"], [*cells, ["total", format_seconds(breakdown.step_s), ""]])
    if diagnosis.overlap is not None:
        print_text(f"Overlap ({diagnosis.overlap_basis}): {format_percent(diagnosis.overlap)} of communication.")
    for note in breakdown.notes:
        print_text(note)
    if calls := breakdown.collectives if all_rows else breakdown.collectives[:_CALLS_SHOWN]:
        print_heading("The costliest collectives" + ", per step" * (not breakdown.whole_recording))
        _table(
            ["<group", "<op", "calls", "mean size", "exposed", "waiting", "hidden"],
            [
                [
                    *(call.group, call.op[:32], format_number(call.calls_per_step), format_bytes(call.size_bytes)),
                    *map(format_seconds, (call.transfer_s, call.waiting_s, call.hidden_s)),
                ]
                for call in calls
            ],
        )


def _show_ranks(diagnosis: Diagnosis, all_rows: bool) -> None:
    ranks = diagnosis.ranks
    if len(ranks) < 2 or not any(rank.parts or rank.late_s is not None for rank in ranks):
        return
    if not all_rows and len(ranks) > _RANKS_SHOWN:
        ranks = sorted(ranks, key=lambda rank: -(rank.late_s or 0))[:_RANKS_SHOWN]
    print_heading("Ranks" + _cut(len(ranks), len(diagnosis.ranks), "the latest"))
    suspects = {suspect.rank for suspect in diagnosis.stragglers}
    columns = ["rank", "<host", "stage", "compute", "transfer", "waiting", "bubble", "idle", "overlap", "last", "late"]
    staged = any(rank.stage for rank in diagnosis.ranks)
    _table(columns, [_rank_cells(rank, rank.rank in suspects, staged) for rank in ranks])
    if suspects:
        print_text(
            "* A suspect. Last: the share of its calls that it joined last. Late: what the others waited for it."
        )
    if diagnosis.straggler_slowdown:
        places = [each for each in diagnosis.straggler_blame if each.slowdown]
        alone = ", ".join(f"{each.axis} {each.name} {each.slowdown:.2f}" for each in places)
        print_text(f"Straggler slowdown: {diagnosis.straggler_slowdown:.2f}." + f" Each alone: {alone}." * bool(alone))
    if not suspects:  # A finding has told them otherwise.
        for note in diagnosis.straggler_notes:
            if note not in diagnosis.verdict:
                print_text(note)


def _rank_cells(rank: RankFigures, suspect: bool, staged: bool) -> list[str]:
    parts = rank.parts.known() if rank.parts else {}
    return [
        "*" * suspect + str(rank.rank),
        (rank.host or UNKNOWN)[-14:],
        str(rank.stage) if staged and rank.stage is not None else UNKNOWN,
        *(format_seconds(parts.get(name)) for name in ("compute", "transfer", "waiting", "bubble", "idle")),
        format_percent(rank.overlap),
        format_percent(rank.last_share),
        format_seconds(rank.late_s),
    ]


def _show_bandwidth(diagnosis: Diagnosis, all_rows: bool) -> None:
    if not (rows := diagnosis.bandwidth.rows):
        return
    costliest = sorted(rows, key=lambda row: -row.median_s * row.calls)[:_SIZES_SHOWN]
    shown = rows if all_rows else [row for row in rows if row in costliest]
    print_heading("Bus bandwidth" + _cut(len(shown), len(rows), "the costliest"))
    columns = ["<group", "<op", "size", "calls", "median", "p99", "expected", "<verdict"]
    _table(columns, [_bandwidth_cells(row) for row in shown])
    if any(row.lower_bound for row in shown):
        print_text("> A lower bound: the time may hide waiting for ranks that were not recorded.")
    for note in dict.fromkeys([*(row.note for row in shown if row.note), *diagnosis.bandwidth.notes]):
        print_text(note)


def _bandwidth_cells(row: BandwidthRow) -> list[str]:
    return [
        row.group + (f"({row.group_size})" if row.group_size else ""),
        row.op,
        format_bytes(row.size_bytes),
        f"{row.calls:,}",
        ">" * row.lower_bound + format_bandwidth(row.busbw_bytes_per_s),
        format_bandwidth(row.tail_busbw_bytes_per_s),
        format_bandwidth(row.expected_busbw_bytes_per_s),
        row.verdict if row.reference else UNKNOWN,
    ]
