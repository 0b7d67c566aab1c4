"""Logs of Megatron-LM and its descendants: Megatron Core, Megatron-DeepSpeed, GPT-NeoX, NeMo and Megatron Bridge.

They name no collectives. They give the run's facts, steps and timers, from which `parsers.derive` works those out.
"""

from commtrace.parsers.contract import LogFormat
from commtrace.parsers.formats.megatron.build import build
from commtrace.parsers.formats.megatron.runs import clues, run_starts
from commtrace.parsers.formats.megatron.scan import scan

FORMAT = LogFormat("Megatron log", scan, build, clues, run_starts, states_layout=True)
