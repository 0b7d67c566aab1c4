from commtrace.export import Exported
from commtrace.report.document import Document
from commtrace.runtime.units import format_seconds
from commtrace.runtime.words import counted


def lay_out(done: Exported) -> Document:
    run = "the recorded run" if done.step_s is None else f"a replay of {format_seconds(done.step_s)} a step"
    files = f", in {done.files:,} files" if done.files > 1 else ""
    answer = f"Wrote {done.path}: {counted(done.events, 'event')} of {run}{files}."
    return Document(command="export", title=done.path, answer=[answer], warnings=done.warnings)
