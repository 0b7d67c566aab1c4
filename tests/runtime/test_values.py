"""Values as people type them, and those that are refused."""

import gzip
import multiprocessing

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from commtrace import api
from commtrace.runtime import values
from commtrace.runtime.errors import UsageError
from commtrace.runtime.values import AmbiguousNumber, Marks


@pytest.fixture
def run(samples):
    return samples / "contention" / "llm.toml"


@pytest.mark.parametrize(
    ("text", "size_bytes"),
    [("1024", 1024), ("64MiB", 2**26), ("64 mb", 64_000_000), ("1.5G", 3 * 2**29), ("1,5GB", 15 * 10**8), ("0B", 0)],
)
def test_sizes_keep_binary_and_decimal_units_apart(text, size_bytes):
    assert values.parse_size_bytes(text) == size_bytes


def test_counts_durations_and_fractions_take_their_units():
    assert values.parse_count("300B") == values.parse_count("300,000M") == values.parse_count(3e11) == 300 * 10**9
    assert values.parse_duration_s("2w") == values.parse_duration_s("14 days") == 14 * 24 * 3600
    assert values.parse_fraction("5%") == pytest.approx(0.05)
    assert values.parse_usd("$250,000") == values.parse_usd("250k") == 250_000


@pytest.mark.parametrize("value", ["", "-1", "12 parsecs", "1e999", "nan", "1,2,3", True, None, 10**400])
def test_what_is_no_size_is_refused(value):
    with pytest.raises(UsageError, match="is not a size"):
        values.parse_size_bytes(value)


@given(st.integers(1000, 10**14), st.sampled_from(",.' "))
def test_a_whole_number_is_read_with_any_mark_between_its_thousands(number, mark):
    assert values.parse_whole(f"{number:,}".replace(",", mark), Marks.UNKNOWN) == number


@pytest.mark.parametrize(
    ("text", "marks", "number"),
    [
        ("1600,5", Marks.UNKNOWN, 1600.5),
        ("1.600,5", Marks.UNKNOWN, 1600.5),
        ("1,600.5", Marks.TYPED, 1600.5),
        ("3.200", Marks.TYPED, 3.2),
        ("3,200", Marks.POINT, 3200),
        ("0,125", Marks.UNKNOWN, 0.125),
    ],
)
def test_a_mark_that_can_mean_only_one_thing_is_read_so(text, marks, number):
    assert values.parse_number(text, marks) == number


@pytest.mark.parametrize(
    ("text", "marks"), [("3.200", Marks.UNKNOWN), ("3,200", Marks.UNKNOWN), ("3,200", Marks.TYPED)]
)
def test_a_mark_that_can_mean_either_is_refused(text, marks):
    with pytest.raises(AmbiguousNumber, match=r"could be 3\.2 or 3200"):
        values.parse_number(text, marks)


def test_a_shortlist_is_read_as_its_spreadsheet_meant_it(cli, run, write):
    def planned(text):
        return cli.json("plan", run, "--shortlist", write(text, "plans.csv"))

    clean = planned("gpu,gpus,global_batch,node_gbps\nh100,64,1024,1600.5\nb200,64,1024,\n")
    assert (
        planned("Plans;;\n\nname;GPU;gpus;global batch;node_gbps\n#1;h100;64;1.024;1600,5\n#2;b200;64;1,024;\n")
        == clean
    )
    assert "line 2: node_gbps: 3.200 could be" in cli.error(
        "plan", run, "--shortlist", write("gpu;node_gbps\nh100;3.200\n")
    )


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        ("replay --bucket-bytes 25", "as in 25MiB"),
        ("replay --node-gbps 1e-308", "node_gbps cannot be"),
        ("replay --price a100=1e308", "the price of a100"),
        ("replay --layers 1000000 --pp 1000 --vpp 1000", "layers cannot be"),
        ("replay --comm-kernel=", "names no kernel"),
        ("plan --headroom 100%", "leaves no memory"),
        ("plan --gpus 1,024", "a list or one number"),
        ("plan --steps 1.5", "is not a count"),
    ],
)
def test_an_absurd_value_is_refused_with_its_cause(cli, run, call, cause):
    assert cause in cli.error(*call.split(), run, status=2)


@pytest.mark.parametrize("flag", ["--assume", "--space", "--catalog", "--cluster"])
def test_an_empty_file_is_refused(cli, run, write, flag):
    assert "empty.toml: the file is empty" in cli.error("plan", run, flag, write("# later\n", "empty.toml"))


@pytest.mark.parametrize("wrapping", ["{}", "```json\n{}\n```\n", "// ours\n{}", "# ours\n\n{}"])
def test_a_config_is_read_with_a_float_for_its_stage_and_after_a_comment_or_fence(run, write, wrapping):
    config = write(wrapping.format('{"zero_optimization": {"stage": 3.0}}'), "config.json")
    facts = api.load(run, assume=config).facts
    assert (facts.zero, facts.overlap_gather) == (3, True)


def test_blank_lines_that_expand_past_the_limit_are_refused_before_they_are_parsed(cli, write, monkeypatch):
    monkeypatch.setattr("commtrace.parsers.io.log_batches.LineCleaner.clean", None)
    assert "expands more than" in cli.error("parse", write(gzip.compress(b"\n" * 2**24) * 160, "blank.gz"))


def test_a_trace_that_is_nested_too_deeply_says_so(cli, write):
    event = '{"ph": "X", "cat": "kernel", "args": ' + "[" * 100_000 + "]" * 100_000 + "}"
    assert "nested too deeply" in cli.error("parse", write(f'{{"schemaVersion": 1, "traceEvents": [{event}]}}'))


def test_numpys_numbers_are_numbers(run):
    own = api.replay(run, {"gpus": np.int64(128), "node_gbps": np.float32(400), "overlap_dp": np.True_}, run=np.int8(1))
    assert own.step_s == api.replay(run, {"gpus": 128, "node_gbps": 400, "overlap_dp": True}).step_s
    assert len(api.collective("all_reduce", np.array([8, 2**20]), {"gpu": "h100"}).results) == 2
    space = {"gpu": "h100", "gpus": np.array([64, 128]), "tp": 8, "pp": 1}
    assert api.plan(run, steps=np.int64(10), seed=np.int64(1), space=space, prices={"h100": np.float64(2)})


def test_one_kernel_pattern_is_not_split_into_letters(samples):
    folder = samples / "profiler" / "synthetic_gpu_8rank"
    assert api.load(folder, comm_kernels="my_allreduce").events.equals(api.load(folder).events)


def test_a_tilde_is_the_home_folder(run, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    api.parse(run, output="~/saved")
    assert [path.name for path in tmp_path.iterdir()] == ["home"]
    assert api.load("~/saved").facts == api.load(run).facts


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_worker_is_refused_and_does_not_hang(run):
    api.load(run)
    with multiprocessing.get_context("fork").Pool(1) as pool, pytest.raises(UsageError, match="spawn"):
        pool.apply_async(api.parse, (run,)).get(timeout=60)
