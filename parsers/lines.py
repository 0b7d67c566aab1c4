"""A log as blocks of clean lines, with the launcher's prefixes, colours and progress bars out of the way.

Each block has the columns `file` (index of the source), `line` (from 1), `prefix` (the launcher's label for the
process that wrote it, or empty) and `text`. Pieces of a line that a progress bar split share its number.
"""

import codecs
from collections.abc import Iterator

import polars as pl

from commtrace.parsers.sources import Source
from commtrace.runtime.files import text_encoding

_COLOUR = r"\x1b\[[0-9;?]*[A-Za-z]"
# " 7: " (srun), "10.0.0.2: " (pdsh), "[default0]:" (torchrun), "[1,0]<stdout>:" (mpirun)
_PREFIX = r"^(?: *\d+: |(?:localhost|[\w.-]*\d[\w.-]*): |\[(?:default|rank)\d+\]:|\[\d+,\d+\]<std(?:out|err)>:)+"


def line_blocks(source: Source, file: int) -> Iterator[pl.DataFrame]:
    decoder = codecs.getincrementaldecoder(text_encoding(source.head))(errors="replace")
    first_line, rest = 1, ""
    for block in source.blocks():
        text, newline, rest = (rest + decoder.decode(block)).rpartition("\n")
        if newline:
            yield _clean(text, file, first_line)
            first_line += text.count("\n") + 1
    if rest:
        yield _clean(rest, file, first_line)


def _clean(text: str, file: int, first_line: int) -> pl.DataFrame:
    return (
        pl.Series("text", [text])
        .str.split("\n")
        .explode()
        .to_frame()
        .with_row_index("line", first_line)
        .with_columns(pl.col("text").str.replace_all(_COLOUR, "").str.strip_chars_end("\r").str.split("\r"))
        .explode("text")
        .select(
            file=pl.lit(file, pl.UInt32),
            line="line",
            prefix=pl.col("text").str.extract(_PREFIX, 0).fill_null(""),
            text=pl.col("text").str.replace(_PREFIX, ""),
        )
    )
