"""Reading files as people save them: compressed or not, in an editor's encoding, as TOML or as a spreadsheet's CSV."""

import codecs
import csv
import gzip
import io
import sys
import tomllib
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from commtrace.runtime.errors import InputError
from commtrace.runtime.values import Marks

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

# What reading a compressed file raises where it is cut short, and where it is damaged.
DAMAGED = (EOFError, gzip.BadGzipFile, zlib.error, zstd.ZstdError)
# A config with a label for each of 20,000 classes has about a megabyte.
MAX_TYPED_BYTES = 2**24
_MOST_TITLE_LINES = 20
# Word processors and chat tools put these in place of the plain characters that TOML needs.
_TYPOGRAPHY = str.maketrans({"\u201c": '"', "\u201d": '"', "\u2018": "'", "\u2019": "'", "\u00a0": " "})


def decompressing(file: io.BufferedReader) -> io.BufferedIOBase:
    """The content of `file`, which is `file` itself unless it is compressed."""
    head = file.peek(4)
    if head.startswith(b"\x1f\x8b"):
        return gzip.open(file)
    # pzstd begins with a skippable frame.
    return zstd.open(file) if head.startswith((b"\x28\xb5\x2f\xfd", b"\x50\x2a\x4d\x18")) else file


def text_encoding(head: bytes) -> str:
    """The codec of a text that starts with `head`. UTF-16 without a byte-order mark shows as alternate zeros."""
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


def read_text(path: Path, most_bytes: int = MAX_TYPED_BYTES) -> str:
    try:
        with path.open("rb") as file:
            content, data = decompressing(file), bytearray()
            while len(data) <= most_bytes and (piece := content.read(MAX_TYPED_BYTES)):
                data += piece
    except (OSError, *DAMAGED) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"{path}: cannot read ({cause}); check the path") from error
    if len(data) > most_bytes:
        raise InputError(f"{path}: over {most_bytes >> 20:,} MiB, which is too large for such a file; check the path")
    return decode_text(bytes(data))


def parse_toml(text: str, name: str) -> dict[str, Any]:
    try:
        try:
            document = tomllib.loads(text)
        except tomllib.TOMLDecodeError:
            document = tomllib.loads(text.translate(_TYPOGRAPHY))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f'{name}: not valid TOML ({error}); write key = value, with text in "quotes"') from error
    if not document:
        raise InputError(f"{name}: the file is empty, or holds only comments; write key = value, or leave it out")
    return document


def read_toml(path: Path) -> dict[str, Any]:
    return parse_toml(read_text(path), str(path))


class Sheet(NamedTuple):
    rows: list[tuple[int, dict[str, str]]]  # Each with its line number. Empty cells are left out.
    marks: Marks


def parse_csv(text: str, name: str, is_data: Callable[[str], bool]) -> Sheet:
    """A CSV as a spreadsheet saves it. `is_data` knows the columns that are read, and so tells a title from the header.

    A line that starts with # is a comment, unless it is a row whose first column is only a label, such as `#1`.
    """
    lines = text.split("\n")
    filled = [n for n, line in enumerate(lines) if line.strip(' ,;\t|"') and not line.startswith("sep=")]
    start = next((n for n in filled[:_MOST_TITLE_LINES] if any(map(is_data, _header(lines[n])))), None)
    if start is None and (start := next((n for n in filled if not lines[n].startswith("#")), None)) is None:
        raise InputError(f"{name}: the file is empty; it needs a header line and at least one row")
    header, delimiter = _header(lines[start]), _delimiter(lines[start])
    if repeated := [column for column in header if column and header.count(column) > 1]:
        raise InputError(f"{name}: the column {repeated[0]!r} appears twice; keep one")
    reader = csv.reader(io.StringIO("\n".join(lines[start + 1 :])), delimiter=delimiter, skipinitialspace=True)
    rows, has_labels = [], not is_data(header[0])
    try:
        for cells in reader:
            line = start + 1 + reader.line_num
            row = {column: cell.strip() for column, cell in zip(header, cells, strict=False) if cell.strip()}
            if cells and cells[0].startswith("#") and not (has_labels and any(map(is_data, row))):
                continue
            if any(cell.strip() for cell in cells[len(header) :]):
                raise InputError(f"{name}, line {line}: more cells than the header's {len(header)}; remove the extra")
            if row:
                rows.append((line, row))
    except csv.Error as error:
        raise InputError(
            f"{name}, line {start + 1 + reader.line_num}: not valid CSV ({error}); save it again"
        ) from error
    return Sheet(rows, Marks.POINT if delimiter == "," else Marks.UNKNOWN)


def _delimiter(line: str) -> str:
    return max(",;\t|", key=line.count)


def _header(line: str) -> list[str]:
    """A comment has none, however it reads. A column may be called just #."""
    cells = [cell.strip(' "').lower() for cell in line.split(_delimiter(line))]
    return [] if cells[0].startswith("#") and cells[0] != "#" else cells
