"""`commtrace replay` with a scheduler, and its advice."""

from types import SimpleNamespace

import pytest

from commtrace import api
from commtrace.replay import engine
from commtrace.replay.advice import chunking_advice
from commtrace.replay.replayer import Replayer
from commtrace.replay.schedulers import SCHEDULER_NAMES
from commtrace.trace.facts import Facts
from tests.replay.workloads import Sketch

RUN = 'gpu = "a100-sxm-80gb"\ngpus = 16\nlayers = 8\nhidden = 2048\nseq = 2048\nglobal_batch = 64\nmicro_batch = 4\n'
SLOW = RUN + "node_gbps = 100\n"
SERIAL = SLOW + "zero = 1\noverlap_dp = false\noverlap_gather = false\n"


def test_all_keeps_the_fixed_keys_and_gives_each_scheduler_one_row(cli, write):
    path = write(SLOW + "zero = 3", "run.toml")
    plain, compared = cli.json("replay", path), cli.json("replay", path, "--scheduler", "all")
    for key in ("measured_step_s", "baseline_step_s", "step_s", "step_low_s", "step_high_s", "usd_per_step"):
        assert compared[key] == plain[key]
    rows = compared["comparison"]
    assert sorted(name for row in rows for name in row["schedulers"]) == sorted(SCHEDULER_NAMES)
    assert len({row["step_s"] for row in rows}) == len(rows) == 3
    for row in rows:
        assert cli.json("replay", path, "--scheduler", row["schedulers"][-1])["step_s"] == row["step_s"]
    assert "cannot differ" in cli.text("replay", path, "--scheduler", "all")


def test_a_run_that_only_blocks_gets_a_sentence_and_no_table(cli, write):
    text = cli.text("replay", write(SERIAL, "run.toml"), "--scheduler", "all")
    assert "These cannot differ here: fair, bytescheduler" in text
    assert "--overlap-dp true" in text


def test_reordering_gradients_that_the_optimizer_all_awaits_gains_nothing(write):
    path = write(SLOW, "run.toml")
    assert api.replay(path, scheduler="bytescheduler", chunk_bytes=2**40).step_s == pytest.approx(
        api.replay(path).step_s
    )


def test_the_range_covers_a_schedulers_having_no_effect(write):
    path = write(SLOW + "step_s = 0.4", "run.toml")
    chunked = api.replay(path, scheduler="sincronia", chunk_bytes=2**20)
    assert chunked.step_low_s == pytest.approx(api.replay(path).step_s)
    assert chunked.step_s > 1.05 * chunked.step_low_s


@pytest.mark.parametrize(
    ("framework", "settings"),
    [
        ("megatron-core", ["--overlap-grad-reduce", "--overlap-param-gather"]),
        ("deepspeed", ["overlap_comm = true"]),
    ],
)
def test_advice_names_the_frameworks_settings_and_replays_their_saving(write, framework, settings):
    path = write(f'{SERIAL}framework = "{framework}"', "run.toml")
    prediction, what_if = api.replay(path), {}
    overlaps = [advice for advice in prediction.advice if "bucket_bytes" not in advice.what_if]
    for advice, setting in zip(overlaps, settings, strict=True):
        (named,) = advice.settings.values()
        assert setting in named
        what_if |= advice.what_if
        assert api.replay(path, what_if).step_s == pytest.approx(advice.step_s)
    assert sum(advice.saved_s for advice in prediction.advice) == pytest.approx(
        prediction.step_s - prediction.advice[-1].step_s
    )


def test_one_huge_bucket_is_advised_against_in_elements(write):
    path = write(SLOW + 'framework = "megatron-core"\noverlap_dp = true\nbucket_bytes = 3_200_000_000', "run.toml")
    (advice,) = api.replay(path).advice
    assert advice.what_if == {"bucket_bytes": 200_000_000}
    assert advice.settings == {"Megatron": "--ddp-bucket-size 50000000"}


def test_deepspeeds_pipeline_engine_is_not_told_to_overlap(write):
    assert api.replay(write(SERIAL + 'framework = "deepspeed"\npp = 2\ngpus_per_node = 2', "run.toml")).advice == []


def test_the_logger_is_turned_off_by_removing_its_section(write):
    first = api.replay(write(SLOW + 'framework = "deepspeed"\nzero = 3\ncomms_logger = true', "run.toml")).advice[0]
    assert first.what_if == {"comms_logger": False}
    assert first.settings["DeepSpeed"].startswith('remove the "comms_logger" section')


def test_schedulers_that_come_out_equal_get_a_sentence_and_no_table(cli, write):
    text = cli.text(
        "replay",
        write(RUN.replace("2048\nglobal_batch = 64", "2048\nglobal_batch = 65536"), "run.toml"),
        "--scheduler",
        "all",
    )
    assert "None changes the step by 0.1%." in text


def test_advice_to_reorder_is_replayed(write):
    path = write(RUN + "node_gbps = 200\ntp = 2\nzero = 3\noverlap_dp = true", "run.toml")
    replay = Replayer(api.load(path), api.hardware()).replay()
    (advice,) = chunking_advice(replay)
    assert api.replay(path, **advice.what_if).step_s == pytest.approx(replay.timeline.step_s - advice.saved_s)
    assert advice.what_if["scheduler"] == "bytescheduler"


def test_chunks_are_advised_where_a_long_transfer_blocks_an_urgent_one():
    sketch = Sketch()
    bulk = sketch.transfer([0, 1], 4.0, stream="side", movable=True)
    urgent = sketch.transfer([0, 1], 1.0, after=[sketch.compute(0, 0.5)], stream="side", movable=True)
    sketch.compute(0, 0.0, after=[*bulk, sketch.compute(0, 4.0, after=urgent)])
    workload = sketch.workload()
    replay = SimpleNamespace(
        forecast=SimpleNamespace(workload=workload),
        timeline=engine.run(workload),
        setup=SimpleNamespace(facts=Facts(framework="deepspeed", zero=2)),
        builder=SimpleNamespace(name="events"),
    )
    (advice,) = chunking_advice(replay)
    # In order, 4 + 1 + 4 seconds. Overtaking at once, 0.5 + 1 + 4, and at most one chunk more.
    assert advice.saved_s == pytest.approx(3.5, abs=0.005)
    # 4 MiB would end a chunk at the same moment, so the larger wins. DeepSpeed counts 2-byte elements.
    assert "chunks of 16 MiB" in advice.change and str(8 * 2**20) in advice.settings["DeepSpeed"]
