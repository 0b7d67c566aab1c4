"""The bytes of a log as they are written, through rotation and truncation."""

import os
import select
import stat
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from commtrace.parsers.io.compression import is_compressed
from commtrace.runtime.errors import InputError

_POLL_S, _PIECE_BYTES = 0.2, 2**20
# Of the bytes last read. If the file no longer holds them in their place, it was cut and written again.
_CHECKED_BYTES = 256


def arriving(path: Path, follow: bool) -> Iterator[bytes]:
    """Gives no bytes, several times a second, while there are none. Only a pipe ends, unless `follow` is off."""
    try:
        if str(path) == "-":
            yield from _piped(sys.stdin.fileno())
        elif stat.S_ISFIFO(mode := path.stat().st_mode):
            with path.open("rb") as pipe:
                yield from _piped(pipe.fileno())
        elif stat.S_ISREG(mode):
            with path.open("rb") as file:
                if is_compressed(file):
                    raise InputError(f"{path}: a compressed file cannot be followed; decompress it into `watch -`")
            yield from _written(path, follow)
        else:
            raise InputError(f"{path}: not a file; give the job's text log, or - for standard input")
    except OSError as error:
        raise InputError(f"{path}: cannot read ({error.strerror or error}); check the path") from error
    yield b"\n"  # Nothing more will come for a last half line.


def _piped(descriptor: int) -> Iterator[bytes]:
    while True:
        if not select.select([descriptor], [], [], _POLL_S)[0]:
            yield b""
        elif content := os.read(descriptor, _PIECE_BYTES):
            yield content
        else:
            return


def _written(path: Path, follow: bool) -> Iterator[bytes]:
    while True:
        with path.open("rb", buffering=0) as file:
            last = b""
            while os.pread(file.fileno(), len(last), file.tell() - len(last)) == last:
                is_replaced = _is_replaced(path, file.fileno())  # Before the read, so that its last lines are not lost.
                if content := file.read(_PIECE_BYTES):
                    last = (last + content)[-_CHECKED_BYTES:]
                elif not follow:
                    return
                elif is_replaced:
                    break
                else:
                    time.sleep(_POLL_S)
                yield content
        yield b"\n"


def _is_replaced(path: Path, descriptor: int) -> bool:
    try:
        return not os.path.samestat(path.stat(), os.fstat(descriptor))
    except FileNotFoundError:  # Its successor is not there yet.
        return False
