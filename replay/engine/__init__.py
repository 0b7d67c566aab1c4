"""The Numba engine: streams, rendezvous, and links shared by concurrent transfers."""

from commtrace.replay.engine.run import run, without_communication

__all__ = ["run", "without_communication"]
