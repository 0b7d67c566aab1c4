"""The errors that a user can cause. Each message is one line that names the cause and the fix."""

import contextlib
import difflib
from collections.abc import Iterable, Iterator


class CommtraceError(Exception):
    """Base of every error that commtrace raises on purpose."""

    exit_status = 1


class InputError(CommtraceError):
    """A file, or the run that it describes, cannot be used."""


class UsageError(CommtraceError):
    """The call is wrong: an unknown name, or a value out of range."""

    exit_status = 2


@contextlib.contextmanager
def blaming(where: object) -> Iterator[None]:
    """Puts `where` in front of any error. What a file says wrongly is bad input, whatever it would be as a flag."""
    try:
        yield
    except CommtraceError as error:
        raise InputError(f"{where}: {error}") from error


def check_version(found: object, known: int, what: str, where: object) -> None:
    """`what` is the kind of file, in the plural. Each version up to the `known` one is read."""
    if str(found) not in map(str, range(1, known + 1)):
        raise InputError(
            f"{where}: this release reads {what} of version {known}, not {found!r}; correct that, or upgrade commtrace"
        )


def unknown_name(what: str, name: str, known: Iterable[str]) -> str:
    """The message for a name that is not among the known ones."""
    names = list(known)
    close = difflib.get_close_matches(name.lower(), names, n=1)
    hint = f" (did you mean {close[0]}?)" if close else ""
    return f"unknown {what} {name!r}{hint}; known: {', '.join(names)}"


def one_of(what: str, spelling: str, known: Iterable[str]) -> str:
    """The known name that `spelling` means, in any case and with underscores or spaces for hyphens."""
    names, name = list(known), "-".join(spelling.lower().replace("_", " ").split())
    if name not in names:
        raise UsageError(unknown_name(what, spelling, names))
    return name
