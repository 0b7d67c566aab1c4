from pathlib import Path

from commtrace.cli.terminal import print_fields, print_heading, print_list, print_table, print_text
from commtrace.replay.collectives.calibrate import Fit, Series
from commtrace.replay.collectives.fitting import Error
from commtrace.runtime.units import format_bytes, format_number, format_percent
from commtrace.trace.facts import describe


def show_fit(fit: Fit, output: Path | None) -> None:
    print_heading("Error of the predicted times (median / p90)")
    rows = [
        *map(_cells, fit.series),
        ["all", "", "", "", str(fit.samples), *_errors(fit.error_before, fit.error_after)],
    ]
    if fit.large_error_before and fit.large_error_after:
        rows.append(["all", "", "", "from 16 MiB", "", *_errors(fit.large_error_before, fit.large_error_after)])
    print_table(["<op", "ranks", "nodes", "<sizes", "samples", "before the fit", "after"], rows)
    print_heading("Cluster")
    print_text(describe(fit.cluster))
    if fit.calibration:
        print_heading("Beside a typical cluster of its kind")
        print_fields([(name.replace("_", " "), f"x {format_number(by)}") for name, by in fit.calibration.items()])
    print_list("Assumptions", fit.assumptions)
    print_heading(f"Wrote {output}; give it to --cluster." if output else "Nothing was written; add -o CLUSTER.toml.")


def _cells(series: Series) -> list[str]:
    sizes = dict.fromkeys(map(format_bytes, (series.smallest_bytes, series.largest_bytes)))
    counts = (str(series.ranks), str(series.nodes))
    return [series.op, *counts, " to ".join(sizes), str(series.samples), *_errors(series.before, series.after)]


def _errors(*errors: Error) -> list[str]:
    return [f"{format_percent(error.median)} / {format_percent(error.p90)}" for error in errors]
