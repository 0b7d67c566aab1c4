"""From lines to Benchmarks. Under NCCL_DEBUG a row comes in three pieces, each perhaps glued to a debug line."""

import math
import re
from collections.abc import Iterable, Iterator

import polars as pl

from commtrace.parsers.formats.nccl_tests.benchmark import REDUCTIONS, TYPE_BYTES, Benchmark, Device, Row

_NUMBER = r"[0-9]{1,15}(?:\.[0-9]{1,9})?(?:e[+-][0-9]{2})?"
_TYPES = "|".join(sorted(TYPE_BYTES, key=len, reverse=True))

# "# Collective test starting: all_reduce_perf" (from v2.16.7)
_PROGRAM = re.compile(r"#\s*Collective test starting: (\w+)")
# "# nThread 1 nGpus 1 minBytes 8 maxBytes 1024 step: 2(factor) warmup iters: 5 iters: 20 validation: 1"
_SETTINGS = re.compile(r"#\s*nThreads?:? [0-9]+ nGpus")
# "#  Rank  0 Group  0 Pid    100 on         n1 device  0 [0000:1a:00] NVIDIA H100 80GB HBM3" (no Group before v2.13)
_DEVICE = re.compile(
    r"#\s*Rank\s+([0-9]{1,7})\s+(?:Group\s+([0-9]{1,7})\s+)?Pid\s+[0-9]+\s+on\s+(\S+)\s+device\s+[0-9]+\s+\[\S*\]\s*(.*)"
)
# "#       size         count      type   redop    root     time   algbw   busbw #wrong     time   algbw ..."
_HEADER = re.compile(r"#\s*size\s+count\s+type\s")
# "rccl-tests: Version develop:0000000", "RCCL version 2.20.5+hip6.2"
_RCCL = re.compile(r"(?:#\s*)?(?:rccl-tests|RCCL version)")
# "     1048576        262144     float     sum      -1 ..." (before v2.13 only the columns that the operation uses)
_ROW = re.compile(rf"([0-9]{{1,15}})\s+([0-9]{{1,15}})\s+({_TYPES})(?:\s+({'|'.join(REDUCTIONS)}|none))?(.*)")
# "   100.0   10.49   18.35      0"
_RESULT = re.compile(rf"{_NUMBER}\s+[0-9]+\.[0-9]+\s+[0-9]+\.[0-9]+(?:\s|$)")

_ANY = "|".join(pattern.pattern for pattern in (_PROGRAM, _SETTINGS, _DEVICE, _HEADER, _RCCL, _ROW, _RESULT))
# MPICH repeats its "[0] " and Open MPI its "[1,0]<stdout>:" after each partial write.
_LABEL = r"\[[0-9]+\] |\[[0-9]+,[0-9]+\]<std(?:out|err)>:"
# What is left of "n1:100:100 [0] NCCL INFO ..." is the host's name, joined to the last cell.
_DEBUG_TAIL = re.compile(r"(?:\[[^\]]*\] )?([^\s\[]*):[0-9]+:[0-9]+ (?:\[[0-9]+\] )?NCCL [A-Z].*")
_CELL = re.compile(rf"N/A|-1|{_NUMBER}")


def scan(lines: pl.DataFrame) -> pl.DataFrame:
    return lines.filter(pl.col("text").str.contains(rf"^(?:\s|{_LABEL})*(?:{_ANY})")).select("file", "line", "text")


def benchmarks_in(texts: Iterable[str], file: str) -> list[Benchmark]:
    found = [Benchmark(file)]
    for text in _joined(texts):
        if _begins_another(found[-1], text):
            last = found[-1]
            found.append(
                Benchmark(file, rccl=last.rccl, interleaved=not last.rows and (last.interleaved or 0 in last.devices))
            )
        _take(found[-1], text)
    return [benchmark for benchmark in found if benchmark.rows]


def _joined(texts: Iterable[str]) -> Iterator[str]:
    """The lines as the test alone would have printed them."""
    hosts: set[str] = set()
    pending = ""
    for raw in texts:
        text = re.sub(_LABEL, " ", _without_debug(raw, hosts)).strip()
        if _RESULT.match(text):
            pending += f" {text}"
            continue
        if device := _DEVICE.match(text):
            hosts.add(device[3])
        yield pending
        pending = text
    yield pending


def _without_debug(text: str, hosts: set[str]) -> str:
    if " NCCL " not in text or not (tail := _DEBUG_TAIL.search(text)):
        return text
    glued = tail[1]
    if host := max((host for host in hosts if glued.endswith(host)), key=len, default=None):
        return text[: tail.start()] + glued.removesuffix(host)
    cell = re.match(rf"N/A|-1|0|{_TYPES}|{'|'.join(REDUCTIONS)}|none", glued)
    return text[: tail.start()] + (cell[0] if cell else "")


def _begins_another(benchmark: Benchmark, text: str) -> bool:
    if _PROGRAM.match(text):
        return True
    if device := _DEVICE.match(text):
        return bool(benchmark.rows) or int(device[1]) in benchmark.devices
    if _SETTINGS.match(text):
        return bool(benchmark.rows or benchmark.devices)
    return bool(_HEADER.match(text) and benchmark.rows)


def _take(benchmark: Benchmark, text: str) -> None:
    if match := _PROGRAM.match(text):
        benchmark.program = match[1]
    elif match := _DEVICE.match(text):
        benchmark.devices[int(match[1])] = Device(int(match[1]), int(match[2] or 0), match[3], match[4].strip())
    elif _HEADER.match(text):
        benchmark.columns = text.lstrip("#").split()
    elif _RCCL.match(text):
        benchmark.rccl = True
    elif match := _ROW.match(text):
        if row := _row(match, host_time="cputime" in benchmark.columns):
            benchmark.rows.append(row)
        else:
            benchmark.broken_rows += 1


def _row(match: re.Match[str], host_time: bool) -> Row | None:
    size_bytes, count_bytes = int(match[1]), int(match[2]) * TYPE_BYTES[match[3]]
    cells = [cell for cell in match[5].split() if _CELL.fullmatch(cell)]
    numbers = [math.nan if cell == "N/A" else float(cell) for cell in cells]
    # A result is known by its arithmetic, which finds it with or without a header, a root or further columns.
    results = [n for n in range(len(cells) - 2) if _is_result(size_bytes, cells[n : n + 3], host_time)]
    if not results or results[0] > 1:
        return None
    first = results[0]
    # With -I, four figures of spread follow each half, and at some sizes pass for a result.
    halves = [first + 8] if first + 8 in results and len(cells) - first >= 16 else results
    checks = [numbers[n + 3] for n in (first, *[n for n in halves if n > first + 3][-1:]) if n + 3 < len(cells)]
    checked = [not math.isnan(check) for check in checks]
    return Row(
        size_bytes,
        shards=size_bytes // count_bytes if count_bytes else None,
        reduces=match[4] in REDUCTIONS,
        rooted=first == 1 and numbers[0] >= 0,
        time_us=numbers[first],
        algbw=numbers[first + 1],
        busbw=numbers[first + 2],
        wrong=any(check >= 1 for check in checks),
        checked_in_place=checked[1] if len(checked) == 2 and checked[0] else None,
    )


def _is_result(size_bytes: int, cells: list[str], host_time: bool) -> bool:
    if "N/A" in cells or not all("." in cell or "e" in cell for cell in cells[1:]):
        return False
    time_us, algbw = float(cells[0]), float(cells[1])
    if not 0 < time_us < 1e12:
        return False
    # Loose enough for "1.2e+07", which is printed where a time is too wide for its column.
    return host_time or math.isclose(size_bytes / time_us / 1e3, algbw, rel_tol=0.06, abs_tol=0.011)
