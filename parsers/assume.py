"""What `--assume` takes: KEY=VALUE, or a file that describes the run as it was recorded."""

from collections.abc import Iterable
from pathlib import Path

from commtrace.parsers.formats.description import described_facts
from commtrace.runtime.errors import UsageError
from commtrace.runtime.files import read_text
from commtrace.trace.facts import Facts
from commtrace.trace.vocabulary import facts_from


def assumed_facts(items: Iterable[str | Path]) -> Facts:
    """Later items win."""
    facts = Facts()
    for item in items:
        facts = facts.overlay(_one(item))
    return facts


def _one(item: str | Path) -> Facts:
    if isinstance(item, str) and "=" in item and not Path(item).is_file():
        name, _, value = item.partition("=")
        return facts_from({name: value})
    if not Path(item).exists():
        raise UsageError(f"--assume {item}: no such file; give KEY=VALUE or the path of a run description or config")
    return described_facts(read_text(Path(item)), str(item))
