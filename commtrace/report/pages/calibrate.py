from commtrace.replay.calibration import Fit
from commtrace.replay.collectives.calibrate import Series
from commtrace.replay.collectives.fitting import Error
from commtrace.report.document import Cell, Document, Fields, Notes, Row, Table, change, number, section, whole
from commtrace.report.sections.assumptions import facts_fields
from commtrace.runtime.units import format_bytes, format_number, format_percent
from commtrace.runtime.words import counted


def lay_out(fit: Fit) -> Document:
    answer, links = [], None
    if fit.error_before and fit.error_after:
        before, after = (format_percent(error.median) for error in (fit.error_before, fit.error_after))
        answer.append(
            f"Over {counted(fit.samples, 'sample')}, the fit takes the median error from {before} to {after}."
        )
        links = _links_table(fit, ["all", "", "", "", whole(fit.samples), *_errors(fit.error_before, fit.error_after)])
    if fit.kernels:
        kernels = counted(sum(rate.kernels for rate in fit.kernels), "kernel")
        answer.append(f"Measured {counted(len(fit.kernels), 'rate')} of the {fit.cluster['gpu']}, from {kernels}.")
    factors = [(name, Cell(f"{format_number(by)}x")) for name, by in fit.calibration.items()]
    return Document(
        command="calibrate",
        title="The cluster, fitted",
        answer=answer,
        sections=[
            section("Error of the predicted times (median / p90)", links),
            section("Kernel rates", _kernels_table(fit)),
            section(
                "The cluster",
                facts_fields("", fit.cluster, {}, short=True),
                Fields("Beside a typical cluster of its kind", factors, short=True),
                Notes(fit.assumptions, "Assumptions"),
            ),
        ],
        warnings=fit.warnings,
    )


def _links_table(fit: Fit, total: Row) -> Table:
    rows = list(map(_cells, fit.series))
    if fit.large_error_before and fit.large_error_after:
        rows.append(["all", "", "", "from 16 MiB", "", *_errors(fit.large_error_before, fit.large_error_after)])
    return Table(["<op", "ranks", "nodes", "<sizes", "samples", "before the fit", "after"], rows, total=total)


def _kernels_table(fit: Fit) -> Table:
    rows: list[Row] = [
        [
            rate.name,
            whole(rate.kernels),
            *(number(value, format_number) for value in (rate.expected, rate.measured)),
            change(rate.measured / rate.expected - 1),
        ]
        for rate in fit.kernels
    ]
    return Table(["<rate", "kernels", "expected", "measured", "difference"], rows)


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
