"""What `--assume` takes: KEY=VALUE, or a file that describes the run as it was recorded."""

import json
import os.path
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from commtrace.parsers.assume.configs import facts_in_config, is_deepspeed_config, json_in
from commtrace.parsers.formats.description import described_facts
from commtrace.runtime.errors import UsageError
from commtrace.runtime.files import MAX_TYPED_BYTES, read_text
from commtrace.runtime.values import parse_path
from commtrace.trace.facts import Facts
from commtrace.trace.vocabulary import facts_from


def assumed_facts(items: Iterable[str | Path]) -> Facts:
    """Later items win."""
    facts = Facts()
    for item in items:
        facts = facts.overlay(_one(item))
    return facts


def file_of(item: str | Path) -> Path | None:
    """The file that an item names, or None for KEY=VALUE."""
    path = parse_path(item)
    if isinstance(item, str) and "=" in item and not os.path.isfile(path):  # noqa: PTH113 (Path's raises on a long name)
        return None
    if not os.path.exists(path):  # noqa: PTH110
        raise UsageError(f"--assume {item}: no such file; give KEY=VALUE or the path of a run description or config")
    return path / "config.json" if path.is_dir() else path  # A Hugging Face model's folder.


def _one(item: str | Path) -> Facts:
    if (path := file_of(item)) is None:
        name, _, value = str(item).partition("=")
        return facts_from({name: value})
    if path.is_file() and path.stat().st_size > MAX_TYPED_BYTES:
        raise UsageError(f"--assume {path}: too large for a run description or config; give a log as an input")
    text = read_text(path)
    return facts_in_config(config, str(path)) if (config := json_in(text)) else described_facts(text, str(path))


def deepspeed_config_in(items: Iterable[str | Path]) -> dict[str, Any] | None:
    """The last one, among items that `assumed_facts` has accepted."""
    documents = (json.loads(json_in(read_text(path)) or "{}") for path in map(file_of, items) if path)
    return next((each for each in reversed([*documents]) if is_deepspeed_config(each)), None)
