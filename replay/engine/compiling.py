"""Kernels for the inner loops, and kernels as arguments of others."""

from collections.abc import Callable
from typing import Any, cast

import numpy as np

from commtrace.runtime.jit import Function, kernel

# Numba compiles a kernel again for every integer type or literal that it is called with, so callers pass one type.
int64 = cast(Callable[[Any], int], np.int64)


def bare_kernel(function: Function) -> Function:
    """A kernel that allocates nothing, and so counts no references, which would cost more than most of them do."""
    return kernel(function, _nrt=False)


def inlined_kernel(function: Function) -> Function:
    """A bare kernel that is copied into its callers. A call passes seven words for every array."""
    return kernel(function, _nrt=False, forceinline=True)


def taking_kernel(outer: Any, inner_argument: object, *arguments: object) -> Any:
    """`outer(inner, *arguments)`, compiled once for every kernel `inner(inner_argument) -> None`.

    Left to itself, Numba would compile `outer` again for each, and could cache none of them.
    """
    from numba import typeof, types

    if not hasattr(outer, "compile"):
        return outer  # NUMBA_DISABLE_JIT is set.
    return outer.compile((types.FunctionType(types.void(typeof(inner_argument))), *map(typeof, arguments)))
