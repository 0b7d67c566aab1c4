"""The fast way through a large log: `comm op` lines go straight from bytes to records."""

import polars as pl

from commtrace.parsers.contract import Sifted
from commtrace.parsers.formats.deepspeed.records import RECORDS, Record


def sift(chunk: bytes) -> Sifted | None:
    if b"comm op: " not in chunk:
        return None
    import numpy as np

    from commtrace.parsers.formats.deepspeed import kernel

    text = np.frombuffer(chunk, np.uint8)
    words = np.ndarray(text.size - 7, np.int64, chunk, strides=1)
    # Pages that are never written cost nothing.
    most_calls = text.size // kernel.SHORTEST_CALL_BYTES + 1
    integers, decimals = np.empty((5, most_calls), np.int64), np.empty((3, most_calls))
    names = np.zeros((kernel.NAME_SLOTS, 2), np.int64)
    rest, rest_lines = np.empty_like(text), np.empty(text.size, np.int64)
    calls, rest_bytes, others = kernel.sift_calls(text, words, integers, decimals, names, rest, rest_lines)

    slots = np.flatnonzero(names[:, 1])
    spellings = pl.Series([None, *(chunk[start:end].decode() for start, end in names[slots])], dtype=pl.Categorical)
    positions = np.zeros(kernel.NAME_SLOTS + 1, np.uint32)  # The last is for -1, and so stays that of the null.
    positions[slots] = np.arange(1, slots.size + 1)
    integers, decimals = integers[:, :calls], decimals[:, :calls]
    columns = {
        "line": integers[kernel.LINE].astype(np.uint32),
        "stamp_ms": integers[kernel.STAMP_MS],
        "label": spellings.gather(positions[integers[kernel.LABEL]]),
        "members": spellings.gather(positions[integers[kernel.MEMBERS]]),
        "printed_bytes": integers[kernel.SIZE_BYTES],
        "printed_ms": decimals[kernel.TIME_MS],
        "algbw_gbps": decimals[kernel.ALGBW_GBPS],
        "busbw_gbps": decimals[kernel.BUSBW_GBPS],
    }
    same = {"record": Record.CALL.value, "repeats": 1}
    records = pl.DataFrame(columns).select(
        name if name in columns else pl.lit(same.get(name), dtype).alias(name)
        for name, dtype in RECORDS.items()
        if name != "file"
    )
    return Sifted(records, rest[:rest_bytes].tobytes(), pl.Series(rest_lines[:others].astype(np.uint32)))
