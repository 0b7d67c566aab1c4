"""The settings that NeMo 1 and Megatron Bridge print in place of an argument dump, under the dump's names."""

import re

import polars as pl

from commtrace.parsers.formats.megatron.arguments import NAMES
from commtrace.parsers.formats.megatron.scan import Record
from commtrace.parsers.io.outline import as_python, outline_of, section_of
from commtrace.parsers.io.shapes import latest_of, of_kind, values_of

Printed = dict[str, str]

_MOST_COPIES = 64
_UNSET = ("", "None")
# Under `model` in both, unless the path says otherwise.
_RENAMED = {
    "num_moe_experts": "num_experts",
    "encoder_seq_length": "seq_length",
    "override_vocab_size": "vocab_size",
    "bias": "add_bias_linear",
    "qkv_bias": "add_qkv_bias",
    "ub_tp_comm_overlap": "tp_comm_overlap",
    "activations_checkpoint_granularity": "recompute_granularity",
    "activations_checkpoint_method": "recompute_method",
    "activations_checkpoint_num_layers": "recompute_num_layers",
    "use_flash_attention": "use_flash_attn",
    "optim.overlap_grad_sync": "overlap_grad_reduce",
    "optim.overlap_param_sync": "overlap_param_gather",
    "num_layers_in_first_pipeline_stage": "decoder_first_pipeline_num_layers",
    "num_layers_in_last_pipeline_stage": "decoder_last_pipeline_num_layers",
    "bucket_size": "ddp_bucket_size",
    "grad_reduce_in_fp32": "accumulate_allreduce_grads_in_fp32",
    "sequence_length": "seq_length",
}
# Bridge's later blocks correct its earlier ones: the model's copies of these settings are filled in afterwards.
_BRIDGE_BLOCKS = (
    "tokenizer",
    "dataset",
    "model",
    "optimizer",
    "logger",
    "train",
    "ddp",
    "comm_overlap",
    "mixed_precision",
)
# "  hidden_size: 4096  (Mcore default: 0)"
_DEFAULT = re.compile(r" +\(Mcore default: .*")


def nemo_config(records: pl.DataFrame) -> Printed:
    """NeMo 1's whole configuration, or the part under `model` that its DLLogger repeats."""
    if text := latest_of(records, Record.NEMO_CONFIG):
        return outline_of(text)
    pairs = re.findall(r'cfg/([\w/]+)"? ?: "?([^\s",}]*)', latest_of(records, Record.NEMO_PARAMETERS))
    return {f"model.{key.replace('/', '.')}": as_python(value) for key, value in pairs}


def configured_arguments(records: pl.DataFrame, global_batch: int | None) -> Printed:
    """Empty where the log has no such settings. `global_batch` is that of its iteration lines."""
    if config := nemo_config(records):
        return _of_nemo(config)
    texts = values_of(records, Record.BRIDGE_CONFIG).unique(maintain_order=True).tail(_MOST_COPIES)
    # A script may print them before and after its overrides.
    copies = sorted(map(outline_of, texts), key=lambda copy: copy.get("train.global_batch_size") == str(global_batch))
    blocks = of_kind(records, Record.BRIDGE_BLOCK).drop_nulls("value")
    summary = outline_of(
        "".join(f"{name}:\n{_DEFAULT.sub('', text)}\n" for name, text in blocks["key", "value"].rows())
    )
    config = copies[-1] if copies else summary
    return _of_bridge(config) if "model.hidden_size" in config else {}


def _renamed(settings: Printed) -> Printed:
    """A value that NeMo left unresolved, as `${...}`, is unknown."""
    named = {_RENAMED.get(path, path): value for path, value in settings.items() if not value.startswith("$")}
    printed = {name: value for name, value in named.items() if name in NAMES and value not in _UNSET}
    if shared := settings.get("share_embeddings_and_output_weights"):
        printed["untie_embeddings_and_output_weights"] = str(shared != "True")
    return printed | ({"group_query_attention": "True"} if "num_query_groups" in printed else {})


def _of_nemo(config: Printed) -> Printed:
    """`fp8_hybrid` and `fp8_params` are true in bf16 runs too, and `precision` is bf16 in fp8 runs."""
    model = section_of(config, "model")
    printed = {
        name: value for name, value in _renamed(model).items() if name not in ("fp8_hybrid", "fp8_e4m3", "precision")
    }
    precision = (config.get("trainer.precision") or model.get("precision", "")).removesuffix("-mixed")
    nodes, devices = config.get("trainer.num_nodes", ""), config.get("trainer.devices", "")
    uses_engine = model.get("transformer_engine") == "True"
    stated = {
        "world_size": str(int(nodes) * int(devices))
        if re.fullmatch("[0-9]{1,6} [0-9]{1,3}", f"{nodes} {devices}")
        else None,
        "params_dtype": {"16": "fp16", "32": "fp32"}.get(precision, precision),
        "gated_linear_unit": str(model.get("activation", "").endswith("glu")),
        "transformer_impl": "transformer_engine" if uses_engine else "local",
        "use_distributed_optimizer": str("distributed" in model.get("optim.name", "")),
        "accumulate_allreduce_grads_in_fp32": str(model.get("optim.grad_sync_dtype", "fp32") in ("fp32", "32")),
        "fp8_param_gather": str(model.get("fp8") == model.get("fp8_params") == "True"),
        "use_torch_fsdp2": model.get("fsdp"),
    }
    return {"recompute_granularity": "None"} | printed | {name: value for name, value in stated.items() if value}


def _of_bridge(config: Printed) -> Printed:
    """Precision is the recipe's. The model's own dtype still reads fp32 when it is printed."""
    printed = {
        "recompute_granularity": "None",
        "tensor_model_parallel_size": "1",
        "transformer_impl": "transformer_engine",
    }
    for block in _BRIDGE_BLOCKS:
        printed |= _renamed(section_of(config, block))
    recipe = config.get("mixed_precision", "")
    in_fp16 = recipe.startswith("fp16") or config.get("mixed_precision.fp16") == "True"
    printed |= {"params_dtype": "fp16" if in_fp16 else "bf16"}
    if "fp8" in recipe:
        printed |= {"fp8": "hybrid", "fp8_recipe": "mxfp8" if "mxfp8" in recipe else "delayed"}
    return printed | ({"fp4": "e2m1"} if "fp4" in recipe else {})
