"""A plan's layout in the words of the framework that will run it."""

from typing import Any

import msgspec

from commtrace.planning.recorded import Recorded
from commtrace.planning.space.candidate import Candidate
from commtrace.training.frameworks import framework_named

_SIZE_FLAGS = {
    "tp": "--tensor-model-parallel-size",
    "pp": "--pipeline-model-parallel-size",
    "cp": "--context-parallel-size",
    "ep": "--expert-model-parallel-size",
    "micro_batch": "--micro-batch-size",
    "global_batch": "--global-batch-size",
}
_PRECISION_FLAGS = {
    "fp8": ["--fp8-format hybrid"],
    "mxfp8": ["--fp8-format e4m3", "--fp8-recipe mxfp8"],
    "nvfp4": ["--fp4-format e2m1"],
}
_CORE_SWITCHES = {
    "sequence_parallel": "--sequence-parallel",
    "overlap_dp": "--overlap-grad-reduce",
    "overlap_gather": "--overlap-param-gather",
    "overlap_tp": "--tp-comm-overlap",
}


class Launch(msgspec.Struct, frozen=True):
    """Only the settings that a plan decides. None where the recorded framework does not read them."""

    megatron_arguments: list[str] | None
    deepspeed_config: dict[str, Any] | None


def launch_of(settings: Candidate, recorded: Recorded) -> Launch:
    engines, zero = framework_named(recorded.facts.framework).engines, settings.get("zero") or 0
    split = any(settings[name] > 1 for name in ("tp", "pp", "cp", "ep"))
    on_deepspeed = "deepspeed" in engines or zero > 1 or not (engines or split)
    # Switches are printed only where the input or the plan states them, not where they are defaults.
    values = recorded.facts.forget("recompute_layers").known() | dict(settings)
    return Launch(
        _megatron(values, on_deepspeed) if "megatron" in engines or split else None,
        _deepspeed(values) if on_deepspeed else None,
    )


def _megatron(values: Candidate, on_deepspeed: bool) -> list[str]:
    sizes = {
        name: values[name] for name in _SIZE_FLAGS if name in values and (name not in ("cp", "ep") or values[name] > 1)
    }
    arguments = [f"{_SIZE_FLAGS[name]} {size}" for name, size in sizes.items()]
    if values["vpp"] > 1 and "layers" in values:
        per_chunk, left_over = divmod(values["layers"], values["pp"] * values["vpp"])
        arguments.append(
            f"--num-virtual-stages-per-pipeline-rank {values['vpp']}"
            if left_over
            else f"--num-layers-per-virtual-pipeline-stage {per_chunk}"
        )
    if on_deepspeed:
        arguments += [f"--zero-stage {values['zero']}"] if "zero" in values else []
        arguments += ["--no-pipeline-parallel"] * (values.get("zero", 0) > 1)
    else:
        idle = {
            "sequence_parallel": values["tp"] == 1,
            "overlap_tp": values["tp"] == 1,
            "overlap_gather": not values.get("zero"),
        }
        arguments += ["--use-distributed-optimizer"] * bool(values.get("zero"))
        arguments += [flag for name, flag in _CORE_SWITCHES.items() if values.get(name) and not idle.get(name)]
    arguments += _PRECISION_FLAGS.get(values.get("precision", ""), [])
    return arguments + _recomputation(values)


def _recomputation(values: Candidate) -> list[str]:
    if values.get("recompute") != "full":
        return ["--recompute-granularity selective"] * (values.get("recompute") == "selective")
    layers = values.get("recompute_layers")
    method, count = ("block", -(-layers // values["vpp"])) if layers else ("uniform", 1)
    return ["--recompute-granularity full", f"--recompute-method {method}", f"--recompute-num-layers {count}"]


def _deepspeed(values: Candidate) -> dict[str, Any]:
    batch, micro_batch = values.get("global_batch"), values.get("micro_batch")
    sharding = {"stage": values.get("zero"), "overlap_comm": values.get("overlap_dp")}
    config = {
        "train_batch_size": batch,
        "train_micro_batch_size_per_gpu": micro_batch,
        "gradient_accumulation_steps": batch and micro_batch and batch // (micro_batch * values["dp"]),
        "zero_optimization": {key: value for key, value in sharding.items() if value is not None},
    }
    return {key: value for key, value in config.items() if value}
