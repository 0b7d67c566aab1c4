"""The one writer, alone and under each command that writes."""

import gzip
import stat

import pytest

from commtrace.runtime.errors import InputError, UsageError
from commtrace.runtime.output import Output, OutputKind, text_kind

NOTE = text_kind("a note", "note:")
NOTES = OutputKind("notes", lambda folder: True, is_folder=True)
WRITERS = {
    "export {log} --to csv -o": "out.csv",
    "export {log} --to perfetto -o": "out.json.gz",
    "export {log} --to chakra -o": "out",
    "parse {log} -o": "out",
    "compare {log} {log} -o": "out.html",
    "calibrate {tests} -o": "out.toml",
    "plan {run} --gpu h100 --gpus 64 --tp 8 --pp 1 --save-space": "out.json",
}


@pytest.fixture
def call(samples):
    paths = {
        "log": "deepspeed/cpu_zero3_2rank.log",
        "tests": "nccl/synthetic_nccl_tests.log",
        "run": "contention/llm.toml",
    }
    return lambda text: [word.format(**{name: samples / path for name, path in paths.items()}) for word in text.split()]


def test_an_interrupted_write_leaves_the_old_file_and_nothing_else(write):
    path = write("note: old", "a.txt")
    with pytest.raises(KeyboardInterrupt), Output.at(path, NOTE).file() as file:
        file.write(b"half")
        raise KeyboardInterrupt
    assert path.read_text() == "note: old"
    assert list(path.parent.iterdir()) == [path]


def test_a_folder_is_replaced_whole(write):
    folder = write("stale", "trace/old.parquet").parent
    with Output.at(folder, NOTES).folder() as new:
        (new / "new.parquet").touch()
    assert [path.name for path in folder.parent.rglob("*")] == ["trace", "new.parquet"]


def test_a_file_that_appears_during_the_work_is_left_alone(write, tmp_path):
    output = Output.at(tmp_path / "a.txt", NOTE)
    path = write("a log", "a.txt")
    with pytest.raises(UsageError, match="other than a note"):
        output.write_text("note: new")
    assert path.read_text() == "a log"


def test_a_link_is_followed_and_a_loop_of_them_named(write, tmp_path):
    (tmp_path / "link").symlink_to(write("note: old", "a.txt"))
    Output.at(tmp_path / "link", NOTE).write_text("note: new")
    assert (tmp_path / "a.txt").read_text() == "note: new"
    (tmp_path / "loop").symlink_to("loop")
    for path in (tmp_path / "loop", tmp_path / "a.txt" / "inside"):
        with pytest.raises(InputError, match="cannot write"):
            Output.at(path, NOTE).write_text("")


def test_a_compressed_file_names_no_path(tmp_path):
    Output.at(tmp_path / "a.txt.gz", NOTE).write_text("note:")
    assert (tmp_path / "a.txt.gz").read_bytes()[3:8] == bytes(5)  # No flag for a name, and no time.
    assert gzip.decompress((tmp_path / "a.txt.gz").read_bytes()) == b"note:"


@pytest.mark.parametrize(("text", "name"), WRITERS.items())
def test_a_command_replaces_its_own_output_keeps_it_private_and_leaves_any_other_file(
    cli, call, write, tmp_path, text, name
):
    own, log = tmp_path / name, write("a day of training", f"other/{name}")
    cli.text(*call(text), own)
    mode = 0o700 if own.is_dir() else 0o600
    own.chmod(mode)
    cli.text(*call(text), own)
    assert stat.S_IMODE(own.stat().st_mode) == mode
    assert "holds something other than" in cli.run(*call(text), log).stderr
    assert log.read_text() == "a day of training"


def test_an_input_of_the_outputs_own_kind_is_not_replaced(cli, call, tmp_path):
    saved, exported = tmp_path / "saved", tmp_path / "exported"
    cli.text(*call("parse {log} -o"), saved)
    cli.text("export", saved, "--to", "chakra", "-o", exported)
    assert "would replace an input" in cli.error("parse", saved, "-o", saved, status=2)
    assert "would replace an input" in cli.error("export", exported, "--to", "chakra", "-o", exported, status=2)
    assert "other than" in cli.error("export", saved, "--to", "csv", "-o", saved / "events.parquet", status=2)


def test_an_assumed_file_is_not_replaced(cli, call, write):
    config = write('{"train_batch_size": 8}', "config.json")
    assert "replace an input" in cli.error(*call("export {log} --to perfetto --assume"), config, "-o", config, status=2)


def test_a_page_on_standard_output_is_all_that_is_printed_there(cli, call):
    page = cli.text(*call("compare {log} {log} -o -"))
    assert page.startswith("<!DOCTYPE html>")
    assert page.rstrip().endswith("</html>")
    assert "--json cannot share" in cli.error(*call("compare {log} {log} -o - --json"), status=2)
    assert "is a folder" in cli.error(*call("parse {log} -o -"), status=2)
