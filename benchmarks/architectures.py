"""Holds each family of architectures.toml against the model that Transformers builds. Needs torch and transformers.

Every family is built twice: from a config that leaves everything to its class, and from one with other sizes.
"""

import re
import sys
from typing import Any

import torch
import transformers

from commtrace.parsers.assume.architectures import model_facts
from commtrace.training.defaults import with_defaults
from commtrace.training.model import model_of
from commtrace.training.tables import table_of
from commtrace.training.totals import params_of

TOLERANCE = 0.003
DOUBLED = re.compile(r"intermediate_size|ffn|experts$|lora_rank|state")
# What these classes cannot be built without.
NEEDED: dict[str, dict[str, Any]] = {
    "dbrx": {
        "attn_config": {"kv_n_heads": 4, "rope_theta": 1e4, "clip_qkv": 8.0},
        "ffn_config": {"hidden_size": 2048, "ffn_hidden_size": 4096, "moe_num_experts": 8, "moe_top_k": 2},
    },
    "nemotron": {"num_key_value_heads": 8},
}


def error_of(family: str, stated: dict[str, Any]) -> float:
    config = transformers.AutoConfig.for_model(family, **stated)
    with torch.device("meta"):
        built = sum(weight.numel() for weight in transformers.AutoModelForCausalLM.from_config(config).parameters())
    # A saved config always has the lists that its class works out.
    lists = {key: value for key, value in config.to_dict().items() if isinstance(value, list)}
    facts = model_facts({"model_type": family} | lists | stated)
    return params_of(model_of(with_defaults(facts))).total / built - 1


def main() -> None:
    transformers.logging.set_verbosity_error()
    errors = {}
    for family, entry in table_of("architectures")["families"].items():
        needed = NEEDED.get(family, {})
        doubled = {key: 2 * value for key, value in entry["defaults"].items() if DOUBLED.search(key)}
        errors[family] = max(error_of(family, needed), error_of(family, needed | doubled), key=abs)
    wrong = {family: error for family, error in errors.items() if abs(error) > TOLERANCE}
    for family, error in wrong.items():
        print(f"{family}: {error:+.2%}")
    print(f"{len(errors) - len(wrong)} of {len(errors)} families are within {TOLERANCE:.1%} of Transformers")
    sys.exit(bool(wrong))


if __name__ == "__main__":
    main()
