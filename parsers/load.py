"""From a command's inputs to one Trace."""

from collections.abc import Sequence
from pathlib import Path

from commtrace.hardware.catalog import Catalog
from commtrace.parsers.complete import complete
from commtrace.parsers.contract import FileFormat, ReadOptions
from commtrace.parsers.formats import file_formats, log_formats
from commtrace.parsers.logs import build_logs, scan_log
from commtrace.parsers.merge import merge
from commtrace.parsers.sources import Source, sources_of
from commtrace.runtime.errors import InputError
from commtrace.trace.model import Trace
from commtrace.trace.store import open_trace


def load_trace(inputs: Sequence[Path], options: ReadOptions, catalog: Catalog) -> Trace:
    with sources_of(inputs) as sources:
        traces = [open_trace(source.path) for source in sources if source.path.is_dir()]
        by_format: dict[FileFormat | None, list[Source]] = {}
        for source in sources:
            if not source.path.is_dir():
                format = next((format for format in file_formats() if format.detect(source)), None)
                by_format.setdefault(format, []).append(source)
        for format, files in by_format.items():
            if format:
                traces.append(format.combine([format.read(source, options) for source in files], options))
            else:
                traces += build_logs(files, [scan_log(file, n, options) for n, file in enumerate(files)], options)
    if not any(trace.inputs for trace in traces):
        names = ", ".join([format.name for format in log_formats()] + [format.name for format in file_formats()])
        raise InputError(f"{', '.join(map(str, inputs))}: nothing recognised; commtrace reads {names}")
    return complete(merge(traces), options.assumed, catalog)
