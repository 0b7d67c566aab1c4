"""`make live`: seeded plans and tuned configs, put through the frameworks' own checks."""

import contextlib
import itertools
import json
import os
import random
import subprocess
import sys
from pathlib import Path

import pytest

from commtrace import api

MODELS = ("llama3-8b", "llama3-70b", "mixtral-8x7b", "qwen3-30b-a3b", "deepseek-v3")
ARCHES = {"a100-sxm-80gb": 8, "h100-sxm": 9, "b200": 10}
PLANS, CONFIGS = {"megatron-core": 300, "torchtitan": 200}, 30


@pytest.fixture
def verdicts(tmp_path):
    def verdicts(framework, cases):
        asked, answered = tmp_path / "cases.json", tmp_path / "verdicts.json"
        asked.write_text(json.dumps(cases))
        script = [os.environ.get("LIVE_PYTHON", sys.executable), Path(__file__).with_name("accept.py")]
        subprocess.run([*script, framework, asked, answered], check=True, stdout=subprocess.DEVNULL)
        return json.loads(answered.read_text())

    return verdicts


def plans(framework):
    """The winners of narrow, random spaces, so that unlikely corners are seen too."""
    pick = random.Random(0).choice
    while True:
        model = pick(MODELS)
        space = {"model": model, "framework": framework, "gpu": pick([*ARCHES]), "gpus": pick([64, 128, 384, 1024])}
        space |= {
            "tp": pick([1, 2, 4, 8]),
            "pp": pick([1, 1, 2, 3, 4, 8]),
            "vpp": pick([1, 2, 3]),
            "cp": pick([1, 1, 2]),
        }
        space |= {
            "micro_batch": pick([1, 2]),
            "global_batch": pick([768, 1536]),
            "precision": pick(["bf16", "fp8", "mxfp8"]),
        }
        space |= pick([{}, {}, {"recompute": "full"}, {"recompute": "selective"}, {"zero": pick([0, 1, 3])}])
        space |= {} if "llama" in model else {"ep": pick([1, 4, 8, 32])}
        facts = pick([{}, {"overlap_dp": True, "overlap_gather": True, "overlap_tp": True}])
        with contextlib.suppress(api.InputError):
            yield api.plan(space=space, assume=facts)


def megatron_model(run):
    """What a plan leaves to the user's script."""
    yield f"--num-layers {run['layers']} --hidden-size {run['hidden']} --num-attention-heads {run['heads']} --bf16"
    yield f"--seq-length 4096 --max-position-embeddings 4096 --ffn-hidden-size {run['ffn']} --swiglu"
    yield "--position-embedding-type rope --normalization RMSNorm --disable-bias-linear --no-rope-fusion"
    yield "--untie-embeddings-and-output-weights"
    if run.get("kv_lora_rank"):
        yield f"--multi-latent-attention --kv-lora-rank {run['kv_lora_rank']} --q-lora-rank {run['q_lora_rank']}"
    else:
        yield f"--group-query-attention --num-query-groups {run['kv_heads']}"
    if run.get("experts"):
        yield f"--num-experts {run['experts']} --moe-router-topk {run['top_k']}"
    if run.get("mtp_layers"):
        yield f"--mtp-num-layers {run['mtp_layers']}"


@pytest.mark.parametrize("framework", PLANS)
def test_plans_are_accepted_and_mean_what_was_planned(framework, verdicts):
    cases, expected = [], []
    for answer in itertools.islice(plans(framework), PLANS[framework]):
        settings, launch = answer.best.settings, answer.launch
        model = list(megatron_model(answer.run)) if framework == "megatron-core" else []
        shape = {"gpus": settings["gpus"], "arch": ARCHES[settings["gpu"]], "layers": answer.run["layers"], "seq": 4096}
        cases.append(shape | {"arguments": launch.arguments + model, "environment": launch.environment})
        vpp = 2 if settings["pp"] > 1 and settings.get("pipeline_schedule") == "zbv" else settings["vpp"]
        expected.append(
            {"dp": settings["dp"], "chunks": settings["pp"] * vpp, "global_batch": settings["global_batch"]}
        )
    *found, control = verdicts(framework.removesuffix("-core"), [*cases, cases[0] | {"gpus": 7}])
    assert isinstance(control, str)
    assert [
        (verdict, case) for verdict, case, want in zip(found, cases, expected, strict=True) if verdict != want
    ] == []


def test_deepspeed_loads_the_configs_that_tune_writes(verdicts, tmp_path):
    pick, cases, expected = random.Random(0).choice, [], []
    for number in range(CONFIGS):
        gpus, steps, zero = pick([16, 64]), pick([1, 4, 8]), pick([1, 2, 3, 3])
        config = {"train_micro_batch_size_per_gpu": 1, "gradient_accumulation_steps": steps, "bf16": {"enabled": True}}
        config |= pick([{}, {"train_batch_size": gpus * steps}])
        offload = pick([{}, {"offload_optimizer": {"device": "cpu"}}])
        own, tuned = tmp_path / f"own{number}.json", tmp_path / f"tuned{number}.json"
        own.write_text(json.dumps(config | {"zero_optimization": {"stage": zero} | offload}))
        run = tmp_path / f"run{number}.toml"
        run.write_text(f'model = "llama3-8b"\nseq = 2048\ngpu = "a100"\ngpus = {gpus}\nnode_gbps = {pick([50, 800])}')
        tuning = api.tune(run, assume=own, output=tuned, numerics=pick([False, True]))
        zero = next((change.facts["zero"] for change in tuning.changes if "zero" in change.facts), zero)
        cases.append({"gpus": gpus, "config": json.loads(tuned.read_text())})
        expected.append({"global_batch": gpus * steps, "zero": zero})
    assert verdicts("deepspeed", cases) == expected
