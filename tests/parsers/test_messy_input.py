"""However a log was captured, packed or pasted, it reads as the clean one does or is refused for a named cause."""

import bz2
import gzip
import io
import json
import os
import random
import re
import tarfile
import threading

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from commtrace import api
from commtrace.parsers.io import compression, lines
from commtrace.parsers.io.lines import line_blocks
from commtrace.parsers.io.sources import Source
from commtrace.runtime.errors import CommtraceError
from commtrace.runtime.files import zstd
from tests.parsers.deepspeed_lines import call, text_of, training

CLEAN = text_of(training(steps=8))
DATA = CLEAN.encode()
PREFIXES = [
    "10.0.0.2: ",
    "localhost: ",
    "master: ",
    " 7: ",
    "0: [default0]:",
    "[rank3]:",
    "[1,0]<stdout>:",
    "[prterun-n1-77@1,0]<stdout>:",
    "[0] ",
    "(RayTrainWorker pid=100, ip=10.0.0.2) ",
    "[pod/trainer-0/main] ",
    "trainer-1  | ",
]


def each_line(before="", after=""):
    return "".join(f"{before}{line}{after}\n" for line in CLEAN.splitlines())


def docker_records(pieces):
    return "".join(json.dumps({"log": piece, "stream": "stdout"}, separators=",:") + "\n" for piece in pieces)


MESSES = {
    **{prefix: each_line(prefix) for prefix in PREFIXES},
    "containerd": each_line("2025-01-01T10:00:00.123456789Z stdout F "),
    "docker json": docker_records(CLEAN.splitlines(keepends=True)),
    "docker json in pieces, and torn": docker_records(re.findall(r".{1,50}\n?|\n", CLEAN)) + '{"log":"[Rank 0] comm',
    "colours": each_line("\x1b[36m(Worker pid=1)\x1b[0m \x1b[1;32m", "\x1b[0m"),
    "progress bars": CLEAN.replace("[2024", " 10%|█    | 1/10\r 20%|██   | 2/10 [00:02<00:08][2024"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.replace("\n", "\r\n").encode("utf-16"),
    "utf-16 without a bom": CLEAN.encode("utf-16-be"),
    "invalid bytes": DATA.replace(b"\n[Rank", b"\n\xff\xfe\xc3\n[Rank"),
    "zeros after a crash": DATA.replace(b"\nComm.", b"\n" + bytes(9000) + b"Comm."),
    "glued lines": CLEAN.replace("\n[2024", "[2024").replace("\n[Rank", "[Rank"),
    "interleaved lines": each_line("n1: ", "\nn2: loss 2.5\nwaiting"),
    "indented": each_line("    "),
    "quoted": "Here is the log:\n" + each_line("> "),
    "fenced": f"```\n{CLEAN}```",
    "no-break spaces": CLEAN.replace("  ", " \xa0"),
    "no final newline": CLEAN.rstrip(),
    "gzip": gzip.compress(DATA),
    "gzip members": gzip.compress(DATA[:999]) + gzip.compress(DATA[999:]) + bytes(512),
    "zstd": zstd.compress(DATA),
    "zstd frames": zstd.compress(DATA[:999]) + zstd.compress(DATA[999:]),
    "gzip of utf-16": gzip.compress(CLEAN.encode("utf-16")),
}


def result(parsed):
    return parsed.run, parsed.rows, parsed.step_stats, parsed.trace.warnings


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    path = tmp_path_factory.mktemp("clean") / "run.log"
    path.write_text(CLEAN)
    return result(api.parse(path))


@pytest.mark.parametrize("mess", MESSES)
def test_a_messy_log_reads_as_the_clean_one(write, clean, mess):
    assert result(api.parse(write(MESSES[mess], "my run [1].log"))) == clean


def cleaned(path):
    return pl.concat(line_blocks(Source(path, path.name), 0)).select("line", "prefix", "text").rows()


@pytest.mark.parametrize("prefix", PREFIXES)
def test_the_launchers_label_is_kept_apart(write, prefix):
    assert cleaned(write(f"{prefix}{call()}\n{prefix}    row: 1\n"))[1] == (2, prefix, "    row: 1")


@pytest.mark.parametrize(
    "line",
    [
        "n1:100:100 [0] NCCL INFO Bootstrap : Using eth0",
        "     1048576        262144     float     sum      -1",
        " > number of parameters on model parallel rank 0: 5",
        "steps: 10 loss: 7.1",
        "     rank  0: 18.00",
    ],
)
def test_what_only_looks_like_a_prefix_stays(write, line):
    assert cleaned(write(f"start\n{line}\n"))[1] == (2, "", line)


def test_a_line_after_a_progress_bar_keeps_its_process_and_number(write):
    assert cleaned(write("n1: 10%\rdone\nnext\n")) == [(1, "n1: ", "10%"), (1, "n1: ", "done"), (2, "", "next")]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_blocks_may_end_anywhere(write, monkeypatch, encoding):
    path = write("é█\nβ\n\nlast line\n".encode(encoding))
    whole = cleaned(path)
    monkeypatch.setattr(lines, "CHUNK_BYTES", 3)
    assert cleaned(path) == whole == [(1, "", "é█"), (2, "", "β"), (3, "", ""), (4, "", "last line")]


@pytest.mark.parametrize(("last", "kept"), [("time: 12", "time: "), ("time: 12.5", "time: "), ("time: 9.25",) * 2])
def test_a_number_that_the_end_of_the_file_cut_short_is_left_out(write, last, kept):
    assert cleaned(write("time: 123.50\n" * 400 + last))[-1][2] == kept


@settings(max_examples=15)
@given(st.integers(1, len(call())))
def test_a_cut_line_gives_the_right_call_or_none(tmp_path_factory, length):
    path = tmp_path_factory.getbasetemp() / "cut.log"
    path.write_text(text_of(call()) + call()[:length])
    (row,) = api.parse(path).rows
    assert (row.size_bytes, row.mean_s, row.group_size) == (16 * 2**20, 0.004, 8)


def test_ray_dropping_lines_is_a_warning(write):
    parsed = api.parse(write(text_of(call() + " [repeated 14x across cluster]")))
    assert any("RAY_DEDUP_LOGS" in warning for warning in parsed.trace.warnings)


@pytest.mark.parametrize("compress", [gzip.compress, zstd.compress])
def test_a_compressed_log_cut_short_gives_what_it_holds(write, compress):
    packed = compress(text_of(training(steps=600)).encode())
    parsed = api.parse(write(packed[: len(packed) * 2 // 3]))
    assert 150 < parsed.step_stats.count < 600
    assert any("cut short" in warning for warning in parsed.trace.warnings)


def test_standard_input_and_pipes_are_read(cli, tmp_path, clean):
    assert "all_gather" in cli.run("parse", "-", input=gzip.compress(DATA)).stdout
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_bytes, args=(DATA,), daemon=True).start()
    assert result(api.parse(pipe)) == clean


def test_a_folder_may_hold_anything_else(write, tmp_path, clean):
    write(CLEAN, "logs/run.log")
    write(random.Random(1).randbytes(5000), "model.bin")
    write('{\n  "overlap_comm": true,\n  "stage": 3\n}\n', "ds_config.json")
    write("import torch\nall_reduce\n", "train.py")
    write("", "empty.err")
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "logs/loop").symlink_to(tmp_path)
    (tmp_path / "self").symlink_to("self")
    (tmp_path / "latest.log").symlink_to("logs/run.log")
    assert result(api.parse(tmp_path)) == clean


def test_an_unreadable_file_in_a_folder_is_left_out_with_a_warning(write, tmp_path, monkeypatch):
    write(CLEAN, "run.log")
    locked, opener = write(CLEAN, "locked.log"), type(tmp_path).open

    def refusing(path, *args, **kwargs):
        if path == locked:
            raise PermissionError(13, "Permission denied")
        return opener(path, *args, **kwargs)

    monkeypatch.setattr(type(tmp_path), "open", refusing)
    assert any("locked.log was left out" in warning for warning in api.load(tmp_path).warnings)


def tarred():
    with tarfile.open(fileobj=(archive := io.BytesIO()), mode="w:gz") as tar:
        member = tarfile.TarInfo("run.log")
        member.size = len(DATA)
        tar.addfile(member, io.BytesIO(DATA))
    return archive.getvalue()


REFUSED = {
    "is empty": b" \n",
    "a binary file": random.Random(1).randbytes(5000),
    "nothing recognised": b"Dear diary\n",
    "bzip2": bz2.compress(DATA),
    "tar archive": tarred(),
    "damaged": b"\x1f\x8b" + b"x" * 99,
}


@pytest.mark.parametrize("cause", REFUSED)
def test_an_unusable_file_is_refused_for_its_cause(cli, write, cause):
    assert cause in cli.error("parse", write(REFUSED[cause]))


def test_a_missing_path_an_empty_folder_and_a_loop_are_refused(cli, tmp_path):
    assert "no such file" in cli.error("parse", tmp_path / "missing.log")
    assert "holds no files" in cli.error("parse", tmp_path)
    (tmp_path / "self").symlink_to("self")
    assert "cannot read" in cli.error("parse", tmp_path / "self")


def test_a_line_past_the_limit_is_refused(cli, write, monkeypatch):
    monkeypatch.setattr(lines, "MAX_LINE_BYTES", 2**20)
    assert "a line of over 1 MiB" in cli.error("parse", write(b"x" * (2**20 + 1)))


@pytest.mark.parametrize("compress", [gzip.compress, zstd.compress])
def test_a_decompression_bomb_is_refused(cli, write, monkeypatch, compress):
    monkeypatch.setattr(compression, "DECOMPRESSED_GRACE_BYTES", 2**20)
    assert "expands more than 1,000 times" in cli.error("parse", write(compress(b"\n" * 2**23)))


@settings(max_examples=15)
@given(st.lists(st.tuples(st.integers(0, len(DATA)), st.integers(0, 200), st.binary(max_size=6)), max_size=12))
def test_a_damaged_log_never_crashes(tmp_path_factory, edits):
    data = DATA
    for start, length, insertion in edits:
        data = data[:start] + insertion + data[start + length :]
    path = tmp_path_factory.getbasetemp() / "damaged.log"
    path.write_bytes(data)
    try:
        assert sum(row.calls for row in api.parse(path).rows if row.op == "all_reduce") <= 16
    except CommtraceError as error:
        assert "\n" not in str(error)


def test_containerds_partial_records_are_joined(write):
    line, time = call(), "2025-01-01T10:00:00.123456789Z"
    records = [f"stdout P {line[:95]}", "stderr F a warning", f"stdout P {line[95:110]}", f"stdout F {line[110:]}"]
    path = write(text_of(f"{time} {record}" for record in [*records, "stdout F done"]))
    assert cleaned(path) == [(1, "", line), (2, "", "a warning"), (5, "", "done")]


@pytest.mark.parametrize(
    "document",
    [
        '{"pg_status": {}, "other": @, "entries": [{"profiling_name": "nccl:all_reduce", "collective_seq_id": 1}]}',
        '{"hidden_size": 64, "other": @}',
    ],
)
def test_json_is_read_to_the_stated_depth_and_refused_far_past_it(write, document):
    def parse(depth):
        path = write(document.replace("@", "[" * depth + "]" * depth), "rank0.json")
        return api.parse(write(CLEAN), assume=[path]) if "hidden" in document else api.parse(path)

    assert parse(500).rows
    with pytest.raises(CommtraceError, match=r"deep|depth"):
        parse(100_000)
