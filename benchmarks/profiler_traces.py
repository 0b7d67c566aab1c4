"""Times the whole `commtrace` process on profiler traces, beside `json.load` of the same files in the same run.

    python benchmarks/profiler_traces.py [FILE...] [--command parse] [--repeats 200] [--ranks 1024]

By default the inputs are the synthetic sample, repeated in time for one large file and across ranks for many.
"""

import argparse
import gzip
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

SAMPLE = Path(__file__).parent.parent / "sample_logs/profiler/synthetic_gpu_8rank"
SAMPLE_RANKS, SAMPLE_STEPS, SAMPLE_SPAN_US = 8, 4, 262_000
JSON_LOAD = "import json, sys\nfor path in sys.argv[1:]: json.load(open(path))"


class Timing(NamedTuple):
    wall_s: float
    cpu_s: float
    peak_mb: float  # Of the largest process.


def timed(*command: object, runs: int) -> Timing:
    timings = []
    for _ in range(runs):
        start_s = time.perf_counter()
        process = subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            sys.exit(f"failed: {' '.join(map(str, command[:5]))}")
        timings.append(Timing(time.perf_counter() - start_s, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024))
    return Timing(*map(min, zip(*timings, strict=True)))


def sample(rank: int) -> dict[str, Any]:
    return dict(json.loads(gzip.decompress((SAMPLE / f"rank{rank}.pt.trace.json.gz").read_bytes())))


def later(event: dict[str, Any], repeat: int) -> dict[str, Any]:
    event = event | {"ts": round(event["ts"] + repeat * SAMPLE_SPAN_US, 3)}
    if event["name"].startswith("ProfilerStep#"):
        event["name"] = f"ProfilerStep#{int(event['name'].partition('#')[2]) + repeat * SAMPLE_STEPS}"
    if "correlation" in event.get("args", {}):
        event["args"] = event["args"] | {"correlation": event["args"]["correlation"] + repeat * 10**6}
    return event


def write_long_trace(folder: Path, repeats: int) -> None:
    header = sample(0)
    events = header.pop("traceEvents")
    with (folder / "rank0.json").open("w") as file:
        file.write(json.dumps(header)[:-1] + ', "traceEvents": [\n')
        for repeat in range(repeats):
            file.write(",\n" * bool(repeat) + ",\n".join(json.dumps(later(event, repeat)) for event in events))
        file.write("\n]}\n")


def write_wide_job(folder: Path, ranks: int) -> None:
    """The same layout with more replicas."""
    samples = [sample(rank) for rank in range(SAMPLE_RANKS)]
    for rank in range(ranks):
        trace = samples[rank % SAMPLE_RANKS]
        groups = {
            "TENSOR_MODEL_PARALLEL_GROUP": (f"{2 + rank // 2}", [rank - rank % 2, rank - rank % 2 + 1]),
            "DATA_PARALLEL_GROUP": (f"{rank % 2}", list(range(rank % 2, ranks, 2))),
        }
        config = [{"pg_name": name, "pg_desc": text, "ranks": members} for text, (name, members) in groups.items()]
        trace["distributedInfo"] |= {"rank": rank, "world_size": ranks, "pg_config": config}
        trace["host_name"] = f"node{rank // 4}"
        for event in trace["traceEvents"]:
            if description := event.get("args", {}).get("Process Group Description"):
                name, members = groups[description]
                event["args"] |= {"Process Group Name": name, "Group size": len(members), "Process Group Ranks": "[]"}
        (folder / f"rank{rank}.json").write_text(json.dumps(trace))


def compare(files: list[Path], command: str, runs: int) -> None:
    baseline = timed(sys.executable, "-c", JSON_LOAD, *files, runs=runs)
    ours = timed(sys.executable, "-m", "commtrace", command, *files, "--json", runs=runs)
    print(f"{len(files):,} file(s), {sum(path.stat().st_size for path in files) / 1e6:,.0f} MB")
    for name, timing in (("json.load", baseline), (command, ours)):
        print(f"  {name:10} {timing.wall_s:6.2f} s wall {timing.cpu_s:6.2f} s CPU {timing.peak_mb:6.0f} MB")
    print(f"  {'ratio':10} {ours.wall_s / baseline.wall_s:6.2f}   wall {ours.cpu_s / baseline.cpu_s:6.2f}   CPU")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument(
        "files", nargs="*", type=Path, help="uncompressed traces to time in place of the synthetic ones"
    )
    parser.add_argument("--command", default="analyze", choices=["parse", "analyze", "replay"])
    parser.add_argument("--repeats", type=int, default=200, help="copies of the sample in the long trace; 0 skips it")
    parser.add_argument("--ranks", type=int, default=1024, help="files of the wide job, an even number; 0 skips it")
    parser.add_argument("--runs", type=int, default=2, help="the best of this many runs counts")
    options = parser.parse_args()
    if options.files:
        compare(options.files, options.command, options.runs)
        return
    for write, count in ((write_long_trace, options.repeats), (write_wide_job, options.ranks)):
        if not count:
            continue
        with tempfile.TemporaryDirectory() as scratch:
            write(Path(scratch), count)
            compare(sorted(Path(scratch).iterdir()), options.command, options.runs)


if __name__ == "__main__":
    main()
