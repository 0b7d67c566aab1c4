"""What an email, a chat, an editor or a terminal did to a log that was copied out of it, told from its first lines."""

import itertools
import re
from collections import Counter

_MOST_LINES = 0.8
_LEAST_INDENT = 4
_LEAST_WIDTH = 60
# "[5100] ", "5100: ", "5100 | " or "  5100\t" (cat -n)
_LINE_NUMBER = r" *(?:\[([0-9]{1,9})\] |([0-9]{1,9})(?:: ?| ?\| ?|\t| {1,2}))"
# "head-node: ". With a digit in its name a host is known at once; see `lines`.
_PLAIN_HOST = re.compile(r"([a-z][a-z_.-]*): (.*)")
_LABELLED = re.compile(r" *[\w.-]+: |\[")


def margin_of(head: str) -> str | None:
    """The pattern of the quote marks, line numbers or indent before each line. Megatron starts some with `>` itself."""
    lines, margin = [line for line in _lines(head) if not line.lstrip().startswith("```")], ""
    quoted = [line for line in lines if line.lstrip(" ").startswith(">")]
    if len(quoted) >= _MOST_LINES * len(lines) > 0:
        margin = f"{_shortest_start(quoted, '[ >]*>')} ?"
    if _are_numbered([re.sub(f"^{margin}", "", line) for line in lines]):
        return f"^{margin}{_LINE_NUMBER}"
    if not margin and len((indent := _shortest_start(lines, "[ \t]*")).expandtabs()) >= _LEAST_INDENT:
        margin = indent
    return f"^{margin}" if margin else None


def plain_hosts(head: str) -> set[str]:
    """Words that pdsh put before most lines. A metric, as in `step: 10`, is always followed by a number."""
    lines = _lines(head)
    labelled = [match for line in lines if (match := _PLAIN_HOST.match(line))]
    before_words = {match[1] for match in labelled if re.match(r"[^\d\s]", match[2])}
    hosts = {host: n for host, n in Counter(match[1] for match in labelled).items() if n > 2 and host in before_words}
    return set(hosts) if 2 * sum(hosts.values()) >= len(lines) else set()


def wrap_width(lines: list[str]) -> int | None:
    """The width at which a terminal may have broken them. A table's rows are equally long too, so it is a guess."""
    width = max(map(len, lines), default=0)
    followers = [after for line, after in itertools.pairwise(lines) if len(line) == width and after]
    own_starts = sum(bool(_LABELLED.match(after)) for after in followers)
    return width if width >= _LEAST_WIDTH and 2 * own_starts < len(followers) else None


def breaks_words(lines: list[str], width: int) -> bool:
    joints = (line[-1] + after[:1] for line, after in itertools.pairwise(lines) if len(line) == width)
    return any(re.fullmatch("[a-z_]{2}|[0-9]{2}", joint) for joint in joints)


def _lines(head: str) -> list[str]:
    return [line for line in head.splitlines() if line.strip()]


def _are_numbered(lines: list[str]) -> bool:
    """Ranks that each print one line count up too, but from 0."""
    numbers = [int(match[1] or match[2]) for line in lines if (match := re.match(_LINE_NUMBER, line))]
    counting = sum(later == earlier + 1 for earlier, later in itertools.pairwise(numbers))
    return len(lines) > 2 and counting >= _MOST_LINES * (len(lines) - 1) and 0 not in numbers


def _shortest_start(lines: list[str], pattern: str) -> str:
    return min((match[0] for line in lines if (match := re.match(pattern, line))), key=len, default="")[:80]
