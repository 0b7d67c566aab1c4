"""A binary heap in a fixed array. `heapq` needs a list, which cannot be kept between calls of a kernel."""

import numpy as np

from commtrace.replay.engine.board import Records
from commtrace.replay.engine.compiling import bare_kernel

ENTRY = np.dtype([("key", "f8"), ("item", "i8")])


@bare_kernel
def push(heap: Records, size: int, key: float, item: int) -> int:
    """Gives the new size. Equal keys come out in the order of their items."""
    hole = size
    while hole:
        parent = heap[(hole - 1) // 2]
        if parent["key"] < key or (parent["key"] == key and parent["item"] < item):
            break
        heap[hole]["key"], heap[hole]["item"] = parent["key"], parent["item"]
        hole = (hole - 1) // 2
    heap[hole]["key"], heap[hole]["item"] = key, item
    return size + 1


@bare_kernel
def pop(heap: Records, size: int) -> int:
    """Removes `heap[0]` and gives the new size. The hole sinks to a leaf, and the last entry rises from there."""
    size, hole = size - 1, 0
    while 2 * hole + 1 < size:
        child = 2 * hole + 1
        left, right = heap[child], heap[child + 1]
        if right["key"] < left["key"] or (right["key"] == left["key"] and right["item"] < left["item"]):
            child += 1
        heap[hole]["key"], heap[hole]["item"] = heap[child]["key"], heap[child]["item"]
        hole = child
    if hole < size:
        push(heap, hole, heap[size]["key"], heap[size]["item"])
    return size
