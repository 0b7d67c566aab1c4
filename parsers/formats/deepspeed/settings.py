"""What start-up lines and a DeepSpeed config say about a run."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from commtrace.parsers.dtypes import element_bytes, precision_of
from commtrace.trace.facts import Facts, Origin
from commtrace.trace.vocabulary import facts_from_log

Settings = dict[str, str]

_NUMBER = r"[0-9][0-9,]{0,18}(?:\.[0-9]{1,9}e\+[0-9]{2})?"
_DUMP = r"config\.py:[0-9]+:print\] +"
# Each pattern's named groups are settings. Those of the config have its names; later lines win.
_PATTERNS = (
    # [Rank 0] DeepSpeed info: version=0.14.0, git-hash=unknown; gone from the default output since 0.17.6
    r"DeepSpeed info: version=(?P<version>[0-9]{1,4}\.[0-9]{1,4}\.[0-9]{1,4})[^,]*,",
    r"Initializing (?:TorchBackend in DeepSpeed|torch distributed) with backend:? (?P<backend>nccl|gloo)",
    r"Setting ds_accelerator to (?P<accelerator>\w+) ",
    r"\] Flattening param group 0 on (?P<accelerator>cpu) \(sufficient memory\)",
    # [launch.py:163:main] dist_world_size=16, and nnodes=2, num_local_procs=8, node_rank=0
    r"\] dist_world_size=(?P<ranks>[0-9]{1,9})",
    r"\] nnodes=[0-9]+, num_local_procs=(?P<local_ranks>[0-9]{1,9}),",
    # [launch.py:155:main] 0 NCCL_IB_DISABLE=1, which leaves NCCL only sockets unless a plug-in takes over
    r"launch\.py:[0-9]+:main\] [0-9]+ NCCL_IB_DISABLE=(?P<sockets>1)",
    r"WORLD INFO DICT: (?P<hosts>\{.*\})",
    r"Discovered MPI settings of world_rank=0, local_rank=0, world_size=(?P<ranks>[0-9]{1,9}),",
    # Using topology: {ProcessCoord(pipe=0, data=0, model=0): 0, ..., ProcessCoord(pipe=1, data=1, model=3): 15}
    r"Using topology: \{.*\(pipe=(?P<last_stage>[0-9]{1,9}), data=(?P<last_replica>[0-9]{1,9})"
    r"(?:, model=(?P<last_slice>[0-9]{1,9}))?\): (?P<last_rank>[0-9]{1,9})\}",
    # RANK=0 STAGE=0 LAYERS=3 [0, 3) STAGE_PARAMS=459776 (0.460M) TOTAL_PARAMS=919552 (0.920M) UNIQUE_PARAMS=919552 (..
    r"RANK=0 STAGE=0 .* UNIQUE_PARAMS=(?P<params>[0-9]{1,15}) ",
    # The "distributed groups summary" of 0.18 and later. Its model-parallel size includes the pipeline's stages.
    r"self\.dp_world_size=(?P<dp>[0-9]{1,9})",
    r"self\.mp_world_size=(?P<mp>[0-9]{1,9})",
    r"self\.sequence_parallel_size=(?P<sp>[0-9]{1,9})",
    r"Creating expert and data parallel groups with size (?P<ep>[0-9]{1,9})",
    r"deepspeed groups with model parallel size (?P<tp>[0-9]{1,9}),.* expert parallel size (?P<ep>[0-9]{1,9}),",
    # finished initializing model - num_params = 291, num_elems = 6.74B; `zero.Init` counts tensors, then parameters
    r"finished initializing model - num_params = [0-9]+, num_elems = (?P<billions>[1-9][0-9]{0,4}\.[0-9]{2})B",
    r"Creating (?:torch\.(?P<dtype>\w+)|fp16) ZeRO stage (?P<stage>[0-3]) optimizer",
    # [config.py:1000:print]   world_size ................... 8; long names get no dots
    rf"{_DUMP}world_size [. ]+(?P<world_size>[0-9]{{1,9}})",
    rf"{_DUMP}train_batch_size [. ]+(?P<train_batch_size>[0-9]{{1,9}})",
    rf"{_DUMP}train_micro_batch_size_per_gpu [. ]+(?P<train_micro_batch_size_per_gpu>[0-9]{{1,9}})",
    rf"{_DUMP}gradient_accumulation_steps [. ]+(?P<gradient_accumulation_steps>[0-9]{{1,9}})",
    rf"{_DUMP}zero_optimization_stage [. ]+(?P<stage>[0-3])",
    rf"{_DUMP}communication_data_type [. ]+(?:torch\.)?(?P<communication_data_type>\w+)",
    rf"{_DUMP}(?:fp16_enabled [. ]+|float16_config [. ]+enabled=)(?P<fp16>True|False)",
    rf"{_DUMP}(?:bfloat16_enabled [. ]+|bfloat16_config [. ]+enabled=)(?P<bf16>True|False)",
    rf"{_DUMP}tensor_parallel_config .* autotp_size=(?P<autotp_size>[0-9]{{1,9}}) ",
    # zero_config .... stage=2 reduce_bucket_size=500,000,000 overlap_comm=True ...; rows of JSON before 0.7
    rf"""(?:{_DUMP}zero_config .* |^ +")overlap_comm(?:=|": )(?P<overlap_comm>(?i:true|false))""",
    rf"""(?:{_DUMP}zero_config .* |^ +")reduce_bucket_size(?:=|": )(?P<reduce_bucket_size>{_NUMBER})[ ,]""",
    rf"{_DUMP}zero_config [. ]+(?P<zero_config>stage=.*)",
    rf"{_DUMP}zero_config .* offload_optimizer=\w+\([^)]* ratio=(?P<ratio>[0-9.]{{1,9}})",
    rf"{_DUMP}zero_config .* offload_param=(?:\w+\(device=\W*(?:\w+\.)?)?(?P<offload_param>(?i:none|cpu|nvme))",
    rf"{_DUMP}zero_config .* offload_optimizer=(?:\w+\(device=\W*(?:\w+\.)?)?(?P<offload_optimizer>(?i:none|cpu|nvme))",
    r"\] CPU Offload: (?P<cpu_offload>True|False)",
)
# The plain values of the zero_config line, which are those of the config's zero_optimization without `stage3_`.
_ZERO_SETTING = re.compile(
    r"(?:^| )(?:stage3_)?(zero_\w+|mics_shard_size|prefetch_bucket_size|param_persistence_threshold|max_reuse_distance|"
    r"max_live_parameters|use_multi_rank_bucket_allreduce|zenflow)=([\w,.+-]+)"
)
_KNOWN_KEYS = """
    activation_checkpointing aio allgather_bucket_size allgather_partitions amp bf16 bfloat16 checkpoint comet
    comms_logger communication_data_type contiguous_gradients cpu_offload csv_monitor data_types dataloader_drop_last
    disable_allgather dump_state elastic_checkpoint flops_profiler fp16 gather_16bit_weights_on_model_save
    gather_fp16_weights_on_model_save gradient_accumulation_steps gradient_clipping gradient_predivide_factor
    ignore_unused_parameters leaf_module load_from_fp32_weights log_level max_live_parameters max_reuse_distance
    memory_breakdown memory_efficient_linear mics_hierarchical_params_gather mics_shard_size model_persistence_threshold
    offload_optimizer offload_param optimizer overlap_comm param_persistence_threshold pipeline prefetch_bucket_size
    prescale_gradients reduce_bucket_size reduce_scatter round_robin_gradients scheduler seed stage steps_per_print
    sub_group_size tensor_parallel tensorboard timers torch_autocast train_batch_size train_micro_batch_size_per_gpu
    use_multi_rank_bucket_allreduce wall_clock_breakdown wandb zero_allow_untested_optimizer zero_force_ds_cpu_optimizer
    zero_hpz_partition_size zero_optimization zero_quantized_gradients zero_quantized_weights
"""
# For polars, which takes milliseconds to compile each Unicode class.
SETTING_LINE = re.sub(r"\(\?P<\w+>", "(?:", "|".join(_PATTERNS)).replace(r"\w", "[[:word:]]")


def settings_in(lines: Iterable[str]) -> Settings:
    patterns = [re.compile(pattern) for pattern in _PATTERNS]
    matches = (match for line in lines for pattern in patterns if (match := pattern.search(line)))
    found = {name: value.lower() for match in matches for name, value in match.groupdict().items() if value}
    return dict(_ZERO_SETTING.findall(found.pop("zero_config", ""))) | found


def count(settings: Settings, name: str) -> int | None:
    """None also for zero and for the `auto` of Hugging Face's Trainer."""
    try:
        return max(0, int(float(settings[name].replace(",", "")))) or None
    except (KeyError, ValueError, OverflowError):
        return None


def version_of(settings: Settings) -> tuple[int, ...] | None:
    return tuple(map(int, settings["version"].split("."))) if "version" in settings else None


def config_settings(config: Mapping[str, Any]) -> Settings:
    """The settings of a `ds_config.json`, with DeepSpeed's defaults for those that it leaves out."""

    def section(parent: Mapping[str, Any], *names: str) -> Mapping[str, Any]:
        return next((parent[name] for name in names if isinstance(parent.get(name), dict)), {})

    zero = section(config, "zero_optimization")
    values = {"stage": 0, **config, **section(config, "tensor_parallel")}
    values |= {name.removeprefix("stage3_"): value for name, value in zero.items()}
    values["ratio"] = section(zero, "offload_optimizer").get("ratio")
    values["unmodelled"] = ", ".join(_unmodelled(config, zero))
    values["fp16"] = section(config, "fp16").get("enabled")
    values["bf16"] = section(config, "bf16", "bfloat16").get("enabled")
    if section(config, "torch_autocast").get("enabled"):
        values["autocast"] = section(config, "torch_autocast").get("dtype", "float16")
    values["grad_accum_dtype"] = section(config, "data_types").get("grad_accum_dtype")
    for name in ("offload_param", "offload_optimizer"):
        values[name] = section(zero, name).get("device", "none")
    # DeepSpeed takes 3.0 and "3" for 3.
    texts = {
        name: str(value).lower().removesuffix(".0")
        for name, value in values.items()
        if not isinstance(value, dict | list)
    }
    return {"overlap_comm": str(texts.get("stage") == "3").lower()} | texts


def _unmodelled(config: Mapping[str, Any], zero: Mapping[str, Any]) -> list[str]:
    """The keys that are switched on, and neither read nor known to be harmless."""
    known = _KNOWN_KEYS.split()

    def is_on(value: object) -> bool:
        return bool(value.get("enabled", True) and value) if isinstance(value, dict) else bool(value)

    keys = {name.removeprefix("stage3_"): value for name, value in {**config, **zero}.items()}
    return [name for name, value in keys.items() if name not in known and is_on(value) and name.isidentifier()]


def config_facts(settings: Settings, origin: Origin) -> Facts:
    zero = settings.get("stage")
    overlap = {"true": True, "false": False}.get(settings.get("overlap_comm", ""))
    precision = _precision(settings)
    bucket, is_wide = count(settings, "reduce_bucket_size"), precision_of(settings.get("grad_accum_dtype")) == "fp32"
    gradient_bytes = gradient_element_bytes(settings, precision)
    return facts_from_log(
        origin,
        zero=zero,
        precision=precision,
        micro_batch=count(settings, "train_micro_batch_size_per_gpu"),
        # With AutoTP, DeepSpeed counts the batch once for each tensor-parallel rank.
        global_batch=(count(settings, "train_batch_size") or 0) // (count(settings, "autotp_size") or 1),
        tp=count(settings, "autotp_size"),
        overlap_dp=False if zero == "0" else overlap,
        overlap_gather=overlap if zero == "3" else None,
        bucket_bytes=bucket * gradient_bytes if bucket and gradient_bytes and zero != "0" else None,
        accumulation_steps=count(settings, "gradient_accumulation_steps"),
        # Wider gradients are still sent in the model's type.
        reduce_precision=precision_of(settings.get("communication_data_type")) or (precision if is_wide else None),
        fp32_gradients=is_wide or None,
        unmodelled=", ".join(filter(None, [settings.get("unmodelled"), *_unmodelled_values(settings)])),
        **_offload(settings),
    ).overlay(facts_from_log(origin, **_stage_3(settings, precision) if zero == "3" else {}))


def _unmodelled_values(settings: Settings) -> list[str]:
    usual = {"zenflow": "none", "zero_quantized_nontrainable_weights": "false"}
    if settings.get("stage") in ("1", "2"):
        usual["use_multi_rank_bucket_allreduce"] = "true"
    changed = [name for name, value in usual.items() if settings.get(name, value) != value]
    # Under autocast the weights stay in fp32, and are gathered so.
    return [*changed, "torch_autocast"] if "autocast" in settings else changed


def _stage_3(settings: Settings, precision: str | None) -> dict[str, object]:
    """Sizes are counts of elements. Reuse is counted there and back, and without prefetching nothing overlaps."""

    def tally(name: str) -> int | None:
        return 0 if settings.get(name) == "0" else count(settings, name)

    prefetched, reach, live = map(tally, ("prefetch_bucket_size", "max_reuse_distance", "max_live_parameters"))
    return {
        "hpz": count(settings, "zero_hpz_partition_size"),
        "shard_size": count(settings, "mics_shard_size"),
        "quantized_weights": settings.get("zero_quantized_weights") == "true" or None,
        "quantized_gradients": settings.get("zero_quantized_gradients") == "true" or None,
        "prefetch_bytes": prefetched and min(prefetched, live or prefetched) * (element_bytes(precision or "") or 2),
        "overlap_gather": False if prefetched == 0 else None,
        "persistent_params": tally("param_persistence_threshold"),
        "reused_params": reach and reach // 2,
    }


def gradient_element_bytes(settings: Settings, precision: str | None) -> int | None:
    return element_bytes(precision_of(settings.get("communication_data_type")) or precision or "")


def _precision(settings: Settings) -> str | None:
    if enabled := [name for name in ("fp16", "bf16") if settings.get(name) == "true"]:
        return enabled[0]
    if autocast := precision_of(settings.get("autocast")):
        return autocast
    if settings.get("fp16") == "false" and settings.get("bf16") != "auto":
        return "fp32"
    return precision_of(settings.get("dtype"))


def _offload(settings: Settings) -> dict[str, object]:
    """Only ZeRO-3 moves parameters, or a share of the optimizer, whatever the config says."""
    is_stage_3 = settings.get("stage") == "3"
    weights = settings.get("offload_param") if is_stage_3 else None
    optimizer = {settings.get("offload_optimizer"), settings.get("cpu_offload")}
    if weights not in ("cpu", "nvme") and not optimizer & {"cpu", "nvme", "true"}:
        return {"offload": "none" if optimizer & {"none", "false"} else None}
    return {
        "offload": "all" if weights in ("cpu", "nvme") else "optimizer",
        "offload_device": "nvme" if "nvme" in (weights, *optimizer) else None,
        "offload_fraction": settings.get("ratio") if is_stage_3 else None,
    }
