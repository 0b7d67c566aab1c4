"""The blocks that layers are made of, one kind to a module. `parts` has the pieces that they share.

A module that defines `MIXERS` adds values of the fact `mixer`: blocks that take the place of attention.
"""

from collections.abc import Callable

from commtrace.trace.facts import Facts
from commtrace.training.ops import Block
from commtrace.training.tables import registered


def mixers() -> dict[str, Callable[[Facts], Block]]:
    return registered(__name__, "MIXERS")
