"""What a reader has to say beside its figures. Results show only the text."""

from enum import StrEnum

import msgspec


class Level(StrEnum):
    WARNING = "warning"  # A reason to doubt a figure.
    HINT = "hint"  # What to turn on to learn more.


class Code(StrEnum):
    """The notes that code acts on. The value names the note's term in a range."""

    CRASH = "crash"
    DERIVED = "derived collectives"
    HOST_GAPS = "host operations in the GPU's gaps"
    MIXED_GPUS = "mixed GPUs"
    SEPARATE_JOBS = "separate jobs"
    WAITING = "waiting"
    WRONG_RESULTS = "wrong results"
    UNMODELLED = "settings that are not modelled"


class Note(msgspec.Struct, frozen=True, omit_defaults=True):
    text: str
    level: Level = Level.WARNING
    code: Code | None = None
    error: float = 0.0  # What it adds to a prediction's range, in log step time.
    share: float = 0.0  # Under WAITING: of the time in calls.


def note_of(remark: str | Note, level: Level) -> Note:
    return Note(remark, level) if isinstance(remark, str) else remark
