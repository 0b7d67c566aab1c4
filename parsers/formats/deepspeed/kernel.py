"""The compiled scanner of `comm op` lines. It takes only a line that is exactly as DeepSpeed prints it.

Each helper takes a position in the text and returns the one after what it read, or -1, which it also passes on.
`words` is the same memory as `text`, seen as the 64-bit word that starts at each byte.
"""

import numpy as np
from numpy.typing import NDArray

from commtrace.runtime.jit import kernel

Bytes = NDArray[np.uint8]
Words = NDArray[np.int64]
Literal = tuple[int, ...]

# Rows of the two arrays of results.
LINE, STAMP_MS, LABEL, MEMBERS, SIZE_BYTES = range(5)
TIME_MS, ALGBW_GBPS, BUSBW_GBPS = range(3)
NAME_SLOTS = 4096
SHORTEST_CALL_BYTES = 150
# Longer than launchers' labels, and shorter than another format's line that lacks its newline.
_LONGEST_PREFIX = 64
_NEWLINE, _RETURN, _BLANK, _DOT, _ZERO, _OPEN, _CLOSE, _COMMA = b"\n\r .0[],"
_MONTH_STARTS = np.array([0, 31, 59, 90, 120, 151, 181, 212, 243, 273, 304, 334, 365])


def _literal(text: bytes) -> Literal:
    """Its length, then its words, of which the last overlaps the one before. It must have eight bytes or more."""
    starts = [*range(0, len(text) - 8, 8), len(text) - 8]
    return (len(text), *(int(np.frombuffer(text, np.int64, 1, start)[0]) for start in starts))


def _byte_set(members: bytes) -> NDArray[np.bool_]:
    return np.isin(np.arange(256), list(members))


_LOGGER = _literal(b"] [INFO] [logging.py:")
_RANK = _literal(b":log_dist] [Rank 0] ")
_OLD_RANK = _literal(b"rank=0 | ")
_COMM_OP = _literal(b"comm op: ")
_CALLER = _literal(b" | [Caller Func: ")
_TIME = _literal(b" | time (ms): ")
_SIZE = _literal(b" | msg size: ")
_ALGBW = _literal(b" | algbw (Gbps): ")
_BUSBW = _literal(b" | busbw (Gbps): ")
_GROUP = _literal(b" | group: [")
_DIGITS = b"0123456789"
_LETTERS = b"_" + bytes(range(65, 91)) + bytes(range(97, 123))
_NAME_START, _NAME, _FUNCTION, _RANKS, _NUMBER = range(5)
_SETS = np.array(
    [
        _byte_set(members)
        for members in (_LETTERS, _LETTERS + _DIGITS + b".", _LETTERS + _DIGITS + b".<>", _DIGITS + b", ", _DIGITS)
    ]
)
_UNIT_SHIFTS = np.array([10 * (b"KMGT".find(byte) + 1) for byte in range(256)])


@kernel
def _after(words: Words, at: int, literal: Literal) -> int:
    length = literal[0]
    if at < 0 or at + length - 8 >= words.size:
        return -1
    differences = 0
    for index in range(1, len(literal)):
        differences |= words[np.uint64(at + min(8 * index - 8, length - 8))] ^ literal[index]
    return -1 if differences else at + length


@kernel
def _after_run(text: Bytes, at: int, byte_set: int) -> int:
    """One or more bytes of the set."""
    end = at
    while end >= 0 and _SETS[byte_set, text[np.uint64(end)]]:
        end += 1
    return end if end > at else -1


@kernel
def _digit(text: Bytes, at: int) -> int:
    """Above 9 for any other byte."""
    return (np.int64(text[np.uint64(at)]) - _ZERO) & 0xFF  # type: ignore[return-value]


@kernel
def _integer(text: Bytes, at: int, most_digits: int) -> tuple[int, int]:
    end, value = at, 0
    while at >= 0 and _digit(text, end) <= 9:
        value = 10 * value + _digit(text, end)
        end += 1
    return (end if at < end <= at + most_digits else -1), value


@kernel
def _hundredths(text: Bytes, at: int, most_digits: int, least_decimals: int) -> tuple[int, int]:
    at, whole = _integer(text, at, most_digits)
    if at < 0 or text[at] != _DOT:
        return (-1 if least_decimals else at), 100 * whole
    end, decimals = _integer(text, at + 1, 2)
    if end - at - 1 < least_decimals:
        return -1, 0
    return end, 100 * whole + (decimals if end - at == 3 else 10 * decimals)


@kernel
def _size(text: Bytes, at: int) -> tuple[int, int]:
    at, hundredths = _hundredths(text, at, 4, 0)
    if at < 0:
        return -1, 0
    at += text[at] == _BLANK
    shift = _UNIT_SHIFTS[text[at]]
    at += shift > 0
    return (at + 1 if text[at] == ord("B") else -1), ((hundredths << shift) + 50) // 100


@kernel
def _field(text: Bytes, at: int, digits: int, separator: int) -> int:
    """A number of a timestamp and the byte after it, or a figure that no timestamp can hold."""
    value = 0
    for offset in range(digits):
        digit = _digit(text, at + offset)
        value = 10 * value + (digit if digit <= 9 else 10**6)
    return value if text[np.uint64(at + digits)] == separator else 10**6


@kernel
def _stamp(text: Bytes, start: int) -> tuple[int, int]:
    """Past any launcher's prefix and `[2025-03-01 10:00:00,123`, with its milliseconds since 1970."""
    at = start
    while text[at] != _OPEN or at + 25 >= text.size or text[at + 5] != ord("-"):
        if text[at] == _NEWLINE or text[at] == _RETURN or at - start == _LONGEST_PREFIX:
            return -1, 0
        at += 1
    year, month = _field(text, at + 1, 4, ord("-")), _field(text, at + 6, 2, ord("-"))
    day, hour = _field(text, at + 9, 2, _BLANK), _field(text, at + 12, 2, ord(":"))
    minute, second = _field(text, at + 15, 2, ord(":")), _field(text, at + 18, 2, _COMMA)
    millisecond = _field(text, at + 21, 3, _CLOSE)
    if not (2000 <= year < 2100 and 1 <= month <= 12 and hour < 24 and max(minute, second) < 60 and millisecond < 1000):
        return -1, 0
    if not 1 <= day <= _MONTH_STARTS[month] - _MONTH_STARTS[month - 1] + (month == 2 and year % 4 == 0):
        return -1, 0
    leap_days = (year - 1968 - (month <= 2)) // 4
    days = 365 * (year - 1970) + leap_days + _MONTH_STARTS[month - 1] + day - 1
    return at + 24, (((days * 24 + hour) * 60 + minute) * 60 + second) * 1000 + millisecond


@kernel
def _after_label(text: Bytes, words: Words, at: int) -> int:
    if at < 0 or not _SETS[_NAME_START, text[at]]:
        return -1
    at = _after_run(text, at, _NAME)
    caller = _after_run(text, _after(words, at, _CALLER), _FUNCTION)
    return caller + 1 if caller >= 0 and text[caller] == _CLOSE else at


@kernel
def _slot_of(words: Words, start: int, end: int, names: Words) -> int:
    """The row of `names`, an open hash table of spans of the text, that holds this text; -1 if the table is full.

    Words are read so that the last ends with the span, and the bytes before a short one are always the same literal.
    """
    code = end - start
    for at in range(end - 8, start - 8, -8):
        code = (code ^ words[np.uint64(at)]) * 0x2545F4914F6CDD1D
    for probe in range(16):
        slot = ((code >> 40) + probe) % NAME_SLOTS
        if names[slot, 1] == 0:
            names[slot, 0], names[slot, 1] = start, end
        differences = (names[slot, 1] - names[slot, 0]) ^ (end - start)
        for back in range(8, (0 if differences else end - start + 8), 8):
            differences |= words[np.uint64(end - back)] ^ words[np.uint64(names[slot, 1] - back)]
        if not differences:
            return slot
    return -1


@kernel
def sift_calls(
    text: Bytes,
    words: Words,
    integers: Words,
    decimals: NDArray[np.float64],
    names: Words,
    rest: Bytes,
    rest_lines: Words,
) -> tuple[int, int, int]:
    """Parts `text`, which ends with a newline. Returns the counts of calls, of bytes in `rest` and of its lines.

    `integers` (5 rows) and `decimals` (3 rows) get a column per call; LABEL and MEMBERS (or -1) are rows of `names`,
    which comes in as zeros. `rest` and `rest_lines` need room for all of `text`.
    """
    start = calls = rest_bytes = others = 0
    while start < text.size:
        at, stamp_ms = _stamp(text, start)
        at = _after(words, _after_run(text, _after(words, at, _LOGGER), _NUMBER), _RANK)
        label_start = _after(words, max(at, _after(words, at, _OLD_RANK)), _COMM_OP)
        label_end = _after_label(text, words, label_start)
        at, time = _hundredths(text, _after(words, label_end, _TIME), 12, 2)
        at, size_bytes = _size(text, _after(words, at, _SIZE))
        at, algbw = _hundredths(text, _after(words, at, _ALGBW), 12, 2)
        at = max(_after(words, at, _BUSBW), _after(words, at + 1, _BUSBW) if at >= 0 and text[at] == _BLANK else -1)
        at, busbw = _hundredths(text, at, 12, 2)
        members = -1
        ranks = _after(words, at, _GROUP)
        if ranks >= 0:
            at = _after_run(text, ranks, _RANKS) if _digit(text, ranks) <= 9 else -1
            members = _slot_of(words, ranks, at, names) if at >= 0 and text[at] == _CLOSE else -1
            at = at + 1 if members >= 0 else -1
        while at >= 0 and (text[at] == _BLANK or text[at] == _RETURN):
            at += 1
        label = _slot_of(words, label_start, label_end, names) if at >= 0 and text[at] == _NEWLINE else -1
        if label >= 0:
            integers[LINE, calls], integers[STAMP_MS, calls] = calls + others, stamp_ms
            integers[LABEL, calls], integers[MEMBERS, calls], integers[SIZE_BYTES, calls] = label, members, size_bytes
            decimals[TIME_MS, calls] = time / 100
            decimals[ALGBW_GBPS, calls], decimals[BUSBW_GBPS, calls] = algbw / 100, busbw / 100
            start, calls = at + 1, calls + 1
            continue
        rest_lines[others] = calls + others
        others += 1
        while True:
            rest[rest_bytes] = text[start]
            start, rest_bytes = start + 1, rest_bytes + 1
            if text[start - 1] == _NEWLINE:
                break
    return calls, rest_bytes, others
