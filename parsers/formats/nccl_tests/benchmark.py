"""One run of one test program, as it was printed."""

import dataclasses
from typing import NamedTuple

# nccl-tests, src/common.cu (`test_typenames`), and rccl-tests' names for fp8.
TYPE_BYTES = {"int8": 1, "uint8": 1, "int32": 4, "uint32": 4, "int64": 8, "uint64": 8}
TYPE_BYTES |= {"half": 2, "bfloat16": 2, "float": 4, "double": 8}
TYPE_BYTES |= dict.fromkeys(("f8e4m3", "f8e5m2", "fp8_e4m3", "fp8_e5m2"), 1)
REDUCTIONS = ("sum", "prod", "max", "min", "avg", "mulsum")


class Device(NamedTuple):
    rank: int
    group: int  # NCCL_TESTS_SPLIT runs the test on several groups at once.
    host: str
    gpu: str


class Row(NamedTuple):
    size_bytes: int
    shards: int | None  # Size over the bytes of `count`: the number of ranks where the operation is sharded, else 1.
    reduces: bool
    rooted: bool
    time_us: float  # Out of place, or the only one printed.
    algbw: float  # As printed, in GB/s. These two only help to tell the operation and the number of ranks.
    busbw: float
    wrong: bool  # The check of the result failed.
    checked_in_place: bool | None  # None where the test checks nothing.


@dataclasses.dataclass
class Benchmark:
    file: str
    program: str | None = None
    columns: list[str] = dataclasses.field(default_factory=list)
    devices: dict[int, Device] = dataclasses.field(default_factory=dict)
    rows: list[Row] = dataclasses.field(default_factory=list)
    broken_rows: int = 0
    rccl: bool = False
    interleaved: bool = False  # With the output of another process that took itself for rank 0.

    def members(self) -> list[Device]:
        """The group whose times are printed: that of the first rank."""
        devices = sorted(self.devices.values())
        return [device for device in devices if device.group == devices[0].group]
