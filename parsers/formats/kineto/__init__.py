"""Traces of the PyTorch profiler (Kineto): one JSON file per process, from CUDA, ROCm or CPUs with gloo."""

import re
from collections.abc import Sequence

from commtrace.parsers.contract import ReadOptions
from commtrace.parsers.formats.kineto.clues import clues
from commtrace.parsers.io.file_batches import BatchFormat
from commtrace.parsers.io.sources import Source
from commtrace.trace.model import Trace

NAME = "PyTorch profiler"

# {"schemaVersion": 1, "deviceProperties": [...], "traceEvents": [      A long list of groups can precede the events.
_HEADER_KEY = re.compile(rb'"(?:schemaVersion|deviceProperties|distributedInfo|baseTimeNanoseconds)"\s*:')
_SURE_KEY = re.compile(rb'"(?:traceEvents|deviceProperties|distributedInfo)"\s*:')
# "cat": "cpu_op"      Other tools write `traceEvents` too.
_CATEGORY = re.compile(
    rb'"cat"\s*:\s*"(?:cpu_op|user_annotation|python_function|cuda_\w+|kernel|gpu_\w+|ac2g|Operator|Runtime|Kernel)"'
)


def _detect(source: Source) -> bool:
    head = source.head.removeprefix(b"\xef\xbb\xbf").lstrip()
    return head.startswith(b"{") and bool(
        _SURE_KEY.search(head) and (_HEADER_KEY.search(head) or _CATEGORY.search(head))
    )


def _read(source: Source, options: ReadOptions) -> list[Trace]:
    return _read_batch([source], options)


def _read_batch(sources: Sequence[Source], options: ReadOptions) -> list[Trace]:
    from commtrace.parsers.formats.kineto.rank import read_ranks

    return read_ranks(sources, options)


def _combine(traces: Sequence[Trace], options: ReadOptions) -> Trace:
    from commtrace.parsers.formats.kineto.job import combine_ranks

    return combine_ranks(traces, options)


FORMAT = BatchFormat(NAME, _detect, _read, _combine, clues, _read_batch)
