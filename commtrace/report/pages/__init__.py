"""One module for each command, whose `lay_out` makes a Document of its result."""

import importlib

from commtrace.report.document import Document
from commtrace.runtime.result import Result


def document_of(result: Result) -> Document:
    document: Document = importlib.import_module(f"{__name__}.{result.command}").lay_out(result)
    return document
