"""The files behind a command's INPUT arguments, opened as plain bytes whether compressed or not."""

import contextlib
import dataclasses
import gzip
import shutil
import sys
import tempfile
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import BinaryIO, cast

from commtrace.runtime.errors import InputError
from commtrace.trace.store import is_saved_trace

HEAD_BYTES = 2**16
BLOCK_BYTES = 2**24


@dataclasses.dataclass(frozen=True)
class Source:
    path: Path
    name: str  # For messages.
    named: bool = True  # Given by name, and not merely found in a folder.

    @cached_property
    def head(self) -> bytes:
        """The first bytes after decompression, for telling formats apart."""
        return next(self.blocks(HEAD_BYTES), b"")

    def blocks(self, size_bytes: int = BLOCK_BYTES) -> Iterator[bytes]:
        """The content in pieces. A compressed file that was cut short yields what it holds."""
        try:
            with self.path.open("rb") as file:
                stream = cast(BinaryIO, gzip.GzipFile(fileobj=file)) if file.peek(2)[:2] == b"\x1f\x8b" else file
                yield from iter(lambda: stream.read(size_bytes), b"")
        except OSError as error:
            raise InputError(f"{self.name}: cannot read ({error.strerror or error}); check the path") from error

    def read(self) -> bytes:
        return b"".join(self.blocks())


@contextlib.contextmanager
def sources_of(inputs: Sequence[Path]) -> Iterator[list[Source]]:
    """Every file among `inputs`, once. A saved trace is one source, and `-` is standard input."""
    with tempfile.TemporaryDirectory(prefix="commtrace-") as scratch:
        found = [source for path in inputs for source in _expand(path, Path(scratch))]
        yield list({source.path.resolve(): source for source in found}.values())


def _expand(path: Path, scratch: Path, named: bool = True) -> Iterator[Source]:
    if named and str(path) == "-":
        with (scratch / "stdin").open("wb") as copy:
            shutil.copyfileobj(sys.stdin.buffer, copy)
        yield Source(scratch / "stdin", "standard input")
    elif path.is_dir() and not is_saved_trace(path):
        for child in sorted(path.iterdir()):
            if not child.name.startswith("."):
                yield from _expand(child, scratch, named=False)
    elif path.exists():
        yield Source(path, str(path), named)
    elif named:
        raise InputError(f"{path}: no such file or folder; check the path")
