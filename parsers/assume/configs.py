"""Run facts from the JSON files that a job already has: its DeepSpeed config and its Hugging Face `config.json`."""

import json
import re
from typing import Any

from commtrace.parsers.assume.architectures import is_model_config, model_facts
from commtrace.parsers.formats.deepspeed.settings import config_facts, config_settings
from commtrace.runtime.errors import InputError
from commtrace.trace.facts import Facts, Origin

# JSON, or JSON after a comment or inside a chat's fence.
_JSON = re.compile(r"(?:\s*(?:#|//|```)[^\n]*\n)*\s*(?=\{)")
_DEEPSPEED_KEYS = {
    "train_batch_size",
    "train_micro_batch_size_per_gpu",
    "gradient_accumulation_steps",
    "zero_optimization",
    "comms_logger",
    "fp16",
    "bf16",
}


def json_in(text: str) -> str | None:
    """The lines are kept, so that an error gives the right one."""
    lead = _JSON.match(text)
    return "\n" * lead[0].count("\n") + text[lead.end() :].rstrip().removesuffix("```") if lead else None


def is_deepspeed_config(config: dict[str, Any]) -> bool:
    return not is_model_config(config) and not _DEEPSPEED_KEYS.isdisjoint(config)


def facts_in_config(text: str, name: str) -> Facts:
    """A value such as `auto`, which the Trainer fills in, stays unknown."""
    try:
        config = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(
            f"{name}: not valid JSON ({str(error)[:100]}); remove any comments and trailing commas"
        ) from None
    if is_model_config(config):
        return model_facts(config)
    if is_deepspeed_config(config):
        # The logger is on whenever its section exists, even with "enabled": false.
        logger = True if "comms_logger" in config else None
        return config_facts(config_settings(config), Origin.ASSUMED).learn(Origin.ASSUMED, comms_logger=logger)
    raise InputError(f"{name}: neither a DeepSpeed config nor a Hugging Face config.json; write other facts as TOML")
