"""`fleet` against `analyze` on each of its jobs, and the delay and memory of `watch`. All logs are synthetic."""

import os
import random
import resource
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from commtrace import api
from commtrace.analysis.watch import Watcher
from commtrace.parsers.contract import ReadOptions

MOST_OVER_ANALYZE, MOST_FOR_TEN_TIMES, MOST_DELAY_S, MOST_GROWTH_MB = 1.2, 12, 1.0, 20
_LINE = (
    " iteration {0:8d}/  999999 | consumed samples: {1:12d} | elapsed time per iteration (ms): {2:.1f} | "
    "learning rate: 1.0E-04 | global batch size:    32 | lm loss: 2.0E+00 |\n"
)


def steps(first: int, count: int) -> str:
    return "".join(_LINE.format(n, 32 * n, random.gauss(1000, 10)) for n in range(first, first + count))


def seconds(work: Callable[[], object]) -> float:
    started_s = time.monotonic()
    work()
    return time.monotonic() - started_s


def fleet() -> bool:
    os.environ["LOKY_MAX_CPU_COUNT"] = "1"
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, f"job{number}.log") for number in range(2000)]
        for path in paths[:200]:
            path.write_text(steps(1, 50))
        api.analyze(paths[0])
        alone_s, few_s = seconds(lambda: list(map(api.analyze, paths[:200]))), seconds(lambda: api.fleet(folder))
        for path in paths[200:]:
            path.write_text(steps(1, 50))
        many_s = seconds(lambda: api.fleet(folder))
    print(f"200 jobs: {few_s:.1f} s, {few_s / alone_s:.2f} x `analyze` on each; 2,000: {many_s / few_s:.1f} x that")
    return few_s <= MOST_OVER_ANALYZE * alone_s and many_s <= MOST_FOR_TEN_TIMES * few_s


def watch() -> bool:
    delays_s, peaks_mb = [], []

    def pieces() -> Iterator[bytes]:
        for first in range(1, 100_000, 100):
            content, started_s = steps(first, 100).encode(), time.monotonic()
            yield content
            delays_s.append(time.monotonic() - started_s)
            peaks_mb.append(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024)

    count = sum(1 for _ in Watcher("log", ReadOptions(), api.hardware()).updates(pieces()))
    growth_mb = peaks_mb[-1] - peaks_mb[len(peaks_mb) // 10]
    print(
        f"{count:,} steps: at most {max(delays_s):.2f} s for a piece, and {growth_mb:.0f} MB more after the first tenth"
    )
    return max(delays_s) < MOST_DELAY_S and growth_mb < MOST_GROWTH_MB


if __name__ == "__main__" and not all([watch(), fleet()]):
    raise SystemExit("short of a target")
