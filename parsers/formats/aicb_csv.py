"""The CSV files of AICB, Alibaba's benchmark: workloads, and results, which are workloads with times."""

import re

import polars as pl

from commtrace.parsers.contract import FileFormat, ReadOptions
from commtrace.parsers.formats.aicb_items import EPOCH_END, trace_of
from commtrace.parsers.lines import line_blocks
from commtrace.parsers.merge import concatenate
from commtrace.parsers.sources import Source
from commtrace.runtime.errors import InputError
from commtrace.runtime.files import decode_text
from commtrace.trace.model import Input, Trace
from commtrace.trace.schema import Timing

# comm_type,comm_group,comm_group_size,msg_size,stage,dst,src,additional,_elapsed_time,algbw,busbw,count
_HEADER = r'comm_type"?[,;]"?comm_group"?[,;]'
# [rank0 ~ rank15]
_RANK_RANGE = r"\[rank([0-9]{1,7}) ~ rank[0-9]+\]"
_COLUMNS = ("comm_type", "comm_group", "comm_group_size", "msg_size", "stage", "additional", "_elapsed_time", "count")


def _detect(source: Source) -> bool:
    return any(re.search(_HEADER, line) for line in decode_text(source.head[:4096]).lstrip().splitlines()[:3])


def _read(source: Source, options: ReadOptions) -> Trace:
    lines = pl.concat(line_blocks(source, 0))
    rows = _rows(lines["text"])
    stage = pl.col("stage")
    # The first epoch sets the model up, or warms a micro-benchmark up.
    first_epoch = rows.filter((pl.col("comm_type") == EPOCH_END).cum_sum() == 0)
    has_set_up = first_epoch.select(stage.str.contains(r"^(init|warmup)").any()).item()
    trace = trace_of(rows, options.assumed, has_set_up, inferred={})
    if trace.events.is_empty():
        raise InputError(f"{source.name}: this AICB file has a header but no collectives; check that it is complete")
    used = trace.events.height + (rows["comm_type"] == EPOCH_END).sum()
    return trace.replace(inputs=[Input(source.name, (FORMAT.name,), int(used), int(lines["line"][-1] - used))])


def _rows(lines: pl.Series) -> pl.DataFrame:
    """Split by hand: computation rows hold unquoted tuples, and ranges of ranks stand between the rows."""
    text = pl.col("text")
    table = lines.to_frame().with_columns(
        rank=text.str.extract(_RANK_RANGE).cast(pl.Int32).forward_fill().fill_null(0),
        fields=text.str.strip_chars().str.replace_all(r'\(.*\)|"', "").str.replace_all(";", ",").str.split(","),
    )
    header: list[str] = next(iter(table.filter(text.str.contains(_HEADER))["fields"].to_list()), [])
    field = {
        name: pl.col("fields").list.get(header.index(name)) if name in header else pl.lit(None, pl.String)
        for name in _COLUMNS
    }
    return table.filter(pl.col("fields").list.len() == len(header), ~text.str.contains(_HEADER)).select(
        "rank",
        comm_type=field["comm_type"].str.strip_prefix("CommType."),
        comm_group=field["comm_group"].str.strip_prefix("CommGroup."),
        stage=field["stage"],
        group_size=field["comm_group_size"].cast(pl.Int64, strict=False),
        size_bytes=field["msg_size"].cast(pl.Float64, strict=False),
        time_ms=field["_elapsed_time"].cast(pl.Float64, strict=False),
        calls=field["count"].cast(pl.Int64, strict=False).fill_null(1),
        timing=pl.when(field["additional"] == "overlap")
        .then(pl.lit(Timing.ENQUEUE.value))
        .otherwise(pl.lit(Timing.CALL.value)),
    )


FORMAT: FileFormat = FileFormat("AICB CSV", _detect, _read, lambda traces, _: concatenate(traces))
