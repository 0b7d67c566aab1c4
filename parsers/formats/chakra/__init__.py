"""Chakra execution traces, one per rank, and the JSON file that lists their groups' members."""

from commtrace.parsers.contract import FileFormat
from commtrace.parsers.formats.chakra.job import combine
from commtrace.parsers.formats.chakra.rank import NAME, clues, detect, read

FORMAT = FileFormat(NAME, detect, read, combine, clues)
