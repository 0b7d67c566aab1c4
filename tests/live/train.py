"""Trains a tiny model with real DeepSpeed on CPU ranks, and records the calls that rank 0 makes to PyTorch.

Usage: train.py FOLDER NAME=JSON...  Each JSON has `ranks` and `zero`, the config's `zero_optimization`.
For each job it writes FOLDER/NAME.log and FOLDER/NAME.json. It needs torch and deepspeed, but not commtrace.
"""

import inspect
import json
import multiprocessing
import os
import socket
import sys
import time
from pathlib import Path

os.environ.update(DS_ACCELERATOR="cpu", OMP_NUM_THREADS="1", MASTER_ADDR="127.0.0.1", GLOO_SOCKET_IFNAME="lo")

import torch

STEPS, WIDTH, LAYERS, MICRO_BATCHES = 6, 256, 4, 2
TIMEOUT_S = 300
# PyTorch's functions, each with the operation and the position of the argument that is the whole buffer.
RECORDED = {
    "all_reduce": ("all_reduce", 0),
    "broadcast": ("broadcast", 0),
    "all_gather_into_tensor": ("all_gather", 0),
    "reduce_scatter_tensor": ("reduce_scatter", 1),
}
calls = []


def record(name):
    function, (op, position) = getattr(torch.distributed, name), RECORDED[name]
    signature = inspect.signature(function)

    def recorded(*args, **kwargs):
        arguments = signature.bind(*args, **kwargs).arguments
        whole = arguments[list(signature.parameters)[position]]
        ranks = torch.distributed.get_process_group_ranks(arguments.get("group") or torch.distributed.group.WORLD)
        calls.append({"op": op, "size_bytes": whole.numel() * whole.element_size(), "ranks": ranks})
        return function(*args, **kwargs)

    setattr(torch.distributed, name, recorded)


def train(rank, job, port, output):
    os.environ.update(MASTER_PORT=str(port), WORLD_SIZE=str(job["ranks"]), RANK=str(rank), LOCAL_RANK=str(rank))
    with output.with_suffix(".log").open("a") as log:
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)
    deepspeed.init_distributed("gloo")
    model = torch.nn.Sequential(*[torch.nn.Linear(WIDTH, WIDTH) for _ in range(LAYERS)])
    config = {
        "train_micro_batch_size_per_gpu": 2,
        "gradient_accumulation_steps": MICRO_BATCHES,
        "steps_per_print": 1,
        "wall_clock_breakdown": True,
        "log_level": "info",
        "zero_optimization": {"reduce_bucket_size": 100_000} | job["zero"],
        "optimizer": {"type": "Adam", "params": {"torch_adam": True}},
        "comms_logger": {"enabled": True, "verbose": True, "prof_all": True, "debug": job.get("debug", False)},
    }
    engine, *_ = deepspeed.initialize(model=model, model_parameters=model.parameters(), config=config)
    steps = []
    for _ in range(STEPS):
        calls.clear()
        start = time.perf_counter()
        for _ in range(MICRO_BATCHES):
            engine.backward(engine(torch.randn(2, WIDTH)).pow(2).mean())
            engine.step()
        steps.append({"time_s": time.perf_counter() - start, "calls": list(calls)})
    deepspeed.comm.log_summary()
    if rank == 0:
        truth = {"params": LAYERS * WIDTH * (WIDTH + 1), "steps": steps}
        output.with_suffix(".json").write_text(json.dumps(truth))


def run(job, output):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    # Forked ranks share one slow import.
    context = multiprocessing.get_context("fork")
    ranks = [context.Process(target=train, args=(rank, job, port, output), daemon=True) for rank in range(job["ranks"])]
    for process in ranks:
        process.start()
    for process in ranks:
        process.join(TIMEOUT_S)
        if process.exitcode != 0:
            sys.exit(f"a rank failed; see {output.with_suffix('.log')}")


if __name__ == "__main__":
    for name in RECORDED:
        record(name)
    import deepspeed  # After the recorders, since it keeps PyTorch's functions.

    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False  # Skips a C++ build.
    sys.stdout.reconfigure(line_buffering=True)
    for name, _, job in (item.partition("=") for item in sys.argv[2:]):
        run(json.loads(job), Path(sys.argv[1], name))
