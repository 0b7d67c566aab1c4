"""Read the logs of a distributed training run, and replay it on other hardware.

The public library is `commtrace.api` and the types that it returns. Every other module is internal.
"""

__version__ = "0.1.0"
