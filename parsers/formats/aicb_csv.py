"""The CSV files of AICB, Alibaba's benchmark: workloads, and results, which are workloads with times."""

import re

import polars as pl

from commtrace.parsers.contract import FileFormat, ReadOptions
from commtrace.parsers.formats.aicb_items import EPOCH_END, trace_of
from commtrace.parsers.io.lines import line_blocks
from commtrace.parsers.io.sources import Source
from commtrace.parsers.jobs.clues import Standing, whole_job
from commtrace.runtime.errors import InputError
from commtrace.runtime.files import decode_text
from commtrace.trace.model import Input, Trace
from commtrace.trace.schema import Timing

_COLUMNS = "comm_type,comm_group,comm_group_size,msg_size,stage,dst,src,additional,_elapsed_time,algbw,busbw,count"
# A spreadsheet may have reordered the columns, or changed their case and the separator.
_HEADER = r"(?i)\bcomm[_ ]type\W.*\bcomm[_ ]group\b|\bcomm[_ ]group\W.*\bcomm[_ ]type\b"
_SEPARATORS = ",;\t"
# CommType.all_gather,CommGroup.tp_group,8,16777216,forward.MegatronColumnLinear,None,None,,0.25,62.5,54.69,1
_ROW = r"^CommType\.\w+,(?:CommGroup\.\w+|None),"
# [rank0 ~ rank15]
_RANK_RANGE = r"\[rank([0-9]{1,7}) ~ rank[0-9]+\]"
_GROUPED_DIGITS = r"^[1-9][0-9]{0,2}(?:,[0-9]{3})+(?:\.[0-9]*)?$"


def _detect(source: Source) -> bool:
    """The closing table of AICB's log has a Comm_Type and a Comm_Group too, but no msg_size."""
    lines = decode_text(source.head[:4096]).lstrip().splitlines()[:3]
    return any(
        re.match(_ROW, line) or (re.search(_HEADER, line) and re.search(r"(?i)msg[_ ]size", line)) for line in lines
    )


def _read(source: Source, options: ReadOptions) -> list[Trace]:
    lines = pl.concat(line_blocks(source, 0))
    cells = _cells(lines)
    return [
        _run(run, lines["line"][-1], source, options)
        for run in cells.sort("run", maintain_order=True).partition_by("run") or [cells]
    ]


def _run(cells: pl.DataFrame, lines: int, source: Source, options: ReadOptions) -> Trace:
    rows = _items(cells.filter("whole"))
    # The first epoch sets the model up, or warms a micro-benchmark up.
    first_epoch = rows.filter((pl.col("comm_type") == EPOCH_END).cum_sum() == 0)
    has_set_up = first_epoch["stage"].str.contains(r"^(init|warmup)").any()
    trace = trace_of(rows, options.assumed, has_set_up, inferred={})
    if trace.events.is_empty():
        raise InputError(f"{source.name}: this AICB file has a header but no collectives; check that it is complete")
    used = trace.events.height + (rows["comm_type"] == EPOCH_END).sum()
    trace = trace.replace(inputs=[Input(source.name, (FORMAT.name,), int(used), int(lines - used))])
    if damaged := sorted([*cells.filter(~pl.col("whole"))["line"], *rows.filter("unreadable")["line"]]):
        return trace.warn(
            f"{source.name}: {len(damaged):,} row(s), the first on line {damaged[0]:,}, have the wrong number of cells "
            "or a size or time that is no number; those figures were left out."
        )
    return trace


def _cells(lines: pl.DataFrame) -> pl.DataFrame:
    """Each row's `line`, `rank`, `run`, cells as text, and whether it is `whole`.

    A CSV reader cannot do this: computation rows hold unquoted tuples, and ranges of ranks stand between the rows.
    """
    text, cells = pl.col("text"), pl.col("cells")
    header = lines["text"].filter(lines["text"].str.contains(_HEADER)).first()
    separator = max(_SEPARATORS, key=header.count) if isinstance(header, str) else ","
    table = lines.with_columns(
        rank=text.str.extract(_RANK_RANGE).cast(pl.Int32).forward_fill().fill_null(0),
        cells=(text.str.replace(r"\(.*\)", "") + separator)
        .str.extract_all(f'(?:"[^"]*"|[^{separator}])*{separator}')
        .list.eval(pl.element().str.strip_chars(f'{separator}" ')),
    ).filter(cells.list.len() > 1)
    is_header = table["text"].str.contains(_HEADER)
    names = _column_names(table["cells"].filter(is_header), table["cells"])
    # Each run has a header for each range of ranks. Above the first there can only be a title.
    table = table.with_columns(is_header=is_header).filter(is_header.cum_sum() >= int(is_header.any()))
    table = table.with_columns(run=pl.col("is_header").cum_sum().over("rank").clip(1))
    return table.filter(~pl.col("is_header"), text.str.contains("[[:word:]]")).select(
        "line",
        "rank",
        "run",
        whole=cells.list.len() == len(names),
        **{
            name: cells.list.get(names.index(name), null_on_oob=True) if name in names else pl.lit(None, pl.String)
            for name in _COLUMNS.split(",")
        },
    )


def _column_names(headers: pl.Series, rows: pl.Series) -> list[str]:
    """An excerpt has no header, but AICB's columns, of which older files lack the group's size."""
    if headers.is_empty():
        lacks_size = rows.list.len().mode().max() == _COLUMNS.count(",")
        return _COLUMNS.replace("comm_group_size,", "", int(lacks_size)).split(",")
    names = (name.lower().replace(" ", "_").strip("_") for name in headers[0])
    return ["_elapsed_time" if name == "elapsed_time" else name for name in names]


def _items(cells: pl.DataFrame) -> pl.DataFrame:
    size, time, overlaps = _ungrouped(pl.col("msg_size")), pl.col("_elapsed_time"), pl.col("additional") == "overlap"
    return cells.select(
        "line",
        "rank",
        "stage",
        pl.col("comm_type").str.strip_prefix("CommType."),
        pl.col("comm_group").str.strip_prefix("CommGroup."),
        group_size=_number(pl.col("comm_group_size")).cast(pl.Int64, strict=False),
        size_bytes=_number(size),
        time_ms=_number(time),
        calls=_number(_ungrouped(pl.col("count"))).cast(pl.Int64, strict=False).fill_null(1),
        timing=pl.when(overlaps).then(pl.lit(Timing.ENQUEUE.value)).otherwise(pl.lit(Timing.CALL.value)),
        unreadable=pl.any_horizontal(_number(cell).is_null() & ~cell.is_in(["", "None"]) for cell in (size, time)),
    )


def _ungrouped(count: pl.Expr) -> pl.Expr:
    """In a whole number, any mark before three digits groups thousands."""
    is_grouped = count.str.contains(r"^[1-9][0-9]{0,2}(?:[.,'\s][0-9]{3})+$")
    return pl.when(is_grouped).then(count.str.replace_all("[^0-9]", "")).otherwise(count)


def _number(cell: pl.Expr) -> pl.Expr:
    """A comma is the decimal mark, unless each one in the column could group thousands."""
    groups_digits = (cell.str.contains(_GROUPED_DIGITS) | ~cell.str.contains(",", literal=True)).all()
    decimal_comma = cell.str.replace_all(".", "", literal=True).str.replace(",", ".", literal=True)
    text = pl.when(groups_digits | ~cell.str.contains(",", literal=True)).then(cell.str.replace_all(",", ""))
    number = text.otherwise(decimal_comma).cast(pl.Float64, strict=False)
    return pl.when(number.is_finite()).then(number)


FORMAT: FileFormat = FileFormat(
    "AICB CSV",
    _detect,
    _read,
    lambda traces, _: traces[0],
    lambda trace, _: whole_job(FORMAT.name, trace.facts, Standing.BENCHMARK),
)
