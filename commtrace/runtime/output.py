"""The one writer. A file appears whole or not at all, and replaces only an earlier output of its own kind."""

import contextlib
import dataclasses
import gzip
import os
import shutil
import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import IO, NamedTuple, cast

from commtrace.runtime.errors import InputError, UsageError
from commtrace.runtime.files import DAMAGED, decode_text, decompressing
from commtrace.runtime.scratch import temporary_folder
from commtrace.runtime.values import parse_path

_HEAD_BYTES = 2**12


class OutputKind(NamedTuple):
    name: str  # As in "a saved trace".
    recognises: Callable[[Path], bool]
    is_folder: bool = False


def text_kind(name: str, mark: str) -> OutputKind:
    """Files that hold `mark` near their start."""
    return OutputKind(name, lambda path: mark in decode_text(head_of(path, _HEAD_BYTES)))


def head_of(path: Path, size_bytes: int) -> bytes:
    """Decompressed. Empty if the file is damaged."""
    with path.open("rb") as file, contextlib.suppress(*DAMAGED):
        return decompressing(file).read(size_bytes)
    return b""


def is_standard_output(path: str | Path | None) -> bool:
    """`-`, or any name of what standard output is open on, such as /dev/stdout."""
    return str(path) == "-" or (path is not None and _descriptor_of(Path(path)) == 1)


def _descriptor_of(path: Path) -> int | None:
    """Renaming over a file that the shell opened for this process would lose what `>>` was meant to keep."""
    with contextlib.suppress(OSError):
        if path.parent.resolve() == Path("/dev/fd").resolve() and path.name.isdigit():
            return int(path.name)
        if path.is_symlink() or not path.is_file():
            return next((n for n in (1, 2) if os.path.samestat(path.stat(), os.fstat(n))), None)
    return None


@dataclasses.dataclass(frozen=True)
class Output:
    """A place to write to. Make it with `Output.at` before the work, so that a wrong path wastes none."""

    path: Path
    kind: OutputKind

    @classmethod
    def at(cls, path: str | Path, kind: OutputKind, inputs: Iterable[str | Path] = ()) -> "Output":
        output = cls(parse_path(path), kind)
        with output._failures_named():
            output._check(inputs)
        return output

    def write_text(self, text: str) -> None:
        with self.file() as file:
            file.write(text.encode(errors="replace"))

    @contextlib.contextmanager
    def file(self) -> Iterator[IO[bytes]]:
        """Compressed if its name ends in .gz."""
        with self._failures_named(), contextlib.ExitStack() as stack:
            if str(self.path) == "-":
                file = sys.stdout.buffer
                stack.callback(file.flush)
            elif (descriptor := _descriptor_of(self.path)) is not None:
                file = stack.enter_context(os.fdopen(descriptor, "wb", closefd=False))
            else:
                file = stack.enter_context(
                    (self.path if self._is_stream else stack.enter_context(self._new())).open("wb")
                )
            if self.path.suffix == ".gz":
                file = cast("IO[bytes]", stack.enter_context(gzip.GzipFile("", "wb", fileobj=file, mtime=0)))
            yield file

    @contextlib.contextmanager
    def folder(self) -> Iterator[Path]:
        with self._failures_named(), self._new() as folder:
            folder.mkdir()
            yield folder

    @property
    def _is_stream(self) -> bool:
        path = self.path
        special = path.exists() and not (path.is_file() or path.is_dir())
        return str(path) == "-" or special or _descriptor_of(path) is not None

    def _check(self, inputs: Iterable[str | Path] = ()) -> None:
        path, kind = self.path, self.kind
        if self._is_stream:
            if kind.is_folder:
                raise UsageError(f"{kind.name} is a folder, which a stream cannot hold; give -o a path")
            return
        try:
            size_bytes = path.stat().st_size
        except FileNotFoundError:
            return
        target = path.resolve()
        if any(Path(os.path.realpath(source)).is_relative_to(target) for source in inputs):
            raise UsageError(f"{path}: writing there would replace an input; choose another path")
        is_empty = not any(path.iterdir()) if path.is_dir() else not size_bytes
        if path.is_dir() != kind.is_folder or not (is_empty or kind.recognises(path)):
            refusal = InputError if kind.is_folder else UsageError  # Scripts know each by its exit status.
            raise refusal(f"{path}: exists and holds something other than {kind.name}; choose another path")
        if not os.access(path, os.W_OK):
            raise InputError(f"{path}: is read-only, so it is left alone; choose another path")

    @contextlib.contextmanager
    def _new(self) -> Iterator[Path]:
        """A path that becomes this output's if the block succeeds."""
        path = Path(os.path.realpath(self.path))
        path.parent.mkdir(parents=True, exist_ok=True)
        with temporary_folder(path.parent, ".commtrace-") as folder:
            new = folder / "new"
            yield new
            self._check()  # The work may have taken hours.
            _keep_access(path, new)
            if path.is_dir():
                _swap_folders(path, new)
            else:
                new.replace(path)

    @contextlib.contextmanager
    def _failures_named(self) -> Iterator[None]:
        try:
            yield
        except BrokenPipeError:
            raise
        except OSError as error:
            where = "standard output" if str(self.path) == "-" else self.path
            raise InputError(f"{where}: cannot write ({error.strerror or error}); choose another path") from error


def _keep_access(old: Path, new: Path) -> None:
    if not old.exists():
        return
    for child in new.iterdir() if new.is_dir() else ():
        _keep_access(old / child.name, child)
    with contextlib.suppress(OSError, AttributeError):  # Only a member may give a file to a group.
        os.chown(new, -1, old.stat().st_gid)
    shutil.copymode(old, new)


def _swap_folders(path: Path, new: Path) -> None:
    """The old folder waits outside the temporary one until the new is in place, so that no kill can lose both."""
    previous = path.rename(new.parent.with_suffix(".previous"))
    try:
        new.rename(path)
    except BaseException:
        previous.rename(path)
        raise
    previous.rename(new)
