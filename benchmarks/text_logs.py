"""Times the whole `commtrace parse` process on DeepSpeed logs, each beside its baseline.

    python benchmarks/text_logs.py [--lines 4000000] [--times 10] [--folder DIR]

A long log is set against `grep -c`, its gzip against `gzip -dc`, and a small one against importing polars. `--times`
repeats the long run on a log that many times as long; 40 million lines need 7.5 GB of disk.
"""

import argparse
import gzip
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from datetime import datetime, timedelta
from pathlib import Path
from typing import NamedTuple

COMMTRACE = Path(sys.executable).with_name("commtrace")
SMALL_LOG = Path(__file__).parent.parent / "sample_logs/deepspeed/synthetic_zero3_64gpu.log"
RANKS, CALLS_PER_STEP = 16, 1000
# Each operation with DeepSpeed's multiplier for its printed algbw.
OPS = {"all_reduce": 2, "all_gather_into_tensor": RANKS, "reduce_scatter_tensor": RANKS}


class Timing(NamedTuple):
    wall_s: float
    cpu_s: float
    peak_mb: float


def best_of(runs: int, *command: object) -> Timing:
    timings = []
    for _ in range(runs):
        # Into a pipe, since grep stops at the first match when its output is /dev/null.
        start = time.perf_counter()
        process = subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
        assert process.stdout
        while process.stdout.read(2**20):
            pass
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            sys.exit(f"failed: {' '.join(map(str, command))}")
        timings.append(Timing(time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024))
    return min(timings)


def write_log(path: Path, lines: int) -> None:
    draw = random.Random(1)

    def call() -> str:
        op, mebibytes, ms = draw.choice(list(OPS)), draw.choice([1.5, 4.0, 8.25, 96.5]), draw.lognormvariate(-0.5, 0.3)
        algbw = OPS[op] * mebibytes * 2**20 * 8 / ms / 1e6
        return (
            f"comm op: {op} | time (ms): {ms:.2f} | msg size: {mebibytes} MB"
            f" | algbw (Gbps): {algbw:.2f} | busbw (Gbps): {algbw * (RANKS - 1) / RANKS:.2f}\n"
        )

    calls = [call() for _ in range(20 * CALLS_PER_STEP)]
    headers = [f",{ms:03}] [INFO] [logging.py:96:log_dist] [Rank 0] " for ms in range(CALLS_PER_STEP)]
    with path.open("w") as file:
        for step in range(lines // CALLS_PER_STEP):
            second = f"[{datetime(2025, 3, 1) + timedelta(seconds=step)}"
            first = draw.randrange(len(calls) - CALLS_PER_STEP)
            texts = calls[first : first + CALLS_PER_STEP]
            file.write("".join([second + header + text for header, text in zip(headers, texts, strict=True)]))
            file.write(f"{second}{headers[-1]}step={step + 1}, skipped=0, lr=[0.0001], mom=[(0.9, 0.999)]\n")


def compare(case: str, ours: Timing, baseline_name: str, baseline: Timing) -> None:
    print(
        f"{case:<24}{ours.wall_s:6.2f} s, CPU {ours.cpu_s:5.2f} s, {ours.peak_mb:5.0f} MB; "
        f"{baseline_name} {baseline.wall_s:.2f} s, CPU {baseline.cpu_s:.2f} s; {ours.wall_s / baseline.wall_s:.1f}x"
    )


def compare_with_grep(log: Path, lines: int, runs: int) -> None:
    write_log(log, lines)
    ours = best_of(runs, COMMTRACE, "parse", log, "--json")
    compare(f"{lines:,} lines", ours, "grep -c", best_of(runs, "grep", "-c", "comm op", log))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--lines", type=int, default=4_000_000)
    parser.add_argument("--times", type=int, default=1)
    parser.add_argument("--folder", type=Path, help="where to write the logs for the time being")
    options = parser.parse_args()
    small = best_of(7, COMMTRACE, "parse", SMALL_LOG)
    compare("a small log", small, "import polars", best_of(7, sys.executable, "-c", "import polars"))
    with tempfile.TemporaryDirectory(dir=options.folder) as folder:
        log, packed = Path(folder, "run.log"), Path(folder, "run.log.gz")
        compare_with_grep(log, options.lines, runs=3)
        with log.open("rb") as plain, gzip.open(packed, "wb", compresslevel=1) as file:
            shutil.copyfileobj(plain, file)
        ours = best_of(1, COMMTRACE, "parse", packed, "--json")
        compare("the same in gzip", ours, "gzip -dc", best_of(1, "gzip", "-dc", packed))
        if options.times > 1:
            compare_with_grep(log, options.lines * options.times, runs=1)


if __name__ == "__main__":
    main()
