"""Run facts from what torchtitan prints as it starts."""

import math
import re
from typing import Any

import polars as pl

from commtrace.parsers.dtypes import precision_of
from commtrace.parsers.formats.torchtitan.model import model_facts
from commtrace.parsers.formats.torchtitan.scan import Record
from commtrace.parsers.io.outline import outline_of
from commtrace.parsers.io.shapes import by_key, latest_of, number, of_kind, values_of
from commtrace.trace.facts import Facts, Origin
from commtrace.trace.vocabulary import facts_from_log

Values = dict[str, Any]

_SCHEDULES = {
    "1F1B": "1f1b",
    "Interleaved1F1B": "1f1b",
    "GPipe": "gpipe",
    "InterleavedZeroBubble": "zb-1p",
    "ZBVZeroBubble": "zbv",
    "DualPipeV": "dualpipev",
}
_PRECISIONS = {"NVFP4Linear": "nvfp4", "MXFP8Linear": "mxfp8", "MXLinear": "mxfp8", "Float8Linear": "fp8"}
_MOST_COPIES = 16


def facts_of(records: pl.DataFrame) -> Facts:
    family, params = next(iter(by_key(records, Record.PARAMS).items()), ("", ""))
    copies = values_of(records, Record.MODEL).unique(maintain_order=True).head(_MOST_COPIES)
    facts = model_facts(copies, family, facts_from_log(Origin.MEASURED, params=params.replace(",", "")).params)
    layout, settings = _layout(latest_of(records, Record.MESH)), _settings(records)
    peak_gib = of_kind(records, Record.STEP).select(number(pl.col("value").str.extract(r"memory: +([0-9.]+)GiB")).max())
    values = layout | _batch(latest_of(records, Record.BATCH), layout) | _recipe(records, settings)
    values |= {"framework": "torchtitan", "gpu": latest_of(records, Record.GPU) or None}
    facts = facts.overlay(
        facts_from_log(Origin.MEASURED, **values, peak_memory_bytes=round((peak_gib.item() or 0) * 2**30))
    )
    facts = facts.overlay(facts_from_log(Origin.MEASURED, **_pipeline(records, facts)))
    return _with_period(facts, settings.get("activation_checkpoint.selective_ac_option", ""))


def _layout(text: str) -> Values:
    """Older versions leave out axes of size 1, and split dp_shard where experts borrow from it."""
    if not text:
        return {}
    names, _, listed = text.partition("], [")
    pairs = re.findall(r"(\w+)=([0-9]{1,7})", text) or zip(
        re.findall(r"\w+", names), re.findall("[0-9]{1,7}", listed), strict=False
    )
    sizes = {name: int(size) for name, size in pairs}
    shards = math.prod(size for name, size in sizes.items() if name.startswith("dp_shard") or name == "dp")
    replicas, tp, pp, cp = (sizes.get(name, 1) for name in ("dp_replicate", "tp", "pp", "cp"))
    ep = sizes.get("ep") or (sizes["dp_shard_in_ep"] * cp if "dp_shard_in_ep" in sizes else 1)
    return {
        "gpus": replicas * shards * tp * pp * cp,
        "dp": replicas * shards,
        "tp": tp,
        "pp": pp,
        "cp": cp,
        "ep": ep,
        "etp": sizes.get("etp", 1 if "ep" in sizes else tp) if ep > 1 else None,
        "zero": 3 if shards * cp > 1 else 0 if replicas > 1 else None,  # One replica shows neither.
        "shard_size": shards * cp if replicas > 1 and shards * cp > 1 else None,
        "cp_comm": "all_gather" if cp > 1 else None,
    }


def _batch(text: str, layout: Values) -> Values:
    def size(pattern: str) -> int:
        return int(match[1]) if (match := re.search(pattern.replace("#", "([0-9]{1,12})"), text)) else 0

    seq, accumulated = size("(?:sequence|context) length #"), max(1, size("accumulation steps #"))
    global_batch = size("global batch size #") or (seq and size("# tokens per train step") // seq)
    local_batch = size("local batch size #") or global_batch // (accumulated * (layout.get("dp") or global_batch + 1))
    return {"seq": seq, "global_batch": global_batch, "micro_batch": local_batch}


def _settings(records: pl.DataFrame) -> dict[str, str]:
    """The job's config, where it was printed, and the flags of its command."""
    flags = re.findall(r"--(\w+\.[\w-]+)[= ]([^\s-]\S*)", latest_of(records, Record.LAUNCH))
    return outline_of(latest_of(records, Record.CONFIG)) | {name.replace("-", "_"): value for name, value in flags}


def _recipe(records: pl.DataFrame, settings: dict[str, str]) -> Values:
    """torchtitan announces each of these, so in a log that has its start they are off unless it did."""
    applied = "\n".join(values_of(records, Record.APPLIED).reverse().unique(maintain_order=True))
    if not (latest_of(records, Record.MESH) and latest_of(records, Record.BATCH)):
        return {}
    recompute = re.search(r"Applied (\w+) activation checkpointing", applied)
    quantised = next((precision for layer, precision in _PRECISIONS.items() if layer in applied), None)
    lora = re.search(r"LoRA training active with rank=([0-9]+)", applied)
    in_bf16 = settings.get("training.dtype") == "bfloat16"
    never_reshards = (
        settings.get("parallelism.fsdp_reshard_after_forward") == "never" or "reshard_after_forward=False" in applied
    )
    return {
        "recompute": "none" if not recompute else "full" if recompute[1] == "full" else "selective",
        "compiled": "torch.compile" in applied,
        "precision": quantised or precision_of(settings.get("training.mixed_precision_param", "bfloat16")),
        "quantized_weights": "enable_fsdp_float8_all_gather=True" in applied or None,
        "overlap_tp": "Async Tensor Parallelism" in applied or settings.get("parallelism.enable_async_tensor_parallel"),
        "offload": "all" if "CPU Offloading" in applied else None,
        "reshard": False if never_reshards else None,
        "lora_rank": lora and lora[1],
        "fp32_gradients": False if in_bf16 else None,
        "master_weights": False if in_bf16 else None,
        "moment_bytes": 4 if in_bf16 else None,
        "reduce_precision": precision_of(
            settings.get("training.mixed_precision_reduce", "float32" if in_bf16 else None)
        ),
        "token_dispatcher": "deepep" if settings.get("parallelism.expert_parallel_comm_backend") == "deepep" else None,
        "gpus_per_node": (match := re.search("--nproc[_-]per[_-]node[ =]([0-9]+)", latest_of(records, Record.LAUNCH)))
        and match[1],
    }


def _pipeline(records: pl.DataFrame, facts: Facts) -> Values:
    """Under a pipeline, the local batch is split into micro-batches."""
    if (facts.pp or 1) == 1:
        return {}
    name, text = next(iter(by_key(records, Record.SCHEDULE).items()), ("", ""))
    micro_batches, chunks, *_ = [*map(int, re.findall("[0-9]{1,7}", text)), 0, 0]
    layers = {int(index): modules.count("layers.") for index, modules in by_key(records, Record.CHUNK).items()}
    return {
        "pipeline_schedule": _SCHEDULES.get(name),
        "unmodelled": "pipeline_parallel_schedule" if name and name not in _SCHEDULES else None,
        "vpp": chunks // (facts.pp or 1),
        "micro_batch": max(1, (facts.micro_batch or 0) // micro_batches)
        if micro_batches and facts.micro_batch
        else None,
        "chunk_layers": [layers[index] for index in range(chunks)]
        if chunks and layers.keys() == set(range(chunks))
        else None,
    }


def _with_period(facts: Facts, option: str) -> Facts:
    """Selective with a number recomputes every so many layers in full."""
    if not (facts.recompute == "selective" and facts.layers and re.fullmatch("[1-9][0-9]?", option)):
        return facts
    layers = max(1, facts.layers // (facts.pp or 1) // int(option))
    return facts.learn(Origin.MEASURED, recompute="full", recompute_layers=layers)
