"""Writes the synthetic logs of this folder: a 7B Llama-style model on A100 nodes, in DeepSpeed 0.14's words.

No GPU ran them. The times are round figures for such a cluster with seeded noise, and owe nothing to commtrace's
models. Run `python sample_logs/deepspeed/write_samples.py` to write them again.
"""

import random
from collections import defaultdict
from datetime import datetime, timedelta
from pathlib import Path

LAYERS, HIDDEN, FFN, VOCAB, SEQ = 32, 4096, 11008, 32000, 4096
LAYER_PARAMS = 4 * HIDDEN**2 + 3 * HIDDEN * FFN + 2 * HIDDEN
EMBEDDING_PARAMS = VOCAB * HIDDEN
PARAMS = LAYERS * LAYER_PARAMS + 2 * EMBEDDING_PARAMS
BF16_BYTES, BUCKET_PARAMS = 2, 500_000_000
# One sequence through one layer at 58% of an A100's 312 TFLOP/s. The backward pass takes twice as long.
LAYER_FORWARD_MS = (2 * LAYER_PARAMS + 2 * SEQ * HIDDEN) * SEQ / (0.58 * 312e9)
# Bus bandwidth in bytes per millisecond, over NVLink and between nodes with four 200 Gb/s ports each.
NVLINK, NETWORK, ONE_PORT = 200e6, 82e6, 21e6


def size_text(size_bytes):
    power = min(4, (int(size_bytes).bit_length() - 1) // 10)
    return f"{round(size_bytes / 1024**power, 2)} {['B', 'KB', 'MB', 'GB', 'TB'][power]}" if size_bytes else "0B"


class Job:
    """Rank 0's clock and output. With `verbose` off it prints what DeepSpeed 0.20 prints by default."""

    def __init__(self, gpus, verbose=True):
        self.gpus, self.verbose = gpus, verbose
        self.draw, self.now = random.Random(gpus), datetime(2025, 3, 1, 10)
        self.lines = ["# Synthetic: written by write_samples.py, not by a real job."]
        self.calls = defaultdict(lambda: defaultdict(list))

    def wait(self, ms):
        self.now += timedelta(milliseconds=ms)

    def compute(self, ms):
        self.wait(ms * self.draw.gauss(1, 0.01))

    def ms_since(self, start):
        return (self.now - start) / timedelta(milliseconds=1)

    def say(self, text, where="logging.py:96:log_dist"):
        rank = "[Rank 0] " * where.endswith("log_dist")
        if self.verbose:
            stamp = f"{self.now:%Y-%m-%d %H:%M:%S},{self.now.microsecond // 1000:03}"
            self.lines.append(f"node1: [{stamp}] [INFO] [{where}] {rank}{text}")

    def call(self, op, caller, printed_bytes, ranks=None, bandwidth=NETWORK):
        """One call, with DeepSpeed's own formulas for the printed bandwidths, which use the world size."""
        size = len(ranks) if ranks else self.gpus
        whole = printed_bytes * (size if op.startswith("all_gather") else 1)
        factor = {"all_reduce": 2 * (size - 1) / size, "broadcast": 1, "send": 1, "recv": 1}.get(op, (size - 1) / size)
        ms = (0.05 + 0.003 * size + whole * factor / bandwidth) * (1 + self.draw.expovariate(25))
        self.wait(ms)
        scale = {"all_reduce": 2, "all_gather_into_tensor": self.gpus, "reduce_scatter_tensor": self.gpus}.get(op, 1)
        algbw = printed_bytes * scale * 8 / ms / 1e6
        busbw = algbw * (self.gpus - 1) / self.gpus if scale > 1 else algbw
        self.calls[f"{op} | [Caller Func: {caller}]" if self.verbose else op][printed_bytes].append((ms, algbw, busbw))
        self.say(
            f"comm op: {op} | [Caller Func: {caller}] | time (ms): {ms:.2f} | msg size: {size_text(printed_bytes)}"
            f" | algbw (Gbps): {algbw:.2f} | busbw (Gbps): {busbw:.2f}" + (f" | group: {list(ranks)}" if ranks else "")
        )

    def launch(self):
        hosts = {f"node{node + 1}": list(range(8)) for node in range(self.gpus // 8)}
        self.say(f"WORLD INFO DICT: {hosts}", "launch.py:146:main")
        self.say(f"nnodes={self.gpus // 8}, num_local_procs=8, node_rank=0", "launch.py:152:main")
        self.say(f"dist_world_size={self.gpus}", "launch.py:164:main")
        self.wait(9000)
        self.say("Initializing TorchBackend in DeepSpeed with backend nccl", "comm.py:668:init_distributed")
        self.say("DeepSpeed info: version=0.14.5, git-hash=unknown, git-branch=unknown")
        self.wait(41000)

    def configure(self, zero, micro_batch, micro_batches, replicas):
        self.say("After initializing ZeRO optimizer", "utils.py:781:see_memory_usage")
        self.say("step=0, skipped=0, lr=[0.0003], mom=[(0.9, 0.95)]")
        zero_config = f"stage={zero} reduce_bucket_size={BUCKET_PARAMS:,} overlap_comm={zero > 1}"
        for name, value in {
            "bfloat16_enabled": True,
            "fp16_enabled": False,
            "gradient_accumulation_steps": micro_batches,
            "train_batch_size": micro_batch * micro_batches * replicas,
            "train_micro_batch_size_per_gpu": micro_batch,
            "world_size": replicas,
            "zero_config": f"{zero_config} offload_param=None offload_optimizer=None",
            "zero_optimization_stage": zero,
        }.items():
            self.say(f"  {name} {'.' * (29 - len(name))} {value}", "config.py:1001:print")

    def timers(self, forward_ms, backward_ms, step_ms):
        text = f"time (ms) | fwd: {forward_ms:.2f} | bwd: {backward_ms:.2f} | step: {step_ms:.2f}"
        self.say(text)
        self.lines += [] if self.verbose else [f"[Rank 0] {text}"]

    def summary(self):
        heading = ["Comm. Op", "Message Size", "Count", "Total Latency(ms)", "Avg Latency(ms)", "tput_avg (Gbps)"]
        rows = [[*heading, "busbw_avg (Gbps)"]]
        for label, by_size in self.calls.items():
            rows.append([label])
            for size_bytes, calls in sorted(by_size.items()):
                sums = [sum(column) for column in zip(*calls, strict=True)]
                figures = [f"{value:.2f}" for value in (sums[0], *(total / len(calls) for total in sums))]
                rows.append(["", size_text(size_bytes), len(calls), *figures])
        self.lines += ["node1: " * self.verbose + "".join(f"{cell:<20}" for cell in row).rstrip() for row in rows]

    def write(self, name):
        Path(__file__).with_name(name).write_text("\n".join(self.lines) + "\n")


def data_parallel(gpus, zero, steps, verbose):
    """ZeRO-2 or ZeRO-3, with one micro-batch of two sequences."""
    job, modules = Job(gpus, verbose), [EMBEDDING_PARAMS, *[LAYER_PARAMS] * LAYERS, EMBEDDING_PARAMS]
    reduction = ("reduce_scatter_tensor", "reduce_scatter_fn") if zero == 3 else ("all_reduce", "allreduce_bucket")
    job.launch()
    for params in modules:
        job.call("broadcast", "_zero_init_param" if zero == 3 else "_broadcast_model", params * BF16_BYTES)
    job.configure(zero, micro_batch=2, micro_batches=1, replicas=gpus)

    def through(params, passes):
        if zero == 3:
            job.call("all_gather_into_tensor", "allgather_fn", params * BF16_BYTES // gpus)
        job.compute(2 * passes * LAYER_FORWARD_MS * (1 if params == LAYER_PARAMS else 0.3))

    for step in range(1, steps + 1):
        job.wait(2500 if step == 1 else 4)
        began = job.now
        for params in modules:
            through(params, passes=1)
        forward_ms, bucket = job.ms_since(began), 0
        for params in modules:
            through(params, passes=2)
            if bucket + params > BUCKET_PARAMS:
                job.call(*reduction, bucket * BF16_BYTES)
                bucket = 0
            bucket += params
        job.call(*reduction, bucket * BF16_BYTES)
        both_ms = job.ms_since(began)
        job.call("all_reduce", "get_grad_norm_direct", 8)
        job.compute(1500 / gpus)
        if zero < 3:
            job.call("all_gather_into_tensor", "all_gather_dp_groups", PARAMS * BF16_BYTES // gpus)
        job.say(f"step={step}, skipped=0, lr=[0.0003], mom=[(0.9, 0.95)]")
        job.timers(forward_ms, both_ms - forward_ms, job.ms_since(began) - both_ms)
    job.summary()
    return job


def three_dimensional(steps):
    """The first stage of tp=4, dp=4, pp=2, from a DeepSpeed patched to print each call's group."""
    job, micro_batches, activation_bytes = Job(32), 4, SEQ * HIDDEN * BF16_BYTES
    tp, dp, pp = range(4), range(0, 16, 4), range(0, 32, 16)
    job.launch()
    job.configure(zero=1, micro_batch=1, micro_batches=micro_batches, replicas=4)
    gradient_bytes = PARAMS * BF16_BYTES // 8

    def through_stage(caller, passes):
        for _ in range(LAYERS):  # Half the layers, each with an attention block and an MLP.
            job.compute(passes * LAYER_FORWARD_MS / 8)
            job.call("all_reduce", caller, activation_bytes, tp, NVLINK)

    for step in range(1, steps + 1):
        job.wait(2500 if step == 1 else 4)
        for turn in range(micro_batches + 1):
            if turn < micro_batches:
                through_stage("forward", passes=1)
                job.call("send", "send", activation_bytes, pp, ONE_PORT)
            if turn > 0:
                job.call("recv", "recv", activation_bytes, pp, ONE_PORT)
                through_stage("backward", passes=2)
        for _ in range(2):
            job.call("all_reduce", "allreduce_bucket", gradient_bytes // 2, dp, ONE_PORT)
        job.call("all_reduce", "get_grad_norm_direct", 4, range(32))
        job.compute(45)
        job.call("all_gather_into_tensor", "all_gather_dp_groups", gradient_bytes // 4, dp, ONE_PORT)
        job.say(f"step={step}, skipped=0, lr=[0.0003], mom=[(0.9, 0.95)]")
    return job


if __name__ == "__main__":
    data_parallel(gpus=64, zero=3, steps=12, verbose=True).write("synthetic_zero3_64gpu.log")
    data_parallel(gpus=32, zero=2, steps=100, verbose=False).write("synthetic_zero2_32gpu_summary.log")
    three_dimensional(steps=4).write("synthetic_tp4_dp4_pp2_groups.log")
