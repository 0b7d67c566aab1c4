"""The main job from the command line, and what happens when it is given the wrong thing."""

import subprocess
import sys

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from commtrace import api

RUN = 'gpu = "h100"\ngpus = 8\nlayers = 12\nhidden = 1024\nseq = 2048\nglobal_batch = 64\nstep_s = 0.1\n'


@pytest.fixture
def log(samples):
    return samples / "deepspeed" / "synthetic_zero3_64gpu.log"


def modules_after(*args):
    code = f"import sys, commtrace.cli as c; c.main({list(map(str, args))}, standalone_mode=False); print(*sys.modules)"
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()


def test_help_imports_neither_polars_nor_numba():
    assert not {"polars", "numba", "numpy"} & set(modules_after("--help"))


def test_a_small_parse_imports_neither_numba_nor_scipy(log):
    assert not {"numba", "scipy", "pyarrow"} & set(modules_after("parse", log))


@pytest.mark.parametrize("name", ["deepspeed/synthetic_zero3_64gpu.log", "megatron/synthetic_llama70b_256gpu.log"])
def test_parse_fits_in_100_columns(cli, samples, name):
    assert max(map(len, cli.text("parse", samples / name).splitlines())) <= 100


def test_a_saved_trace_opens_in_polars_and_pyarrow_and_gives_the_same_answers(cli, log, tmp_path):
    saved = tmp_path / "saved"
    parsed = cli.json("parse", log, "-o", saved)
    parsed["inputs"][0]["path"] = log.name
    assert parsed == cli.json("parse", saved)
    assert pl.read_parquet(saved / "events.parquet").height == pq.read_table(saved / "events.parquet").num_rows > 0
    what_if = ["--assume", "gpu=a100", "--gpu", "h100"]
    assert cli.json("replay", saved, *what_if) == cli.json("replay", log, *what_if)


def test_saving_never_replaces_a_folder_of_other_files(cli, log, write):
    notes = write("mine", "results/notes.txt")
    assert "holds something other than a saved trace" in cli.error("parse", log, "-o", notes.parent)
    assert notes.read_text() == "mine"


def test_a_trace_from_a_later_release_asks_for_an_upgrade(cli, log, tmp_path):
    cli.text("parse", log, "-o", tmp_path / "saved")
    events = tmp_path / "saved" / "events.parquet"
    pl.read_parquet(events.read_bytes()).write_parquet(events, metadata={"commtrace": '{"version": 99}'})
    assert "format 99, newer than this release" in cli.error("parse", events.parent)


def test_the_library_returns_arrow_tables(log):
    parsed = api.parse(log)
    assert all(
        isinstance(table, pa.Table) for table in (parsed.collectives, parsed.events, parsed.groups, parsed.steps)
    )
    assert sum(parsed.collectives["calls"].to_pylist()) == sum(parsed.events["calls"].to_pylist())


def test_assume_overrides_a_run_description(cli, write):
    result = cli.json(
        "parse", write(RUN, "run.toml"), "--assume", "gpus=16", "--assume", write("zero = 3", "more.toml")
    )
    assert {name: result["run"][name] for name in ("gpu", "gpus", "zero")} == {"gpu": "h100-sxm", "gpus": 16, "zero": 3}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (bytes(range(256)) * 8, "binary"),
        ("Dear diary,\ntoday nothing was logged.\n", "nothing recognised"),
        (RUN + "layer = 3\n", "did you mean layers"),
        (RUN + "precision = bf16\n", "not valid TOML"),
        (RUN + "tp = 3\n", "does not divide 8 GPUs"),
    ],
)
def test_a_file_that_cannot_be_used_is_one_line(cli, write, content, cause):
    assert cause in cli.error("replay", write(content))


def test_a_missing_file_is_named(cli, tmp_path):
    assert "absent.log: no such file" in cli.error("parse", tmp_path / "absent.log")


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--gpu", "h1000"], "known: v100-sxm-16gb"),
        (["--assume", "gpu=tpu"], "unknown GPU 'tpu'"),
        (["--assume", "nonsense"], "give KEY=VALUE"),
        (["--zero", "5"], "zero must be one of 0, 1, 2, 3"),
        (["--price", "h100"], "write GPU=USD"),
    ],
)
def test_a_wrong_call_is_one_line_and_status_2(cli, write, flags, cause):
    assert cause in cli.error("replay", write(RUN), *flags, status=2)


def test_text_from_an_input_cannot_drive_the_terminal(cli, write):
    assert "\x1b" not in cli.run("parse", write(RUN + 'unmodelled = "\\u001b[2J[bold]x"\n')).output
