"""Traces of the PyTorch profiler (Kineto): one JSON file per process, from CUDA, ROCm or CPUs with gloo."""

import re
from collections.abc import Sequence

from commtrace.parsers.contract import FileFormat, ReadOptions
from commtrace.parsers.sources import Source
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


def _read(source: Source, options: ReadOptions) -> Trace:
    from commtrace.parsers.formats.kineto.rank import read_rank

    return read_rank(source, options)


def _combine(traces: Sequence[Trace], options: ReadOptions) -> Trace:
    from commtrace.parsers.formats.kineto.job import combine_ranks

    return combine_ranks(traces, options)


FORMAT = FileFormat(NAME, _detect, _read, _combine)
