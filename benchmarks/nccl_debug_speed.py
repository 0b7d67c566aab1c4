"""Times the parse of a million COLL lines, beside a Python loop that only counts them by operation and size.

python benchmarks/nccl_debug_speed.py
"""

import re
import tempfile
import time
from collections import Counter
from pathlib import Path

from commtrace.api import parse

RANKS, CALLS = 64, 15_625
CALL = re.compile(
    r"(\S+):(\d+):\d+ \[\d+\] NCCL INFO (\w+): opCount \w+ .* count (\d+) datatype (\d+) .* comm (\w+) \[nranks=(\d+)\]"
)


def write_log(path: Path) -> None:
    prefixes = [f"n{rank // 8}:{100 + rank}:{100 + rank} [{rank % 8}] NCCL INFO" for rank in range(RANKS)]
    with path.open("w") as file:
        for rank, prefix in enumerate(prefixes):
            file.write(f"{prefix} comm 0xa rank {rank} nranks {RANKS} cudaDev {rank % 8} commId 0x77 - Init COMPLETE\n")
        for number in range(CALLS):
            text = (
                f"{('AllGather', 'ReduceScatter')[number % 2]}: opCount {number:x} sendbuff 0x7f{number:010x} "
                f"recvbuff 0x7e{number:010x} count {4096 * (1 + number % 20)} datatype 9 op 0 root 0 comm 0xa "
                f"[nranks={RANKS}] stream 0x55b6a98daaf0"
            )
            file.writelines(f"{prefix} {text}\n" for prefix in prefixes)


def with_commtrace(path: Path) -> int:
    return sum(row.calls for row in parse(path).rows)


def with_a_loop(path: Path) -> int:
    with path.open() as file:
        return Counter(match.groups() for line in file if (match := CALL.search(line))).total() // RANKS


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "nccl.log"
        write_log(path)
        for count in (with_commtrace, with_a_loop):
            start_s = time.process_time()
            calls = count(path)
            print(f"{count.__name__:16} {time.process_time() - start_s:.2f} CPU seconds, {calls:,} calls")


if __name__ == "__main__":
    main()
