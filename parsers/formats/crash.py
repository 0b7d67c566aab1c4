"""The lines with which a job dies. A traceback alone is none: programs also print those that they catch."""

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


def _build(records: pl.DataFrame, sources: Sequence[Source], options: ReadOptions) -> Trace | None:
    is_exit, is_uncaught = pl.col("kind") == _EXIT, pl.col("prefix").str.contains(r"\[rank[0-9]+\]:").fill_null(False)
    if (fatal := records.filter(is_exit | is_uncaught)).is_empty():
        return None
    file, line = fatal["file", "line"].row(0)
    causes = records.filter(~is_exit, pl.col("file") == file, pl.col("line") <= line)["value"]
    cause = causes[-1] if len(causes) else fatal["value"][0]
    return Trace.of(notes=[Note(f"The job ended with {cause.strip()}.", code=Code.CRASH)])


FORMAT = LogFormat(
    "crash", lambda block: records_in(block, _SHAPES), _build, lambda records: None, markers=markers_of(_SHAPES)
)
