"""Small files are read many at a time, since a call into polars costs as much for a few rows as for thousands."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence

from commtrace.parsers.contract import FileFormat, ReadOptions
from commtrace.parsers.io.sources import Source
from commtrace.trace.model import Trace

# Enough to repay a batch's calls, and little enough to share a job out among workers.
_BATCH_BYTES = 2**25
_BATCH_FILES = 64


@dataclasses.dataclass(frozen=True)
class BatchFormat(FileFormat):
    read_batch: Callable[[Sequence[Source], ReadOptions], list[Trace]]  # What `read` gives for each, but sooner.


def batches_of(sources: Sequence[Source]) -> Iterator[list[Source]]:
    """In order. A large file is a batch of its own."""
    batch: list[Source] = []
    held_bytes = 0
    for source in sources:
        if batch and (len(batch) == _BATCH_FILES or held_bytes + source.expected_bytes > _BATCH_BYTES):
            yield batch
            batch, held_bytes = [], 0
        batch.append(source)
        held_bytes += source.expected_bytes
    if batch:
        yield batch
