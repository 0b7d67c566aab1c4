"""Writes the synthetic AICB and SimAI samples: python sample_logs/aicb/write_samples.py

All three are of one made-up job: four layers on 16 GPUs, with tp=8 and dp=2. The times are no measurement.
"""

from pathlib import Path

LAYERS, STEPS = 4, 4
ACTIVATION_BYTES, WEIGHT_BYTES = 2**24, 2**28
LAYER_MS = 6.0
GROUPS = {"tp_group": (8, 180e9), "dp_group": (2, 22e9)}  # Size, and bus bandwidth in bytes per second.
SET_UP = [("all_reduce", "dp_group", 8, "init.model_setup"), ("broadcast", "tp_group", 24, "init.model_setup")]
STEP = [
    *[("all_reduce", "tp_group", ACTIVATION_BYTES, "forward.MegatronRowLinear")] * (2 * LAYERS),
    *[("all_reduce", "tp_group", ACTIVATION_BYTES, "backward.MegatronColumnLinear")] * (2 * LAYERS),
    ("reduce_scatter", "dp_group", 2 * WEIGHT_BYTES, "step"),
    ("all_gather", "dp_group", WEIGHT_BYTES, "step"),
]
HEADER = "comm_type,comm_group,comm_group_size,msg_size,stage,dst,src,additional,_elapsed_time,algbw,busbw,count"


def timed(op: str, group: str, size_bytes: int) -> tuple[float, float, float]:
    """Milliseconds, and algbw and busbw in AICB's unit of 2^30 bytes per second."""
    ranks, busbw = GROUPS[group]
    factor = 1 if op == "broadcast" else (ranks - 1) / ranks * (2 if op == "all_reduce" else 1)
    time_s = 30e-6 + size_bytes * factor / busbw
    return time_s * 1e3, size_bytes / time_s / 2**30, size_bytes / time_s / 2**30 * factor


def result_and_log() -> tuple[list[str], list[str]]:
    rows, lines = [HEADER], ["SYNTHETIC LOG: written by write_samples.py; no GPU ran this job."]
    for epoch, calls in enumerate([SET_UP, *[STEP] * STEPS]):
        prefix, epoch_ms = f"[2025-03-03 09:00:0{epoch},000] [INFO] [RANK 0]", LAYERS * LAYER_MS + 900 * (epoch < 2)
        for op, group, size_bytes, stage in calls:
            time_ms, algbw, busbw = timed(op, group, size_bytes)
            epoch_ms += time_ms
            size = f"{size_bytes / 2**20} MB" if size_bytes >= 2**20 else f"{size_bytes:.1f} B"
            rows.append(
                f"CommType.{op},CommGroup.{group},{GROUPS[group][0]},{size_bytes},{stage},None,None,,"
                f"{time_ms:.4f},{algbw:.2f},{busbw:.2f},1"
            )
            lines.append(
                f"{prefix} comm op: CommType.{op} | comm group: CommGroup.{group} | time (ms): {time_ms:.2f} | "
                f"msg size: {size} | algbw (GB): {algbw:.2f}  | busbw (GB): {busbw:.2f} "
            )
        rows.append(f"CommType.epoch_end,None,None,0,,None,None,,{epoch_ms:.2f},0.0,0.0,1")
        lines.append(f"{prefix} --------epoch {epoch} | micro_step time {epoch_ms:.2f} ---------")
    return rows, lines


def simai_workload() -> list[str]:
    pass_ns = round(LAYER_MS * 1e6 / 6)
    reduced = f"{pass_ns} ALLREDUCE {ACTIVATION_BYTES}"
    rows = [
        f"grad_gather -1 1 NONE 0 1 NONE 0 1 ALLGATHER {WEIGHT_BYTES} 100",
        f"grad_param_comm -1 1 NONE 0 1 NONE 0 1 REDUCESCATTER {2 * WEIGHT_BYTES} 100",
        *[f"{block}_layer -1 {reduced} {reduced} {pass_ns} NONE 0 100" for block in ("attention", "mlp")] * LAYERS,
    ]
    header = (
        f"HYBRID_TRANSFORMER_FWD_IN_BCKWD model_parallel_NPU_group: 8 ep: 1 pp: 1 vpp: {LAYERS} ga: 1 all_gpus: 16 "
        "checkpoints: 0 checkpoint_initiates: 0 pp_comm: 0"
    )
    return [header, str(len(rows)), *(row.replace(" ", "\t") for row in rows)]


def write(samples: Path) -> None:
    rows, lines = result_and_log()
    files = {"aicb/synthetic_result.csv": rows, "aicb/synthetic.log": lines}
    for name, content in (files | {"simai/synthetic_workload.txt": simai_workload()}).items():
        (samples / name).write_text("\n".join([*content, ""]), encoding="utf-8")


if __name__ == "__main__":
    write(Path(__file__).parent.parent)
