"""Made-up lines in DeepSpeed's shapes, with its own formulas for the printed bandwidths."""

from datetime import datetime, timedelta

SUMMARY = "Comm. Op            Message Size        Count               Total Latency(ms)   Avg Latency(ms)     tput_avg"
STRAGGLERS = "Breakdown with straggler effect"
MIB = 2**20


def logged(text, at_ms=0, where="logging.py:96:log_dist"):
    stamp = (datetime(2024, 3, 1, 10) + timedelta(milliseconds=at_ms)).isoformat(" ", "milliseconds").replace(".", ",")
    return f"[{stamp}] [INFO] [{where}] {'[Rank 0] ' * where.endswith('log_dist')}{text}"


def size_text(size_bytes):
    power = (size_bytes.bit_length() - 1) // 10
    return f"{round(size_bytes / 1024**power, 2)} {['B', 'KB', 'MB', 'GB', 'TB'][power]}" if size_bytes else "0B"


def call(op="all_reduce", ms=4.0, size_bytes=16 * MIB, at_ms=0, *, world=8, caller=None, group=None):
    scale = 2 if op == "all_reduce" else world if op.startswith(("all_gather", "reduce_scatter")) else 1
    algbw = size_bytes * scale * 8 / ms / 1e6
    busbw = algbw * (world - 1) / world if scale > 1 or op.startswith("all_to_all") else algbw
    fields = [f"comm op: {op}", *([f"[Caller Func: {caller}]"] if caller else []), f"time (ms): {ms:.2f}"]
    fields += [f"msg size: {size_text(size_bytes)}", f"algbw (Gbps): {algbw:.2f}", f"busbw (Gbps): {busbw:.2f}"]
    return logged(" | ".join(fields + ([f"group: {list(group)}"] if group else [])), at_ms)


def step(number, at_ms):
    return logged(f"step={number}, skipped=0, lr=[0.0001], mom=[(0.9, 0.999)]", at_ms)


def timers(fwd=50.0, bwd=120.0, update=8.0, suffix=""):
    return f"[Rank 0] time (ms) | fwd{suffix}: {fwd:.2f} | bwd{suffix}: {bwd:.2f} | step{suffix}: {update:.2f}"


def dump(**settings):
    return [
        logged(f"  {name} {'.' * (29 - len(name))} {value}", where="config.py:1000:print")
        for name, value in settings.items()
    ]


def row(size, count, total_ms, algbw=0.0, busbw=0.0):
    figures = (f"{value:.2f}" for value in (total_ms, total_ms / count, algbw, busbw))
    return "".join(f"{cell:<20}" for cell in ("", size, count, *figures))


def text_of(*lines):
    return "".join(f"{line}\n" for item in lines for line in ([item] if isinstance(item, str) else item))


def training(steps=3, step_ms=100, start_ms=0):
    """A small ZeRO-2 run on 8 ranks, from start-up to its summary."""
    lines = [
        logged("DeepSpeed info: version=0.14.5, git-hash=unknown, git-branch=unknown", start_ms),
        call("broadcast", 9, MIB, start_ms + 9),
        step(0, start_ms + 10),
        *dump(fp16_enabled=True, train_batch_size=16, world_size=8, zero_optimization_stage=2),
    ]
    for number in range(1, steps + 1):
        end_ms = start_ms + 10 + number * step_ms
        lines += [
            call("all_reduce", 4 + number % 2, 16 * MIB, end_ms - 20),
            call("all_reduce", 0.1, 4, end_ms - 10),
            call("all_gather_into_tensor", 2, 2 * MIB, end_ms - 1),
            step(number, end_ms),
            timers(),
        ]
    gathers = ["all_gather_into_tensor", row("2.0 MB", steps, 2.0 * steps, 67.11, 58.72)]
    return [*lines, SUMMARY, "broadcast", row("1.0 MB", 1, 9), *gathers]
