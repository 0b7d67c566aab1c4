"""Writes synthetic_gpu_8rank/: made-up profiler traces in the layout of PyTorch 2.5. No GPU ran them.

Eight H100s on two hosts train eight transformer layers (hidden 4096, 4096 tokens, bf16) with tp=2 and dp=4 for four
steps. Tensor-parallel all-reduces block; each layer's gradients are all-reduced beside the backward pass. Rank 5
computes 20% slower than the others, and the second host's clock is 37 ms ahead.

    python sample_logs/profiler/write_samples.py [FOLDER]
"""

import gzip
import json
import random
import sys
from collections import defaultdict
from pathlib import Path
from typing import Any

RANKS, RANKS_PER_HOST, TP, LAYERS, HIDDEN, TOKENS, STEPS = 8, 4, 2, 8, 4096, 4096, range(10, 14)
STRAGGLER, SLOWDOWN, SKEW_US = 5, 1.2, 37_000
BUSBW_BYTES_PER_US = {"tp": 270_000, "dp": 80_000}
LATENCY_US = {"tp": 12, "dp": 45}
DESCRIPTIONS = {"tp": "TENSOR_MODEL_PARALLEL_GROUP", "dp": "DATA_PARALLEL_GROUP"}
STREAMS = {"compute": 7, "tp": 20, "dp": 24}

# Operator, kernel and microseconds.
GEMM = "aten::mm", "sm90_xmma_gemm_bf16bf16_bf16f32_f32_tn_n_tilesize128x128x64_cublas"
NORM = "aten::native_layer_norm", "void at::native::vectorized_layer_norm_kernel<c10::BFloat16, float>", 30
GELU = "aten::gelu", "void at::native::vectorized_elementwise_kernel<4, at::native::GeluCUDAKernelImpl>", 48
FLASH = "aten::_flash_attention_forward", "void pytorch_flash::flash_fwd_kernel<128, 128, 64>", 215
FLASH_BACKWARD = "aten::_flash_attention_backward", "void pytorch_flash::flash_bwd_dq_dk_dv_loop_kernel<128>", 590
ADAM = "aten::_fused_adamw_", "void at::native::multi_tensor_apply_kernel<FusedAdamMathFunctor<float, 4>>", 1050
FORWARD = [NORM, (*GEMM, 320), FLASH, (*GEMM, 110)], [NORM, (*GEMM, 425), GELU, (*GEMM, 425)]
BACKWARD = (
    [(*GEMM, 425), (*GEMM, 425), GELU, (*GEMM, 425), (*GEMM, 425)],
    [NORM, (*GEMM, 110), (*GEMM, 110), FLASH_BACKWARD, (*GEMM, 320), (*GEMM, 320)],
)


class Process:
    """One rank. Times are microseconds on the true clock."""

    def __init__(self, rank: int) -> None:
        self.rank, self.draw, self.events = rank, random.Random(rank), list[dict[str, Any]]()
        self.host_us, self.correlation, self.thread = 0.0, 0, 4000 + rank
        self.free_us: dict[str, float] = defaultdict(float)
        first = rank - rank % TP
        self.groups = {"tp": list(range(first, first + TP)), "dp": list(range(rank % TP, RANKS, TP))}
        self.group_names = {"tp": str(1 + rank // TP), "dp": str(1 + RANKS // TP + rank % TP)}

    def emit(self, category: str, name: str, start_us: float, end_us: float, args: dict[str, Any]) -> None:
        shift_us = 2_500_000_000_000 + SKEW_US * (self.rank // RANKS_PER_HOST)
        pid, tid = (args["device"], args["stream"]) if "stream" in args else (4000 + self.rank, self.thread)
        place = {"pid": pid, "tid": tid, "ts": round(start_us + shift_us, 3)}
        self.events.append(
            {"ph": "X", "cat": category, "name": name, **place, "dur": round(end_us - start_us, 3), "args": args}
        )
        if "correlation" in args:
            self.events.append(
                {
                    "ph": "f" if "stream" in args else "s",
                    "id": args["correlation"],
                    **place,
                    "cat": "ac2g",
                    "name": "ac2g",
                }
            )

    def call(self, name: str, until_us: float = 0.0) -> None:
        self.correlation += 1
        start_us, self.host_us = self.host_us, max(self.host_us + 4, until_us)
        self.emit("cuda_runtime", name, start_us, self.host_us, {"correlation": self.correlation})
        self.host_us += self.draw.uniform(2, 6)

    def run(self, stream: str, name: str, start_us: float, end_us: float, **args: Any) -> None:
        ids = {"device": self.rank % RANKS_PER_HOST, "stream": STREAMS[stream], "correlation": self.correlation}
        self.emit("kernel", name, start_us, end_us, ids | args)
        self.free_us[stream] = end_us

    def compute(self, operator: str, kernel: str, time_us: float) -> None:
        began_us = self.host_us
        self.host_us += 12
        self.call("cudaLaunchKernel")
        self.emit(
            "cpu_op",
            operator,
            began_us,
            self.host_us,
            {"Input Dims": [[TOKENS, HIDDEN]], "Input type": ["c10::BFloat16"]},
        )
        self.host_us += 15
        start_us = max(self.host_us - 12, self.free_us["compute"] + 1.5)
        pace = self.draw.gauss(SLOWDOWN if self.rank == STRAGGLER else 1, 0.01)
        self.run("compute", kernel, start_us, start_us + time_us * pace)

    def launch_all_reduce(self, role: str, elements: int) -> tuple[float, dict[str, Any]]:
        """When the kernel can start, and its metadata."""
        about = {
            "Collective name": "allreduce",
            "In msg nelems": elements,
            "Out msg nelems": elements,
            "Group size": len(self.groups[role]),
            "dtype": "BFloat16",
            "Process Group Name": self.group_names[role],
            "Process Group Description": DESCRIPTIONS[role],
            "Process Group Ranks": str(self.groups[role]),
        }
        began_us = self.host_us
        self.host_us += 20
        self.call("cudaStreamWaitEvent")
        self.call("cuLaunchKernelEx")
        self.emit("cpu_op", "c10d::allreduce_", began_us, self.host_us + 2, {})
        self.emit("cpu_op", "record_param_comms", began_us + 5, self.host_us + 1, about)
        self.emit("user_annotation", "nccl:all_reduce", began_us + 10, self.host_us, {})
        self.host_us += 10
        return max(self.host_us - 8, self.free_us["compute"] + 3, self.free_us[role] + 1.5), about

    def wait_for(self, role: str) -> None:
        self.call("cudaStreamWaitEvent")
        self.free_us["compute"] = max(self.free_us["compute"], self.free_us[role] + 2)

    def document(self) -> dict[str, Any]:
        groups = [("0", "default_pg", list(range(RANKS)))]
        groups += [(self.group_names[role], DESCRIPTIONS[role], ranks) for role, ranks in self.groups.items()]
        config = [
            {"pg_name": name, "pg_desc": text, "pg_size": len(ranks), "ranks": ranks} for name, text, ranks in groups
        ]
        return {
            "schemaVersion": 1,
            "traceName": "synthetic: written by write_samples.py",
            "deviceProperties": [{"id": n, "name": "NVIDIA H100 80GB HBM3"} for n in range(RANKS_PER_HOST)],
            "distributedInfo": {"backend": "nccl", "rank": self.rank, "world_size": RANKS, "pg_config": config},
            "host_name": f"node{self.rank // RANKS_PER_HOST}",
            "baseTimeNanoseconds": 1_735_632_360_000_000_000,
            "traceEvents": self.events,
        }


def all_reduce(job: list[Process], role: str, elements: int) -> None:
    arrivals = [process.launch_all_reduce(role, elements) for process in job]
    for process, (start_us, about) in zip(job, arrivals, strict=True):
        members = process.groups[role]
        wire_us = 2 * elements * 2 * (len(members) - 1) / len(members) / BUSBW_BYTES_PER_US[role]
        end_us = max(arrivals[rank][0] for rank in members) + LATENCY_US[role] + wire_us + process.draw.uniform(0, 1)
        process.run(
            role,
            "ncclDevKernel_AllReduce_Sum_bf16_RING_LL(ncclDevKernelArgsStorage<4096ul>)",
            start_us,
            end_us,
            **about,
        )
        if role == "tp":
            process.wait_for(role)


def layer(job: list[Process], halves: Any) -> None:
    for kernels in halves:
        for process in job:
            for kernel in kernels:
                process.compute(*kernel)
        all_reduce(job, "tp", TOKENS * HIDDEN)


def train_step(job: list[Process], step: int) -> None:
    began_us = [process.host_us for process in job]
    for _ in range(LAYERS):
        layer(job, FORWARD)
    for _ in range(LAYERS):
        layer(job, BACKWARD)
        all_reduce(job, "dp", 12 * HIDDEN**2 // TP)
    for process, step_us in zip(job, began_us, strict=True):
        process.wait_for("dp")
        optimizer_us = process.host_us
        for _ in range(LAYERS):
            process.compute(*ADAM)
        process.emit("user_annotation", "Optimizer.step#AdamW.step", optimizer_us, process.host_us, {})
        process.call("cudaStreamSynchronize", until_us=process.free_us["compute"] + 8)  # loss.item()
        process.host_us += 300
        process.emit("user_annotation", f"ProfilerStep#{step}", step_us, process.host_us, {})


def write(folder: Path) -> None:
    job = [Process(rank) for rank in range(RANKS)]
    for step in STEPS:
        train_step(job, step)
    folder.mkdir(parents=True, exist_ok=True)
    for process in job:
        text = json.dumps(process.document()).replace(', {"ph"', ',\n{"ph"')
        (folder / f"rank{process.rank}.pt.trace.json.gz").write_bytes(gzip.compress(text.encode(), mtime=0))


if __name__ == "__main__":
    write(Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).with_name("synthetic_gpu_8rank"))
