"""What every function that writes does alike."""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from commtrace.report import PAGE
from commtrace.runtime.output import Output, OutputKind
from commtrace.runtime.redaction import Redaction
from commtrace.runtime.result import Result
from commtrace.runtime.values import parse_path

if TYPE_CHECKING:
    from commtrace.report.document import Document
    from commtrace.trace.model import Trace

Shared = TypeVar("Shared")


class Sharing:
    """Knows the files behind a result, so that none is overwritten and none is named beyond its base name."""

    def __init__(self, anonymize: bool, traces: Iterable["Trace"] = (), files: Iterable[object] = ()) -> None:
        traces, named = list(traces), [str(parse_path(file)) for file in files if file and isinstance(file, str | Path)]
        self._inputs = [*(source for trace in traces for source in trace.sources), *named]
        self.redaction = Redaction([*(file for trace in traces for file in trace.files), *named], anonymize)

    def output(self, path: str | Path, kind: OutputKind = PAGE) -> Output:
        return Output.at(path, kind, self._inputs)

    def name(self, path: str | Path) -> str:
        """What a written file may call an input."""
        return "INPUT" if self.redaction.anonymize else Path(path).absolute().name

    def trace(self, trace: "Trace") -> "Trace":
        from commtrace.trace.privacy import shareable

        return shareable(trace, self.redaction)

    def result(self, result: Shared) -> Shared:
        """The caller keeps the paths, unless it asked for an anonymous result."""
        return self.redaction.record(result) if self.redaction.anonymize else result

    def draw(self, shown: "Document | Result", output: Output) -> None:
        from commtrace.report.html import html_of
        from commtrace.report.pages import document_of

        document = document_of(shown) if isinstance(shown, Result) else shown
        output.write_text(html_of(self.redaction.record(document)))
