"""DeepSpeed's log: the comms logger's lines and tables, timers, steps, the config dump and the launcher's lines."""

from commtrace.parsers.contract import LogFormat
from commtrace.parsers.formats.deepspeed.build import NAME, build, clues
from commtrace.parsers.formats.deepspeed.condense import condense
from commtrace.parsers.formats.deepspeed.records import scan
from commtrace.parsers.formats.deepspeed.runs import run_starts
from commtrace.parsers.formats.deepspeed.sieve import sift

FORMAT = LogFormat(NAME, scan, build, clues, run_starts, sift=sift, condense=condense)
