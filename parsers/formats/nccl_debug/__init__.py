"""What NCCL and RCCL print under NCCL_DEBUG=INFO: communicators, calls, tuning choices and transports."""

from commtrace.parsers.contract import LogFormat
from commtrace.parsers.formats.nccl_debug.build import build
from commtrace.parsers.formats.nccl_debug.processes import clues, split
from commtrace.parsers.formats.nccl_debug.records import in_order, scan, sift

FORMAT = LogFormat("NCCL debug log", scan, build, clues, split=split, sift=sift, condense=in_order)
