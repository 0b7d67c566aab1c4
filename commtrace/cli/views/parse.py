from typing import TYPE_CHECKING

from commtrace.cli.terminal import print_fields, print_heading, print_list, print_table, print_text
from commtrace.runtime.units import UNKNOWN, format_bandwidth, format_bytes, format_number, format_seconds
from commtrace.trace.calls import Collective
from commtrace.trace.facts import Origin, describe
from commtrace.trace.model import Trace
from commtrace.trace.schema import Phase
from commtrace.trace.steps import StepStats

if TYPE_CHECKING:
    from commtrace.api._parse import Parsed

_ROWS_SHOWN = {Phase.TRAINING: 40, Phase.STARTUP: 6, Phase.TEARDOWN: 6}
_TITLES = {Phase.TRAINING: "Collectives", Phase.STARTUP: "At start-up", Phase.TEARDOWN: "After training"}
_COLUMNS = ["<group", "<op", "size", "calls", "/step", "mean", "std", "p99", "algbw", "busbw"]
_MARKS = {
    ">": "> The time may hide waiting for ranks that were not recorded, so the bandwidth is a lower bound.",
    "*": "* Derived from the run's settings, not seen in the log.",
    "?": "? The input does not name the group; this one is assumed.",
    "!": "! Only the time to start the call was logged, which gives no bandwidth.",
}


def show_parsed(parsed: "Parsed", all_rows: bool) -> None:
    trace = parsed.trace
    facts = [(origin.value, _facts_of(trace, origin)) for origin in Origin]
    fields = [("input", _inputs(trace)), *facts, ("step", _steps(parsed.step_stats))]
    print_fields([(name, text) for name, text in fields if text])
    named = set(trace.groups.filter(trace.groups["origin"] != Origin.ASSUMED)["name"])
    assumed = set(trace.groups["name"]) - named
    cells = []
    for phase, title in _TITLES.items():
        if rows := [row for row in parsed.rows if row.phase == phase]:
            shown = rows if all_rows else _costliest(rows, _ROWS_SHOWN[phase])
            cut = f" (the costliest {len(shown)} of {len(rows)} rows; --all lists every one)" * (shown != rows)
            table = [_cells(row, row.group in assumed) for row in shown]
            print_heading(title + cut)
            print_table(_COLUMNS, table)
            cells += [cell for row in table for cell in row]
    if not parsed.rows:
        print_heading("The input holds no collectives.")
    for mark, meaning in _MARKS.items():
        if any(cell.startswith(mark) or cell.endswith(mark) for cell in cells):
            print_text(meaning)
    print_list("To learn more", trace.hints)


def _facts_of(trace: Trace, origin: Origin) -> str:
    return describe({name: value for name, value in trace.facts.known().items() if trace.facts.origins[name] == origin})


def _inputs(trace: Trace) -> str:
    files = trace.inputs
    formats = ", ".join(dict.fromkeys(format for file in files for format in file.formats))
    text = f"{files[0].path if len(files) == 1 else f'{len(files)} files'} ({formats})"
    if any(file.used is not None for file in files):
        used, skipped = sum(file.used or 0 for file in files), sum(file.skipped or 0 for file in files)
        text += f": {used:,} lines or records used, {skipped:,} skipped"
    return text


def _steps(stats: StepStats) -> str:
    if stats.median_s is None:
        return "not timed in this input" + (f" ({stats.count:,} steps)" if stats.count else "")
    figures = {"median": stats.median_s}
    if stats.std_s is not None:
        figures |= {"mean": stats.mean_s or 0, "std": stats.std_s, "min": stats.min_s or 0, "max": stats.max_s or 0}
    text = ", ".join(f"{name} {format_seconds(time_s)}" for name, time_s in figures.items())
    return text + (f"; {stats.count:,} covered" if stats.count else "")


def _costliest(rows: list[Collective], count: int) -> list[Collective]:
    def cost(row: Collective) -> tuple[float, float]:
        return row.total_s or 0, (row.size_bytes or 0) * (row.calls or row.calls_per_step or 0)

    kept = {id(row) for row in sorted(rows, key=cost, reverse=True)[:count]}
    return [row for row in rows if id(row) in kept]


def _cells(row: Collective, group_assumed: bool) -> list[str]:
    def bandwidth(bytes_per_s: float | None) -> str:
        return UNKNOWN if bytes_per_s is None else ">" * row.lower_bound + format_bandwidth(bytes_per_s)

    return [
        row.group + (f"({row.group_size})" if row.group_size else "") + "?" * group_assumed,
        (row.name or row.op)[:24] + "*" * (row.source != Origin.MEASURED),
        format_bytes(row.size_bytes),
        f"{row.calls:,}",
        format_number(row.calls_per_step),
        format_seconds(row.mean_s) + "!" * row.enqueue_only,
        format_seconds(row.std_s),
        format_seconds(row.p99_s),
        bandwidth(row.algbw_bytes_per_s),
        bandwidth(row.busbw_bytes_per_s),
    ]
