"""A log in batches for the formats to scan. In a large one, a compiled sieve first takes out the commonest lines."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import polars as pl

from commtrace.parsers.contract import LogFormat, Sifted
from commtrace.parsers.io.lines import LineCleaner, line_chunks
from commtrace.parsers.io.sources import BLOCK_BYTES, Source
from commtrace.runtime.executor import on_threads

# Loading Numba and a cached kernel takes as long as polars needs for this much log (benchmarks/text_logs.py).
SIFT_FROM_BYTES = 64 * 2**20
_BATCH_LINES = 1_000_000
# One thread reads the file, and cannot feed more than these.
_MOST_THREADS = 4


class Batch(NamedTuple):
    sifted: dict[str, pl.DataFrame]  # Records by format.
    lines: pl.DataFrame | None  # The other lines, as a block.
    last_line: int


def batches(source: Source, file: int, formats: Sequence[LogFormat], wrap_width: int | None) -> Iterator[Batch]:
    """Each scan has a fixed cost, so the few lines that a sieve leaves are gathered over many chunks."""
    cleaner = LineCleaner(source, file, wrap_width)
    sieves = [format for format in formats if format.sift] if source.expected_bytes >= SIFT_FROM_BYTES else []
    sieves = [] if wrap_width else sieves
    records: dict[str, list[pl.DataFrame]] = {}
    rest: list[bytes] = []
    numbers: list[pl.Series] = []
    done = batched = 0

    def batch() -> Batch:
        text = b"".join(rest)
        of_file = pl.lit(file, pl.UInt32).alias("file")
        sifted = {name: pl.concat(parts).select(of_file, pl.all()) for name, parts in records.items()}
        return Batch(sifted, cleaner.clean(text, pl.concat(numbers)) if text else None, done)

    for name, sifted in _sifted_chunks(line_chunks(source), sieves):
        if name:
            # Series, and not expressions: planning a query would take longer than this work.
            numbered = sifted.records.replace_column(0, sifted.records["line"] + (done + 1))
            records.setdefault(name, []).append(numbered)
        rest.append(sifted.rest)
        numbers.append(sifted.rest_lines + (done + 1))
        done += sifted.records.height + sifted.rest_lines.len()
        if done - batched >= _BATCH_LINES or sum(map(len, rest)) >= BLOCK_BYTES:
            yield batch()
            records, rest, numbers, batched = {}, [], [], done
    if done > batched:
        yield batch()


def _sifted_chunks(chunks: Iterator[bytes], sieves: Sequence[LogFormat]) -> Iterator[tuple[str | None, Sifted]]:
    threads = min(_MOST_THREADS, pl.thread_pool_size()) if sieves else 1
    with on_threads(threads) as executor:
        yield from executor.map(lambda chunk: _sift(chunk, sieves), chunks)


def _sift(chunk: bytes, sieves: Sequence[LogFormat]) -> tuple[str | None, Sifted]:
    for format in sieves:
        if format.sift and (sifted := format.sift(chunk)):
            return format.name, sifted
    return None, Sifted(pl.DataFrame(), chunk, pl.int_range(chunk.count(b"\n"), dtype=pl.UInt32, eager=True))
