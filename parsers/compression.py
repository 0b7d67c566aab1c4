"""gzip and zstd as a stream, also of several members, cut short or damaged."""

import contextlib
import zlib
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO, NamedTuple

from commtrace.parsers.limits import DECOMPRESSED_GRACE_BYTES, MAX_DECOMPRESSED_PER_BYTE
from commtrace.runtime.errors import InputError


class DamagedStream(Exception):
    """The stream ends here, and what came before is good. The text completes "FILE is ..."."""


class Codec(NamedTuple):
    start: Callable[[], Any]  # A decoder of one member, with zlib's `decompress`, `eof` and `unused_data`.
    error: type[Exception]
    piece_bytes: int  # Input per call: so little that the output cannot pass about 64 MiB.


def codec_of(head: bytes) -> Codec | None:
    if head.startswith(b"\x1f\x8b"):
        return Codec(lambda: zlib.decompressobj(wbits=zlib.MAX_WBITS | 16), zlib.error, 2**16)
    # pzstd begins with a skippable frame.
    if head.startswith((b"\x28\xb5\x2f\xfd", b"\x50\x2a\x4d\x18")):
        import zstandard

        decompressor = zstandard.ZstdDecompressor()
        return Codec(decompressor.decompressobj, zstandard.ZstdError, 2**11)
    return None


def decompressed(file: BinaryIO, codec: Codec, name: str) -> Iterator[bytes]:
    """The content in pieces of any size. Raises DamagedStream after the last good one."""
    produced_bytes = 0
    for piece in _pieces(file, codec):
        produced_bytes += len(piece)
        if produced_bytes > max(DECOMPRESSED_GRACE_BYTES, MAX_DECOMPRESSED_PER_BYTE * file.tell()):
            raise InputError(
                f"{name}: expands more than {MAX_DECOMPRESSED_PER_BYTE:,} times, which no real log does; "
                "if it is one, decompress it first"
            )
        yield piece


def refuse_a_bomb(file: BinaryIO, codec: Codec, name: str) -> None:
    """Reads on while the ratio is past the limit. Parsing a bomb's first part would take far longer than this."""
    produced_bytes = 0
    with contextlib.suppress(DamagedStream):
        for piece in decompressed(file, codec, name):
            produced_bytes += len(piece)
            if 0 < produced_bytes <= MAX_DECOMPRESSED_PER_BYTE * file.tell():
                break
    file.seek(0)


def _pieces(file: BinaryIO, codec: Codec) -> Iterator[bytes]:
    decoder = codec.start()
    while data := file.read(codec.piece_bytes):
        while data:
            if decoder.eof:
                if not (data := data.lstrip(b"\0")):  # Tapes and some copy tools pad a file with zeros.
                    break
                decoder = codec.start()
            try:
                yield decoder.decompress(data)
            except codec.error as error:
                raise DamagedStream("damaged") from error
            data = decoder.unused_data if decoder.eof else b""
    if not decoder.eof:
        raise DamagedStream("cut short")
