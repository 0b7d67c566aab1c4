"""The workload of a transformer run, built from its facts: for Megatron logs, run descriptions and new layouts."""

from commtrace.replay.from_facts.builder import FactsBuilder

__all__ = ["FactsBuilder"]
