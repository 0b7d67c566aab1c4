"""The lines with which a job dies. A traceback alone is none: programs also print those that they catch."""

import re
from collections.abc import Sequence

import polars as pl

from commtrace.parsers.contract import LogFormat, ReadOptions
from commtrace.parsers.io.shapes import Shape, markers_of, records_in
from commtrace.parsers.io.sources import Source
from commtrace.trace.model import Trace
from commtrace.trace.notes import Code, Note

_CAUSE, _EXIT = "cause", "exit"
# An error's first sentence, as far as it holds no path.
_ERROR = r"(?<value>\w*Error: [^/.\\]{1,100})"
# A judgement: a launcher reports an exit within this many lines of the error. An earlier one was caught.
_CAUSE_LINES = 200
# A signal ends a process without an exception.
_SIGNAL = re.compile(r" -[0-9]|^Segm|^Out Of")
_SHAPES = (
    # Only an exception that nothing caught gets PyTorch's `[rank0]:`, which is in the prefix by now.
    Shape(_CAUSE, ("Error: ",), rf"^\s*(?:[\w.]*\.)?{_ERROR}"),
    Shape(_EXIT, ("CUDA out of memory", "HIP out of memory"), r"^\s*[\w.]*Error: (?<value>\w+ out of memory)"),
    # torchrun, DeepSpeed's launcher and Slurm. 15 and 2 are the signals of a time limit and of Ctrl-C.
    Shape(_EXIT, ("failed (exitcode",), r"failed \((?<value>exitcode: (?:[1-9][0-9]?|-(?:[4-9]|11)))\)"),
    Shape(_EXIT, ("exits with return code",), r"exits with (?<value>return code = (?:[1-9][0-9]?|-(?:[4-9]|11)))$"),
    Shape(
        _EXIT,
        ("srun: error",),
        r"tasks? [0-9,-]+: (?<value>Exited with exit code [0-9]{1,2}$|Segm.*t|Aborted|Out Of \w+)",
    ),
    Shape(_EXIT, ("Fatal Python error",), r"Fatal Python error: (?<value>\w[\w ]{1,40})"),
)


def fatal_lines(records: pl.DataFrame) -> pl.DataFrame:
    is_uncaught = pl.col("prefix").str.contains(r"\[rank[0-9]+\]:").fill_null(False)
    return records.filter((pl.col("kind") == _EXIT) | is_uncaught)


def _build(records: pl.DataFrame, sources: Sequence[Source], options: ReadOptions) -> Trace | None:
    if (fatal := fatal_lines(records)).is_empty():
        return None
    file, line, cause = fatal["file", "line", "value"].row(0)
    near = pl.col("line").cast(pl.Int64).is_between(line - _CAUSE_LINES, line)
    causes = records.filter(near, kind=_CAUSE, file=file)["value"]
    if len(causes) and not _SIGNAL.search(cause):
        cause = causes[-1]
    return Trace.of(notes=[Note(f"The job ended with {cause.strip()}.", code=Code.CRASH)])


FORMAT = LogFormat(
    "crash", lambda block: records_in(block, _SHAPES), _build, lambda records: None, markers=markers_of(_SHAPES)
)
