"""The Numba engine: streams, rendezvous, and links shared by concurrent transfers."""

from commtrace.replay.engine.run import run

__all__ = ["run"]
