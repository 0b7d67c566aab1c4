"""A log as blocks of clean lines, with the launcher's prefixes, colours and progress bars out of the way.

Each block has the columns `file` (index of the source), `line` (from 1), `prefix` (the launcher's label for the
process that wrote it, or empty) and `text`. Pieces of a line that a progress bar split share its number.
"""

import codecs
import re
from collections.abc import Iterator

import polars as pl

from commtrace.parsers.io.limits import MAX_LINE_BYTES
from commtrace.parsers.io.pastes import margin_of, plain_hosts
from commtrace.parsers.io.sources import Source
from commtrace.runtime.errors import InputError
from commtrace.runtime.files import text_encoding

CHUNK_BYTES = 2**23
# A killed job's output ends with the last buffer that it flushed. A shorter text is a paste, which ends anywhere.
_OUTPUT_BUFFER_BYTES = 4096
_MOST_PLAIN_HOSTS = 64

# Colours, cursor moves and window titles; the zeros that a crash leaves; the byte-order mark of a joined file.
_UNSEEN = r"\x1b\[[0-9;?]*[A-Za-z]|\x1b\][^\x07\x1b]*\x07|\x1b\(B|[\x00\x08\x{feff}]"
# "2025-01-01T10:00:00.123456789Z stdout F " (containerd), or the time alone (kubectl, docker, CI runners)
_CONTAINER_TIME = (
    r"^(\[pod/\S+\] )?\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(?:\.\d+)?(?:Z|[+-]\d\d:\d\d) (?:std(?:out|err) [FP] )?"
)
_CONTAINER_RECORD = r"^\S+ (?<stream>std(?:out|err)) (?<tag>[FP]) "
# {"log":"step 1\n","stream":"stdout","time":"2025-01-01T10:00:00.1Z"} (Docker's json-file, and Kubernetes on Docker)
DOCKER_RECORD = re.compile(rb'\{"log": ?"(?:[^"\\]|\\.)*", ?"stream": ?"std(?:out|err)"')
_LABELS = (
    r" *\d+: ",  # " 7: " (srun --label)
    r"(?:localhost|[[:word:].-]*[0-9][[:word:].-]*): ",  # "10.0.0.2: " (pdsh)
    r" *\[[a-z_]+\d+\]:",  # "[default0]:" (torchrun --tee), "[rank3]:" (PyTorch)
    r" *\[[^\]\s]+\]<std(?:out|err)>:",  # "[1,0]<stdout>:" (Open MPI)
    r"\[\d+\] ",  # "[0] " (MPICH, Intel MPI)
    r" *\([[:word:]]+ pid=\d+(?:, ip=[0-9a-f.:]+)?\) ",  # "(RayTrainWorker pid=100, ip=10.0.0.2) "
    r"\[pod/\S+\] ",  # "[pod/trainer-0/main] " (kubectl logs --prefix)
    r"[a-z][[:word:].-]*[_-]\d+ +\| ",  # "trainer-1  | " (docker compose)
)
# "master: [2025-01-01 10:00:00,123] [INFO] ": a host with no digit looks like any word, except before a logger's line.
_PLAIN_HOST = r"^[A-Za-z][A-Za-z_.-]*: \[\d{4}-\d\d-\d\d "
# " [repeated 14x across cluster]" (Ray), with advice after it the first time
_RAY_REPEATS = r" \[repeated \d+x across cluster\].*"


def line_blocks(source: Source, file: int) -> Iterator[pl.DataFrame]:
    cleaner = LineCleaner(source, file)
    first_line = 1
    for chunk in line_chunks(source):
        count = chunk.count(b"\n")
        yield cleaner.clean(chunk, pl.int_range(first_line, first_line + count, dtype=pl.UInt32, eager=True))
        first_line += count


def line_chunks(source: Source) -> Iterator[bytes]:
    """The text as UTF-8, in pieces of whole lines that each end with a newline."""
    chunks = _whole_lines(_as_utf8(source), source)
    return _whole_lines(map(unwrapped, chunks), source) if DOCKER_RECORD.match(source.head) else chunks


class WholeLines:
    """Holds back the end of a piece of text until its line is complete."""

    def __init__(self, name: str) -> None:
        self._name, self.rest = name, b""

    def add(self, block: bytes) -> bytes:
        end = block.rfind(b"\n") + 1
        if len(self.rest) + (block.find(b"\n") if end else len(block)) > MAX_LINE_BYTES:
            raise InputError(
                f"{self._name}: has a line of over {MAX_LINE_BYTES // 2**20} MiB, so it is no text log; "
                "if it is one, remove that line"
            )
        chunk, self.rest = (self.rest + block[:end], block[end:]) if end else (b"", self.rest + block)
        return chunk


def _whole_lines(blocks: Iterator[bytes], source: Source) -> Iterator[bytes]:
    lines, chunk = WholeLines(source.name), b""
    for chunk in filter(None, map(lines.add, blocks)):
        yield chunk
    if lines.rest:
        yield _without_cut_number(lines.rest, chunk[-(2**18) :], source) + b"\n"


def _as_utf8(source: Source) -> Iterator[bytes]:
    encoding, blocks = text_encoding(source.head), source.blocks(CHUNK_BYTES, at_newlines=True)
    if encoding != "utf-8-sig":
        blocks = (text.encode() for text in codecs.iterdecode(blocks, encoding, errors="replace"))
    if b"\r" in source.head and b"\n" not in source.head:
        blocks = (block.replace(b"\r", b"\n") for block in blocks)
    return blocks


def unwrapped(records: bytes) -> bytes:
    """Docker keeps each line's newline, so the pieces of a long line join up. A torn record is left out."""
    texts = pl.Series(records.decode(errors="replace").split("\n")).str.json_path_match("$.log")
    return str(texts.str.join().item()).encode()


def _without_cut_number(last_line: bytes, earlier: bytes, source: Source) -> bytes:
    """A last line with no newline may stop within a number. It is whole if an earlier line ends the same way."""
    kept = last_line.rstrip(b"0123456789.")
    if kept == last_line or not last_line[len(kept) :].strip(b".") or len(earlier) < _OUTPUT_BUFFER_BYTES:
        return last_line
    ending = b" ".join(last_line[-200:].split()[-2:])
    lead = ending.rstrip(b"0123456789")
    shape = re.sub(rb"\d+", rb"\\d+", re.escape(lead)).replace(rb"\ ", rb"\s+")
    if re.search(rb"(?<!\d)%b\d{%d}\s*\n" % (shape, len(ending) - len(lead)), earlier):
        return last_line
    source.warn(f"{source.name} stops in the middle of a line; the number at its end was left out.")
    return kept


class LineCleaner:
    """Cleans the chunks of one file, in order."""

    def __init__(self, source: Source, file: int, wrap_width: int | None = None) -> None:
        self._source, self._file, self._wrap_width = source, file, wrap_width
        head = source.head_text
        self._margin = margin_of(head)
        self._plain_hosts = plain_hosts(re.sub(f"(?m){self._margin}", "", head) if self._margin else head)

    def clean(self, chunk: bytes, numbers: pl.Series) -> pl.DataFrame:
        """The block for `chunk`, whose lines have these `numbers`. A step that has nothing to do is skipped."""
        content, text = chunk[:-1].decode(errors="replace").replace("\xa0", " "), pl.col("text")
        lines = pl.DataFrame({"line": numbers, "text": pl.Series(content.split("\n"), dtype=pl.String)})
        if any(character in content for character in "\x1b\0\b\ufeff"):
            lines = lines.with_columns(text.str.replace_all(_UNSEEN, ""))
        if self._margin:
            lines = lines.with_columns(text.str.replace(self._margin, ""))
        if self._wrap_width:
            is_full = text.str.strip_chars_end("\r").str.len_chars() == self._wrap_width
            begins = pl.when(~is_full.shift(fill_value=False)).then("line").forward_fill()
            lines = lines.group_by(begins, maintain_order=True).agg(text.str.strip_chars_end("\r").str.join())
        if " across cluster]" in content:
            lines = lines.with_columns(text.str.replace(_RAY_REPEATS, ""))
            self._source.warn(
                f"Ray left repeated lines out of {self._source.name}, so counts may be too low; set RAY_DEDUP_LOGS=0."
            )
        if lines["text"].str.contains(_CONTAINER_TIME).any():
            lines = _without_container_marks(lines)
        if "\r" in content:
            lines = lines.with_columns(text.str.strip_chars_end("\r").str.split("\r")).explode("text")
        return self._labelled(lines).select(pl.lit(self._file, pl.UInt32).alias("file"), "line", "prefix", "text")

    def _labelled(self, lines: pl.DataFrame) -> pl.DataFrame:
        text, prefix = pl.col("text"), pl.col("prefix")
        # Testing a pattern is several times faster than extracting it.
        hosted = lines["text"].filter(lines["text"].str.contains(_PLAIN_HOST))
        self._plain_hosts.update(hosted.str.split(":").list.first().unique().sort().head(_MOST_PLAIN_HOSTS))
        labels = [*_LABELS, *(pl.escape_regex(host) + ": " for host in sorted(self._plain_hosts)[:_MOST_PLAIN_HOSTS])]
        pattern = f"^(?:{'|'.join(labels)})+"
        if not (labelled := lines["text"].str.contains(pattern)).any():
            return lines.with_columns(prefix=pl.lit(""))
        lines = lines.with_columns(prefix=pl.when(labelled).then(text).str.extract(pattern, 0).fill_null(""))
        # The pieces of a line after a carriage return come from the process that began it.
        begins = (prefix != "") | pl.col("line").ne_missing(pl.col("line").shift())
        return lines.with_columns(text.str.strip_prefix(prefix), pl.when(begins).then(prefix).forward_fill())


def _without_container_marks(lines: pl.DataFrame) -> pl.DataFrame:
    """containerd cuts a line at 16 KiB, and tags each piece but the last with P. The other stream may come between."""
    text, marks = pl.col("text"), pl.col("marks").struct
    bare = text.str.replace(_CONTAINER_TIME, "${1}")
    if not lines["text"].str.contains(r"^\S+ std(?:out|err) P ").any():
        return lines.with_columns(bare)
    begins = marks["tag"].shift().ne_missing("P")
    return (
        lines.with_columns(bare, marks=text.str.extract_groups(_CONTAINER_RECORD))
        .group_by(pl.when(begins).then("line").forward_fill().over(marks["stream"]), maintain_order=True)
        .agg(text.str.join())
    )
