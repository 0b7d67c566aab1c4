"""Loading a pickle that holds plain data, and refusing any other. An ordinary load can run code."""

import io
import pickle
import re
from typing import Any, NoReturn

# The opcodes that build None, booleans, numbers, lists, tuples and dicts, by the bytes that follow each (pickletools).
# The loader sizes its memo by the largest index, so that is held to 2**22.
_FIXED_WIDTH = re.compile(
    rb"(?:[(N\]})aestu\x85-\x89\x94]|[Khq\x80].|M.{2}|[Jj].{4}|r.{2}[\x00-\x3f]\x00|[G\x95].{8})*+", re.DOTALL
)
# Strings, bytes and long integers, by the bytes that their length takes.
_LENGTH_BYTES = {b"X": 4, b"\x8c": 1, b"\x8a": 1, b"B": 4, b"C": 1, b"T": 4, b"U": 1}


class NotPlainDataError(ValueError):
    """The pickle names a class or function, or needs one."""


class _PlainUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> NoReturn:
        raise NotPlainDataError


def load_plain(data: bytes) -> Any:
    _check_opcodes(data)
    try:
        return _PlainUnpickler(io.BytesIO(data), errors="replace").load()
    except (pickle.UnpicklingError, EOFError, TypeError, AttributeError, IndexError, OverflowError) as error:
        raise ValueError("the pickle is damaged") from error


def _check_opcodes(data: bytes) -> None:
    at = 0
    while run := _FIXED_WIDTH.match(data, at):
        opcode, at = data[run.end() : run.end() + 1], run.end() + 1
        if opcode == pickle.STOP:
            return
        if opcode in (pickle.GLOBAL, pickle.STACK_GLOBAL, pickle.INST, pickle.EXT1, pickle.EXT2, pickle.EXT4):
            raise NotPlainDataError
        if opcode not in _LENGTH_BYTES:
            break
        width = _LENGTH_BYTES[opcode]
        at += width + int.from_bytes(data[at : at + width], "little")
    raise ValueError("the pickle is cut short or damaged")
