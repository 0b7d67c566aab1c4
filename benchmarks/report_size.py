"""The size of a report and the time to write it, beside those of `analyze`, for a sample and two very large inputs."""

import argparse
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

from profiler_traces import write_wide_job
from text_logs import write_log

COMMTRACE = Path(sys.executable).with_name("commtrace")
SAMPLE = Path(__file__).parent.parent / "sample_logs" / "megatron" / "synthetic_llama70b_256gpu.log"


def cpu_s(*arguments: object) -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run([COMMTRACE, *map(str, arguments)], check=True, capture_output=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def measure(case: str, page: Path, *inputs: object) -> None:
    analyze_s, report_s = cpu_s("analyze", *inputs), cpu_s("report", *inputs, "--gpu", "b200", "-o", page)
    print(f"{case}: {page.stat().st_size / 1e6:.1f} MB in {report_s:.1f} CPU s; analyze takes {analyze_s:.1f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lines", type=int, default=4_000_000)
    parser.add_argument("--ranks", type=int, default=1024)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        page, log, traces = (Path(folder, name) for name in ("report.html", "run.log", "traces"))
        cpu_s("report", SAMPLE, "--assume", "gpu=a100", "-o", page)  # Compiles the kernels, if they are not cached.
        measure("the 256-GPU Megatron sample", page, SAMPLE, "--assume", "gpu=a100")
        write_log(log, options.lines)
        measure(f"a DeepSpeed log of {options.lines:,} lines", page, log, "--assume", "gpu=a100")
        traces.mkdir()
        write_wide_job(traces, options.ranks)
        measure(f"profiler traces of {options.ranks:,} ranks", page, traces)


if __name__ == "__main__":
    main()
