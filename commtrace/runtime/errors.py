"""The errors that a user can cause. Each message is one line that names the cause and the fix."""

import difflib
from collections.abc import Iterable


class CommtraceError(Exception):
    """Base of every error that commtrace raises on purpose."""

    exit_status = 1


class InputError(CommtraceError):
    """A file, or the run that it describes, cannot be used."""


class UsageError(CommtraceError):
    """The call is wrong: an unknown name, or a value out of range."""

    exit_status = 2


def unknown_name(what: str, name: str, known: Iterable[str]) -> str:
    """The message for a name that is not among the known ones."""
    names = list(known)
    close = difflib.get_close_matches(name.lower(), names, n=1)
    hint = f" (did you mean {close[0]}?)" if close else ""
    return f"unknown {what} {name!r}{hint}; known: {', '.join(names)}"
