"""Writing without ever leaving half a file, and reading the small files that people type."""

import codecs
import contextlib
import csv
import gzip
import io
import os
import shutil
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, cast

from commtrace.runtime.errors import InputError

# Word processors and chat tools put these in place of the plain characters that TOML needs.
_TYPOGRAPHY = str.maketrans({"\u201c": '"', "\u201d": '"', "\u2018": "'", "\u2019": "'", "\u00a0": " "})


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a temporary path for a file or a folder, which becomes `path` only if the block succeeds."""
    try:
        if path.exists() and not (path.is_file() or path.is_dir()):
            yield path  # A device or pipe, such as /dev/stdout, cannot be renamed over.
            return
        path = path.resolve()
        path.parent.mkdir(parents=True, exist_ok=True)
        temporary = path.with_name(f".{path.name}.{os.getpid()}.partial")
        try:
            yield temporary
            _swap(temporary, path)
        finally:
            _remove(temporary)
    except OSError as error:
        raise InputError(f"{path}: cannot write ({error.strerror or error}); choose another path") from error


def _swap(temporary: Path, path: Path) -> None:
    if not (temporary.is_dir() and path.is_dir()):
        temporary.replace(path)
        return
    previous = path.rename(temporary.with_suffix(".previous"))
    try:
        temporary.rename(path)
    except BaseException:
        previous.rename(path)
        raise
    _remove(previous)


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


@contextlib.contextmanager
def writing(path: Path) -> Iterator[IO[bytes]]:
    """A file that appears whole or not at all, compressed if its name ends in .gz."""
    with replacing(path) as temporary, (gzip.open if path.suffix == ".gz" else open)(temporary, "wb") as file:
        yield cast("IO[bytes]", file)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as temporary:
        temporary.write_text(text, encoding="utf-8", newline="")


def text_encoding(head: bytes) -> str:
    """The codec of a text that starts with `head`. UTF-16 without a byte-order mark shows as alternate zeros."""
    if head.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return "utf-32"
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    even, odd = head[:256:2], head[1:256:2]
    for codec, zeros, letters in (("utf-16-le", odd, even), ("utf-16-be", even, odd)):
        if zeros.count(0) > 0.9 * len(zeros) and 0 not in letters:
            return codec
    return "utf-8-sig"


def decode_text(data: bytes) -> str:
    try:
        text = data.decode(text_encoding(data))
    except UnicodeDecodeError:
        text = data.decode("cp1252", errors="replace")  # What Excel and Notepad save as "ANSI".
    return text.replace("\r\n", "\n").replace("\r", "\n").removesuffix("\x1a")


def read_text(path: Path) -> str:
    try:
        return decode_text(path.read_bytes())
    except OSError as error:
        raise InputError(f"{path}: cannot read ({error.strerror}); check the path") from error


def parse_toml(text: str, name: str) -> dict[str, Any]:
    try:
        try:
            return tomllib.loads(text)
        except tomllib.TOMLDecodeError:
            return tomllib.loads(text.translate(_TYPOGRAPHY))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f'{name}: not valid TOML ({error}); write key = value, with text in "quotes"') from error


def read_toml(path: Path) -> dict[str, Any]:
    return parse_toml(read_text(path), str(path))


def read_csv(path: Path) -> list[tuple[int, dict[str, str]]]:
    """The rows of a CSV as a spreadsheet saves it, each with its line number. Empty cells are left out."""
    lines = read_text(path).split("\n")
    start = next((n for n, line in enumerate(lines) if line.strip() and not line.startswith(("#", "sep="))), None)
    if start is None:
        raise InputError(f"{path}: the file is empty; it needs a header line and at least one row")
    delimiter = max(",;\t|", key=lines[start].count)
    reader = csv.reader(io.StringIO("\n".join(lines[start:])), delimiter=delimiter, skipinitialspace=True)
    rows = []
    try:
        header = [name.strip().lower() for name in next(reader)]
        if repeated := [name for name in header if name and header.count(name) > 1]:
            raise InputError(f"{path}: the column {repeated[0]!r} appears twice; keep one")
        for cells in reader:
            line = start + reader.line_num
            if any(cell.strip() for cell in cells[len(header) :]):
                raise InputError(f"{path}, line {line}: more cells than the header's {len(header)}; remove the extra")
            row = {name: cell.strip() for name, cell in zip(header, cells, strict=False) if cell.strip()}
            if row and not cells[0].startswith("#"):
                rows.append((line, row))
    except csv.Error as error:
        raise InputError(f"{path}, line {start + reader.line_num}: not valid CSV ({error}); save it again") from error
    return rows
