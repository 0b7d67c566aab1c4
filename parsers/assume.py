"""What `--assume` takes: KEY=VALUE, or a file that describes the run as it was recorded."""

import os.path
from collections.abc import Iterable
from pathlib import Path

from commtrace.parsers.configs import facts_in_config
from commtrace.parsers.formats.description import described_facts
from commtrace.runtime.errors import InputError, UsageError
from commtrace.runtime.files import decode_text
from commtrace.trace.facts import Facts
from commtrace.trace.vocabulary import facts_from

# A config with a label for each of 20,000 classes has about a megabyte.
_MAX_FILE_BYTES = 2**24


def assumed_facts(items: Iterable[str | Path]) -> Facts:
    """Later items win."""
    facts = Facts()
    for item in items:
        facts = facts.overlay(_one(item))
    return facts


def _one(item: str | Path) -> Facts:
    if isinstance(item, str) and "=" in item and not os.path.isfile(item):  # noqa: PTH113 (Path's raises on a long name)
        name, _, value = item.partition("=")
        return facts_from({name: value})
    path = Path(item)
    if not os.path.exists(path):  # noqa: PTH110
        raise UsageError(f"--assume {item}: no such file; give KEY=VALUE or the path of a run description or config")
    if path.is_dir():  # A Hugging Face model's folder.
        path /= "config.json"
    text = _text_of(path)
    return facts_in_config(text, str(path)) if text.lstrip().startswith("{") else described_facts(text, str(path))


def _text_of(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(_MAX_FILE_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path}: cannot read ({error.strerror}); check the path") from error
    if len(data) > _MAX_FILE_BYTES:
        raise UsageError(f"--assume {path}: too large for a run description or config; give a log as an input")
    return decode_text(data)
