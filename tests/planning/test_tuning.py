import json

import pytest
from pytest import approx

from commtrace import api

SLOW_ZERO3 = {"framework": "deepspeed", "tp": 1, "pp": 1, "zero": None, "micro_batch": None, "node_gbps": 100}
CONFIG = {
    "train_micro_batch_size_per_gpu": 1,
    "gradient_accumulation_steps": 4,
    "gradient_clipping": "auto",
    "bf16": {"enabled": True},
    "zero_optimization": {"stage": 3, "stage3_gather_16bit_weights_on_model_save": True},
}


@pytest.fixture
def job(run, write):
    return run(**SLOW_ZERO3, step_s=None), write(json.dumps(CONFIG), "ds_config.json")


def test_the_written_config_replays_as_promised_and_keeps_the_rest(job, tmp_path):
    run, config = job
    tuning = api.tune(run, assume=config, output=(output := tmp_path / "tuned.json"))
    written, replayed = json.loads(output.read_text()), api.replay(run, assume=output)
    assert replayed.fits and replayed.step_s == approx(tuning.step_s) and tuning.step_s < 0.5 * tuning.baseline_step_s
    assert sum(change.saved_s for change in tuning.changes) == approx(tuning.baseline_step_s - tuning.step_s)
    assert written["train_micro_batch_size_per_gpu"] * written["gradient_accumulation_steps"] == 4
    assert written["gradient_clipping"] == "auto"
    assert written["zero_optimization"]["stage3_gather_16bit_weights_on_model_save"]
    assert api.tune(run, assume=output).changes == []


def test_the_users_own_config_is_never_replaced(job, write):
    run, config = job
    for output in (config, write("{}", "other.json")):
        with pytest.raises(api.CommtraceError, match=output.name):
            api.tune(run, assume=config, output=output)
    assert json.loads(config.read_text()) == CONFIG


def test_the_numerics_change_only_when_asked(run):
    path = run(gpu="h100", step_s=None)
    asked, unasked = ({name for c in api.tune(path, numerics=n).changes for name in c.facts} for n in (True, False))
    assert "precision" in asked - unasked


def test_megatron_is_told_what_to_add_and_to_remove(run):
    tuning = api.tune(run(recompute="full", step_s=3.3, node_gbps=100))
    assert "--tp-comm-overlap" in tuning.add and "--recompute-granularity full" in tuning.remove
    assert all(change.saved_s > 0.01 * tuning.step_s for change in tuning.changes)


def test_a_plans_config_keeps_what_won(run):
    facts = SLOW_ZERO3 | {"zero": 2, "step_s": None}
    space = {"gpu": "a100", "gpus": 1, "zero": 2, "offload": "none,optimizer"}
    config = api.plan(run(**facts), space=space).launch.deepspeed_config
    assert config["zero_optimization"]["offload_optimizer"] == {"device": "cpu"}
