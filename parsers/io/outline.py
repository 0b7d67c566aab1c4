"""Settings that a job printed as indented YAML or JSON. Other output tears them, so no strict reader will do."""

import re

# "  hidden_size: 4096" or '  "hidden_size": 4096,' or "  - mlp"
_ENTRY = re.compile(r'(?P<indent> *)(?:"?(?P<key>\w+)"?:(?: +|$)|- +)(?P<value>.*?),?\s*')
_AS_PYTHON = {"true": "True", "false": "False", "null": "None"}


def outline_of(text: str) -> dict[str, str]:
    """Each value by its dotted path, as Python's `str` would give it. A list's items are joined by commas."""
    values: dict[str, str] = {}
    above: list[tuple[int, str]] = []
    for entry in filter(None, map(_ENTRY.fullmatch, text.split("\n"))):
        value = as_python(entry["value"])
        if entry["key"]:
            indent = len(entry["indent"])
            above = [*(parent for parent in above if parent[0] < indent), (indent, entry["key"])]
        path = ".".join(key for _, key in above)
        if entry["key"]:
            values.setdefault(path, value)
        elif path:
            values[path] = ", ".join(filter(None, (values[path], value)))
    return values


def section_of(values: dict[str, str], name: str) -> dict[str, str]:
    return {path.removeprefix(f"{name}."): value for path, value in values.items() if path.startswith(f"{name}.")}


def as_python(text: str) -> str:
    return _AS_PYTHON.get(text, text.strip("\"'{"))
