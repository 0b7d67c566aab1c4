from commtrace.replay.collectives.calibrate import Fit, Series
from commtrace.replay.collectives.fitting import Error
from commtrace.report.document import Cell, Document, Fields, Notes, Row, Table, section, whole
from commtrace.report.sections.assumptions import facts_fields
from commtrace.runtime.units import format_bytes, format_number, format_percent
from commtrace.runtime.words import counted


def lay_out(fit: Fit) -> Document:
    rows = list(map(_cells, fit.series))
    if fit.large_error_before and fit.large_error_after:
        rows.append(["all", "", "", "from 16 MiB", "", *_errors(fit.large_error_before, fit.large_error_after)])
    before, after = (format_percent(error.median) for error in (fit.error_before, fit.error_after))
    total: Row = ["all", "", "", "", whole(fit.samples), *_errors(fit.error_before, fit.error_after)]
    factors = [(name, Cell(f"{format_number(by)}x")) for name, by in (fit.calibration or {}).items()]
    columns = ["<op", "ranks", "nodes", "<sizes", "samples", "before the fit", "after"]
    return Document(
        command="calibrate",
        title="The cluster, fitted",
        answer=[f"Over {counted(fit.samples, 'sample')}, the fit takes the median error from {before} to {after}."],
        sections=[
            section("Error of the predicted times (median / p90)", Table(columns, rows, total=total)),
            section(
                "The cluster",
                facts_fields("", fit.cluster, {}, short=True),
                Fields("Beside a typical cluster of its kind", factors, short=True),
                Notes(fit.assumptions, "Assumptions"),
            ),
        ],
        warnings=fit.warnings,
    )


def _cells(series: Series) -> Row:
    sizes = " to ".join(dict.fromkeys(map(format_bytes, (series.smallest_bytes, series.largest_bytes))))
    return [
        series.op,
        whole(series.ranks),
        whole(series.nodes),
        sizes,
        whole(series.samples),
        *_errors(series.before, series.after),
    ]


def _errors(*errors: Error) -> list[Cell]:
    return [Cell(f"{format_percent(error.median)} / {format_percent(error.p90)}", error.median) for error in errors]
