"""Puts launch settings through a framework's own checks, on the CPU. It needs the framework, but not commtrace.

Usage: accept.py FRAMEWORK CASES.json VERDICTS.json. A verdict is what the framework made of a case, or its error.
"""

import json
import os
import shlex
import sys
import typing
from pathlib import Path
from types import SimpleNamespace
from unittest import mock


def megatron(case):
    typing.override = lambda method: method  # Python 3.12 has it.
    from megatron.training import arguments

    # As on an H100 with a recent Transformer Engine.
    answers = {"get_device_arch_version": case["arch"], "is_te_min_version": True}
    for module in [module for name, module in sys.modules.items() if name.startswith("megatron")]:
        for name in answers.keys() & vars(module).keys():
            setattr(module, name, lambda *_, answer=answers[name], **__: answer)
    with (
        mock.patch.dict(os.environ, case["environment"] | {"WORLD_SIZE": str(case["gpus"]), "RANK": "0"}),
        mock.patch("sys.argv", ["pretrain_gpt.py", *shlex.split(" ".join(case["arguments"]))]),
        mock.patch("torch.cuda.get_device_capability", return_value=(case["arch"], 0)),
    ):
        args = arguments.validate_args(arguments.parse_args())
        config = arguments.core_transformer_config_from_args(args)
    chunks = config.pipeline_model_parallel_size * (config.virtual_pipeline_model_parallel_size or 1)
    return {"dp": args.data_parallel_size, "chunks": chunks, "global_batch": args.global_batch_size}


def torchtitan(case):
    from torchtitan.config import ConfigManager
    from torchtitan.distributed import ParallelDims, pipeline_parallel

    config = ConfigManager().parse_args(shlex.split(" ".join(case["arguments"])))
    split, training = config.parallelism, config.training
    dims = ParallelDims(
        dp_shard=split.data_parallel_shard_degree,
        dp_replicate=split.data_parallel_replicate_degree,
        cp=split.context_parallel_degree,
        tp=split.tensor_parallel_degree,
        pp=split.pipeline_parallel_degree,
        ep=split.expert_parallel_degree,
        etp=split.expert_tensor_parallel_degree,
        world_size=case["gpus"],
    )
    dp, chunks = dims.dp_shard * dims.dp_replicate, 1
    assert training.global_batch_size % (training.local_batch_size * dp) == 0, "the trainer's check of the batch"
    assert case["seq"] % dims.seq_len_divisor == 0, "the trainer's check of the sequence"
    if dims.pp > 1:  # It checks the stages before it needs a model or a process group.
        with (
            mock.patch.object(ParallelDims, "get_mesh"),
            mock.patch.object(pipeline_parallel, "build_pipeline_schedule"),
            mock.patch.object(pipeline_parallel, "pipeline_module_split", return_value=([], [])) as cut,
        ):
            model = SimpleNamespace(n_layers=case["layers"])
            pipeline_parallel.pipeline_llm(None, dims, config, None, model, None, None)
        chunks = len(cut.call_args.args[-1])
    return {"dp": dp, "chunks": chunks, "global_batch": training.global_batch_size}


def deepspeed(case):
    os.environ["DS_ACCELERATOR"] = "cpu"
    from deepspeed.runtime.config import DeepSpeedConfig

    with mock.patch.multiple("deepspeed.comm", get_rank=lambda: 0, get_world_size=lambda: case["gpus"]):
        config = DeepSpeedConfig(case["config"])
    return {"global_batch": config.train_batch_size, "zero": int(config.zero_config.stage)}


def verdict(check, case):
    try:
        return check(case)
    except (Exception, SystemExit) as error:
        return f"{type(error).__name__}: {error}"


if __name__ == "__main__":
    framework, cases, verdicts = sys.argv[1:]
    check = {"megatron": megatron, "torchtitan": torchtitan, "deepspeed": deepspeed}[framework]
    Path(verdicts).write_text(json.dumps([verdict(check, case) for case in json.loads(Path(cases).read_text())]))
