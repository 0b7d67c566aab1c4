import re

import pytest

NARROW = ("--gpu", "a100,h100", "--gpus", "16,32", "--tp", 2, "--pp", 2)


def test_the_answer_comes_first_and_fits_the_terminal(cli, run):
    lines = cli.text("plan", run(), *NARROW, "--steps", "1k", "--deadline", "30min").splitlines()
    assert lines[0].startswith("Cheapest for 1,000 steps within 30 min: ")
    assert max(map(len, lines)) <= 100
    assert {"Alternatives", "To launch it, with Megatron", "What the plans assume"} <= set(lines)
    assert not any(line.startswith("Allocation") for line in lines)


def test_each_plan_is_listed_once_and_all_adds_the_rest(cli, run):
    lines = cli.text("plan", run(), *NARROW, "--all").splitlines()
    rows = [
        line.partition("  ")[2].split()
        for line in lines[: lines.index("Plans on the cost frontier")]
        if re.match(r"[a-z ,-]+  \d+ x ", line)
    ]
    assert len(rows) == len(set(map(tuple, rows))) > 4
    row, total = (line.split() for line in lines[[line[:10] for line in lines].index("Allocation") + 3 :][:2])
    assert row[-2:] == total[-2:]


def test_the_time_is_accounted_for(cli, run):
    text = cli.text("plan", run(startup_s=600), "--mode", "scale", "--gpus", 16, "--steps", 1000)
    assert "53.4 min" in text and "1,000 steps, 10 min for start-up)\n" in text


@pytest.mark.parametrize(
    "flags",
    ["--eviction-interval 5h", "--uneven-batches", "--mix stages", "--seed 1", "--prune-slower --optimiser ils"],
)
def test_an_option_with_no_effect_is_warned_of(cli, run, flags):
    answer = cli.json("plan", run(), "--mode", "scale", *flags.split())
    assert [line.partition(";")[0] for line in answer["warnings"]] == [f"{flags.split()[0]} had no effect"]


@pytest.mark.parametrize("mode", ["scale", "batch"])
def test_a_sweep_lists_its_plans(cli, run, mode):
    lines = cli.text("plan", run(), "--mode", mode).splitlines()
    assert sum("100%" in line and "2.6 s" in line for line in lines) == (mode == "scale")
    assert any("samples/s" in line for line in lines)
    assert max(map(len, lines)) <= 100


def test_steps_and_the_recorded_gpu_are_enough(cli, run):
    answer = cli.json("plan", run(gpu=None, global_batch=8, step_s=0.5), "--assume", "gpu=a100", "--steps", 1000)
    best, baseline = answer["best"], answer["baseline"]
    assert best["time_s"] <= baseline["time_s"] and best["usd"] < baseline["usd"]
    effort = answer["effort"]
    assert effort["exact"] and effort["candidates"] == effort["trials"] + sum(effort["pruned"].values())
    assert baseline["settings"] in [plan["settings"] for plan in answer["plans"]]
    assert answer["allocation_total"]["usd"] == sum(row["usd"] for row in answer["allocation"]) == best["usd"]


def test_the_sample_files_run_and_flags_go_over_a_plan_file(cli, samples):
    log = (samples / "megatron" / "synthetic_llama70b_256gpu.log", "--assume", "gpu=a100")
    answer = cli.json("plan", *log, "--space", samples / "planning" / "space.toml", "--gpus", 512, "--pp", 4, "--tp", 8)
    assert (answer["tokens"], answer["goal"]["deadline_s"]) == (300e9, 14 * 86400)
    assert {plan["settings"]["gpus"] for plan in answer["plans"]} == {512}
    assert "Left out" in cli.text("plan", *log, "--shortlist", samples / "planning" / "shortlist.csv")


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (("--deadline", "1min"), ("deadline of 1 min removed the most", "nearest miss, gpu=h100-sxm gpus=32")),
        (("--deadline", "1d", "--budget", "$1"), ("budget of $1.00 removed the most",)),
        (("--micro-batch", 4, "--recompute", "none", "--headroom", "99%", "--gpu", "a100-40gb"), ("memory", "needs")),
        (("--gpus", 17), ("divisibility removed the most", "does not divide gpus = 17")),
        (("--zero", 3), ("--no-framework-limits",)),
        (("--gpu", "gh200", "--budget", 5), ("add --price",)),
        (("--objective", "first-step"), ("startup_s",)),
    ],
)
def test_with_nothing_feasible_it_names_the_constraint_and_the_nearest_miss(cli, run, flags, words):
    message = cli.error("plan", run(), *NARROW, "--steps", 1000, *flags)
    assert all(word in message for word in words)


@pytest.mark.parametrize(
    ("flags", "word"),
    [
        (("--gpus", "64..8"), "smaller first"),
        (("--gpus", "1..100000:1"), "100,000 values"),
        (("--tp", "0"), "tp must be"),
        (("--tp", ","), "no values"),
        (("--gpu", "a100..h100"), "no order"),
        (("--gpu", "h101"), "unknown GPU"),
        (("--scheduler", "best"), "unknown scheduler"),
        (("--vary", "precison=fp8"), "did you mean precision"),
        (("--vary", "dp=2"), "follows from"),
        (("--vary", "seq=auto"), "no automatic values"),
        (("--tp", 2, "--vary", "TP=4"), "given twice"),
        (("--vary", "seq"), "FACT=VALUES"),
        (("--exclude", "tp8"), "'tp8'"),
        (("--exclude", "recompute>none"), "no order"),
        (("--deadline", "2d"), "amount of work"),
        (("--steps", 1, "--deadline", "soon"), "deadline"),
        (("--steps", 1, "--budget", "nan"), "budget"),
        (("--steps", 0), "above 0"),
        (("--steps", 1, "--tokens", 1), "give one"),
        (("--headroom", "10"), "100%"),
        (("--mode", "shortlist"), "--shortlist"),
        (("--pricing", "free"), "unknown pricing"),
        (("--optimiser", "magic"), "unknown algorithm"),
    ],
)
def test_a_wrong_flag_is_named(cli, run, flags, word):
    assert word in cli.error("plan", run(), *flags, status=2)


@pytest.mark.parametrize(
    ("flag", "text", "words"),
    [
        ("--space", "dedline = '1d'", "did you mean deadline"),
        ("--space", "version = 2", "upgrade"),
        ("--space", "space = 3", "space"),
        ("--space", "[space]\ntpp = 2", "unknown dimension 'tpp'"),
        ("--space", "[space]\ngpus = {from = 8}", "min, max"),
        ("--shortlist", "tp,pp\n2,2\n2,x", "line 3: pp must be"),
        ("--shortlist", "tp,gpus,dp\n2,16,2", "line 2: dp x tp"),
        ("--shortlist", "tp,speed\n2,2", "unknown dimension 'speed'"),
        ("--shortlist", "tp,pp\n", "no row"),
    ],
)
def test_a_wrong_file_is_named(cli, run, write, flag, text, words):
    message = cli.error("plan", run(), flag, write(text, "mine"))
    assert "mine" in message and words in message


def test_missing_facts_are_named_together(cli, run):
    assert "--assume gpu=..." in cli.error("plan", run(gpu=None))
    assert "layers, hidden" in cli.error("plan", run(layers=None, hidden=None, params=7e9), "--tp", "auto")
