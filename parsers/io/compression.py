"""A compressed file as a stream, also one that is cut short or damaged, within the limit on its expansion."""

import contextlib
import io
from collections.abc import Iterator

from commtrace.parsers.io.limits import DECOMPRESSED_GRACE_BYTES, MAX_DECOMPRESSED_PER_BYTE
from commtrace.runtime.errors import InputError
from commtrace.runtime.files import DAMAGED, decompressing

_PIECE_BYTES = 2**20


class DamagedStream(Exception):
    """The stream ends here, and what came before is good. The text completes "FILE is ..."."""


def is_compressed(file: io.BufferedReader) -> bool:
    return decompressing(file) is not file


def decompressed(file: io.BufferedReader, name: str) -> Iterator[bytes]:
    """The content in pieces of any size. Raises DamagedStream after the last good one."""
    content, produced_bytes = decompressing(file), 0
    try:
        while piece := content.read1(_PIECE_BYTES):
            produced_bytes += len(piece)
            if produced_bytes > max(DECOMPRESSED_GRACE_BYTES, MAX_DECOMPRESSED_PER_BYTE * file.tell()):
                raise InputError(
                    f"{name}: expands more than {MAX_DECOMPRESSED_PER_BYTE:,} times, which no real log does; "
                    "if it is one, decompress it first"
                )
            yield piece
    except DAMAGED as error:
        # Tapes and some copy tools pad a file with zeros, which zstd takes for a frame that it does not know.
        file.seek(-1, io.SEEK_END)
        if not ("Unknown frame" in str(error) and file.read(1) == b"\0"):
            raise DamagedStream("cut short" if isinstance(error, EOFError) else "damaged") from error


def refuse_a_bomb(file: io.BufferedReader, name: str) -> None:
    """Reads on while the ratio is near the limit. Parsing a bomb's first part would take far longer than this."""
    produced_bytes = 0
    with contextlib.suppress(DamagedStream):
        for piece in decompressed(file, name):
            produced_bytes += len(piece)
            # The decoder reads ahead, so the ratio says nothing until several of its buffers have been used.
            if file.tell() > _PIECE_BYTES // 2 and 2 * produced_bytes <= MAX_DECOMPRESSED_PER_BYTE * file.tell():
                break
    file.seek(0)
