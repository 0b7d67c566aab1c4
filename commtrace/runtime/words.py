"""Lists, counts and text from logs, as a reader sees them."""

import itertools
import re
from collections.abc import Iterable, Sequence

_MOST_LISTED = 6
# Control characters, bidirectional overrides and lone surrogates, with which a log could redraw a screen or hide text.
_UNPRINTABLE = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str, newlines: bool = False) -> str:
    return _UNPRINTABLE.sub("?", text if newlines else text.replace("\n", "?"))


def listed(items: Sequence[str]) -> str:
    """`a, b and c`, cut short if there are many."""
    if len(items) > _MOST_LISTED:
        return f"{', '.join(items[: _MOST_LISTED - 1])} and {len(items) - _MOST_LISTED + 1:,} more"
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def runs_of(numbers: Iterable[int]) -> str:
    """`0-7 and 12`."""
    spans = []
    for _, pairs in itertools.groupby(enumerate(sorted(set(numbers))), lambda pair: pair[1] - pair[0]):
        run = [str(number) for _, number in pairs]
        spans += [f"{run[0]}-{run[-1]}"] if len(run) > 2 else run
    return listed(spans)


def ranks_text(ranks: Iterable[int]) -> str:
    """`rank 3`, or `ranks 0-7 and 12`."""
    distinct = set(ranks)
    return f"rank{'s' * (len(distinct) > 1)} {runs_of(distinct)}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def joined(parts: Iterable[object], between: str = ", ") -> str:
    """Leaves out the parts that are unknown or empty."""
    return between.join(str(part) for part in parts if part)


def shortened(text: str, most: int = 80) -> str:
    return text if len(text) <= most else text[: most - 1] + "…"


def capitalised(text: str) -> str:
    return text[:1].upper() + text[1:]
