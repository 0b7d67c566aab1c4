"""The files behind a command's INPUT arguments, opened as plain bytes whether compressed or not."""

import contextlib
import dataclasses
import os
import re
import shutil
import stat
import sys
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import BinaryIO

from commtrace.parsers.io.compression import DamagedStream, decompressed, is_compressed, refuse_a_bomb
from commtrace.runtime.errors import InputError
from commtrace.runtime.files import text_encoding
from commtrace.runtime.scratch import scratch_folder, using_scratch
from commtrace.trace.store import is_saved_trace

HEAD_BYTES = 2**16
BLOCK_BYTES = 2**24
_USUAL_COMPRESSION = 10

# Control characters other than those that terminals use. Random bytes hold 9% of them, and text next to none.
_CONTROLS = bytes([*range(1, 7), *range(14, 27), *range(28, 32)])
_BINARY_SHARE = 0.03
# What people pack logs in, by its first bytes, with the way to get at the content.
_PACKINGS = {
    b"BZh": "compressed with bzip2; pipe it in, as in `bzcat FILE | commtrace parse -`",
    b"\xfd7zXZ\0": "compressed with xz; pipe it in, as in `xzcat FILE | commtrace parse -`",
    b"PK\3\4": "a zip archive, or a PyTorch checkpoint; if it holds logs, unpack it and give the folder",
    b"\x1f\x8b": "compressed twice; decompress it once",
}
# What is known and not read, with the way to something that is.
_UNREAD = {
    rb"^NVIDIA Tegra Profiler": "an Nsight Systems report; give what `nsys export --type sqlite` makes of it",
    rb"^SQLite format 3": "a database, but not Nsight Systems' export; make that with `nsys export --type sqlite`",
    rb'(?s)^\s*\{.*"schema": ?"[0-9.]+(?:-chakra[0-9.]*)?".*"nodes"': (
        "a PyTorch execution trace, which has no times; give the profiler's trace, or link the two with "
        "chakra_trace_link and convert the result with chakra_converter"
    ),
}
_TAR_MAGIC = slice(257, 262)


@dataclasses.dataclass(frozen=True)
class Source:
    path: Path
    name: str  # For messages.
    named: bool = True  # Given by name, and not merely found in a folder.
    is_saved_trace: bool = False
    # What reading has run into so far. It fills in the process that reads, which must pass it on to the Trace.
    warnings: list[str] = dataclasses.field(default_factory=list, compare=False)

    @cached_property
    def head(self) -> bytes:
        """The first bytes after decompression, for telling formats apart."""
        return b"" if self.is_saved_trace else next(self.blocks(HEAD_BYTES), b"")

    @property
    def head_text(self) -> str:
        text = self.head.decode(text_encoding(self.head), errors="replace")
        return text if "\n" in text else text.replace("\r", "\n")

    @cached_property
    def expected_bytes(self) -> int:
        """About how long the content is, for choosing how to read it."""
        try:
            with self.path.open("rb") as file:
                return self.path.stat().st_size * (_USUAL_COMPRESSION if is_compressed(file) else 1)
        except OSError:
            return 0

    @property
    def is_text(self) -> bool:
        if text_encoding(self.head) != "utf-8-sig":
            return True
        # A crash can leave a run of zeros in a log on a network file system.
        content = self.head.replace(b"\0", b"")
        controls = len(content) - len(content.translate(None, _CONTROLS))
        return controls < _BINARY_SHARE * len(content) and not _packing(self.head)

    def blocks(self, size_bytes: int = BLOCK_BYTES, *, at_newlines: bool = False) -> Iterator[bytes]:
        """The content in pieces of `size_bytes`. A compressed file that was cut short yields what it holds.

        With `at_newlines`, a piece runs on to the end of its line where that is cheap, which saves the caller a copy.
        """
        try:
            with self.path.open("rb") as file:
                if is_compressed(file):
                    if size_bytes > HEAD_BYTES:
                        refuse_a_bomb(file, self.name)
                    yield from _in_blocks(self._until_damage(decompressed(file, self.name)), size_bytes)
                else:
                    while block := file.read(size_bytes + (_to_newline(file, size_bytes) if at_newlines else 0)):
                        yield block
        except OSError as error:
            if self.named:
                raise _unreadable(self.name, error) from error
            self.warn(f"{self.name} was left out: cannot read ({error.strerror or error}).")

    def read(self) -> bytes:
        return b"".join(self.blocks(max(BLOCK_BYTES, self.expected_bytes)))

    def warn(self, warning: str) -> None:
        if warning not in self.warnings:
            self.warnings.append(warning)

    def _until_damage(self, pieces: Iterator[bytes]) -> Iterator[bytes]:
        try:
            yield from pieces
        except DamagedStream as damage:
            self.warn(f"{self.name} is {damage}; what comes before that point was read.")


@dataclasses.dataclass(frozen=True)
class StreamSource(Source):
    """One that can be read only once, of which the start was kept."""

    start: bytes = b""

    def blocks(self, size_bytes: int = BLOCK_BYTES, *, at_newlines: bool = False) -> Iterator[bytes]:
        return _in_blocks([self.start], size_bytes)


def why_unusable(source: Source) -> str | None:
    """For a source in which no format found anything: the error's text, unless it is simply text of another kind."""
    if not source.head and source.warnings:
        return f"{source.name}: damaged or unreadable from its first byte; copy it again"
    if not source.head_text.strip():
        return f"{source.name}: the file is empty; check that the job wrote its output there"
    if packing := _packing(source.head):
        return f"{source.name}: {packing}"
    if advice := next((advice for sign, advice in _UNREAD.items() if re.search(sign, source.head[:4096])), None):
        return f"{source.name}: {advice}"
    if not source.is_text:
        return f"{source.name}: a binary file of no known format; give the job's text log or a profiler trace"
    return None


def _packing(head: bytes) -> str | None:
    if head[_TAR_MAGIC] == b"ustar":
        return "a tar archive; unpack it and give the folder"
    return next((advice for magic, advice in _PACKINGS.items() if head.startswith(magic)), None)


def _to_newline(file: BinaryIO, ahead_bytes: int) -> int:
    position = file.tell()
    file.seek(position + ahead_bytes)
    further_bytes = len(file.readline(HEAD_BYTES))
    file.seek(position)
    return further_bytes


def _in_blocks(pieces: Iterable[bytes], size_bytes: int) -> Iterator[bytes]:
    held: list[bytes] = []
    held_bytes = 0
    for piece in pieces:
        held.append(piece)
        held_bytes += len(piece)
        if held_bytes >= size_bytes:
            data = b"".join(held)
            held_bytes %= size_bytes
            whole = len(data) - held_bytes
            yield from (data[start : start + size_bytes] for start in range(0, whole, size_bytes))
            held = [data[whole:]]
    if held_bytes:
        yield b"".join(held)


@contextlib.contextmanager
def sources_of(inputs: Sequence[Path]) -> Iterator[list[Source]]:
    """Every file among `inputs`, once. A saved trace is one source, and `-` is standard input."""
    with contextlib.ExitStack() as spools:
        found: dict[Path, Source] = {}
        for path in dict.fromkeys(inputs):
            for source in _named(path, spools):
                if (place := Path(os.path.realpath(source.path))) not in found or source.named:
                    found[place] = source
        yield list(found.values())


def _named(path: Path, spools: contextlib.ExitStack) -> list[Source]:
    try:
        if str(path) == "-":
            return [_spooled(sys.stdin.buffer, spools, "standard input")]
        mode = path.stat().st_mode
        if stat.S_ISDIR(mode) and not is_saved_trace(path):
            if sources := sources_in(path):
                return sources
            raise InputError(f"{path}: the folder holds no files; check the path")
        if stat.S_ISDIR(mode) or stat.S_ISREG(mode):
            return [Source(path, _name_of(path), is_saved_trace=stat.S_ISDIR(mode))]
        if not stat.S_ISFIFO(mode):
            raise InputError(f"{path}: a device or socket, not a file; give a file, a folder or - for standard input")
        with path.open("rb") as pipe:
            return [_spooled(pipe, spools, _name_of(path))]
    except FileNotFoundError:
        raise InputError(f"{path}: no such file or folder; check the path") from None
    except OSError as error:
        raise _unreadable(str(path), error) from error


def _name_of(path: Path) -> str:
    """JSON and Arrow take only valid UTF-8."""
    return os.fsencode(path).decode(errors="backslashreplace")


def _spooled(stream: BinaryIO, spools: contextlib.ExitStack, name: str) -> Source:
    """A pipe can be read only once, and by one process, so it is copied to a file."""
    spool = spools.enter_context(scratch_folder()) / "input"
    with using_scratch(spool.parent.parent), spool.open("wb") as copy:
        shutil.copyfileobj(stream, copy, BLOCK_BYTES)
    return Source(spool, name)


def sources_in(folder: Path) -> list[Source]:
    try:
        return list(_in_folder(folder, set()))
    except OSError as error:
        raise _unreadable(str(folder), error) from error


def _in_folder(folder: Path, visited: set[Path]) -> Iterator[Source]:
    """The files under `folder`, but no hidden ones, pipes or broken links. `visited` ends a loop of links."""
    visited.add(folder.resolve())
    for child in sorted(folder.iterdir()):
        if child.name.startswith("."):
            continue
        try:
            if child.is_file() or (child.is_dir() and is_saved_trace(child)):
                yield Source(child, _name_of(child), named=False, is_saved_trace=child.is_dir())
            elif child.is_dir() and child.resolve() not in visited:
                yield from _in_folder(child, visited)
        except OSError:  # Reading it fails in the same way, and warns.
            yield Source(child / "unreadable", _name_of(child), named=False)


def _unreadable(name: str, error: OSError) -> InputError:
    return InputError(f"{name}: cannot read ({error.strerror or error}); check the path and its permissions")
