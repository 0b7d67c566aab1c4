"""Dumps of PyTorch's flight recorder, one per rank, as JSON or pickles."""

from commtrace.parsers.contract import FileFormat
from commtrace.parsers.formats.flight_recorder.dump import NAME, clues, detect, read
from commtrace.parsers.formats.flight_recorder.job import combine

FORMAT = FileFormat(NAME, detect, read, combine, clues)
