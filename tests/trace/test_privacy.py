"""What is written names no folder or secret, and on request no host or file."""

import gzip
import json

import polars as pl
import pytest

from commtrace.runtime.redaction import Redaction, without_secrets
from commtrace.trace.model import Input, Trace
from commtrace.trace.privacy import shareable

LABEL = "load /home/zzuser/shard.bin https://me:zzpassword@example.invalid/x?token=zztoken"
WRITERS = ["report", "parse", "compare", "export --to csv", "export --to perfetto", "export --to chakra"]


def content(path):
    """Of a file or a folder, with Parquet's compression undone."""
    if path.is_dir():
        return "".join(map(content, path.iterdir()))
    if path.suffix == ".parquet":
        return pl.read_parquet(path).write_json() + str(pl.read_parquet_metadata(path))
    return path.read_text(errors="replace")


@pytest.fixture
def job(samples, write):
    """Profiler traces with a secret in a kernel's name, one of them cut short, and a log with its environment."""
    for path in sorted((samples / "profiler" / "synthetic_gpu_8rank").iterdir()):
        trace = json.loads(gzip.decompress(path.read_bytes()))
        for event in trace["traceEvents"]:
            if event.get("cat") == "kernel" and "nccl" not in event["name"]:
                event["name"] = LABEL
        trace |= {"host_name": "yyhost", "env": {"HF_TOKEN": "zzenvironment"}}
        last = write(json.dumps(trace), f"jane zzuser/zzproject runs/yytraces/yyfile-{path.stem}")
    last.write_text(last.read_text()[:-2000])
    write(b"\x1f\x8b\x08damaged", "jane zzuser/zzproject runs/yytraces/yydamaged.gz")
    return last.parent


@pytest.mark.parametrize("anonymize", [[], ["--anonymize"]])
@pytest.mark.parametrize("call", WRITERS)
def test_no_command_writes_a_folder_a_secret_or_on_request_a_name(cli, job, write, tmp_path, call, anonymize):
    further = job if call == "compare" else write("export TOKEN=zzenvironment\n", "jane zzuser/yyskipped.err")
    printed = cli.run(*call.split(), job, further, "-o", tmp_path / "out", *anonymize)
    written = content(tmp_path / "out")
    assert not [word for word in ("zzuser", "zzproject", "zzpassword", "zztoken", "zzenvironment") if word in written]
    if anonymize:
        assert not [
            word
            for word in ("yyhost", "yyfile", "yyskipped", "yydamaged", "yytraces")
            if word in written + printed.output
        ]


def test_the_other_pages_hide_their_files_too(cli, samples, write, tmp_path):
    run = write((samples / "contention" / "small.toml").read_text(), "zzuser/yyrun.toml")
    cache = write((samples / "search" / "synthetic_kernel_cache.json").read_text(), "zzuser/yycache.json")
    skipped = write("hello", "zzuser/yy.err")
    jobs = f'[cluster]\nnodes = 8\ngpu = "h100"\n[[job]]\nsteps = 1\ninput = ["{run}", "{skipped}"]'
    calls = [
        ["plan", run, skipped, "--gpu", "h100", "--trials", 5],
        ["contend", write(jobs, "zzuser/yyjobs.toml")],
        ["search", "landscape", cache],
        ["search", "bench", cache, "--runs", 1, "--budget", 5],
    ]
    for call in calls:
        cli.text(*call, "-o", tmp_path / "page.html", "--anonymize")
        page = content(tmp_path / "page.html")
        assert not [word for word in ("zzuser", "yyrun", "yycache", "yyjobs", "yy.err") if word in page], call


def test_a_host_is_replaced_whole_with_or_without_its_domain():
    trace = Trace.of(
        ranks=pl.DataFrame({"rank": [0, 1], "host": ["n1.example.org", "n12.example.org"]}),
        inputs=[Input("/data/runs/n1_77.log", ("deepspeed",))],
        warnings=["/data/runs/n1_77.log: n12 and n1.example.org differ, unlike n123"],
    )
    anonymous = shareable(trace, Redaction(trace.files, anonymize=True))
    assert anonymous.warnings == ("input-1.log: host-2 and host-1 differ, unlike n123",)
    assert shareable(trace).warnings == ("n1_77.log: n12 and n1.example.org differ, unlike n123",)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("see /data/runs/a.log, or ~/runs/b", "see a.log, or b"),
        ("runs/old/a.json.gz is cut short", "a.json.gz is cut short"),
        (r"C:\Users\Jane Doe\a.log is empty", "a.log is empty"),
        ("/home/jane doe/train.py(12): forward", "train.py(12): forward"),
        ("get s3://key:secret@bucket/jane/shard.bin?sig=1", "get shard.bin"),
        ("HF_TOKEN=abc, password: abc --api-key abc", "HF_TOKEN=[hidden], password: [hidden] --api-key [hidden]"),
        ('{"token": "a b"} Bearer abc', '{"token": [hidden]} Bearer [hidden]'),
        ("scp me:abc@store hf_" + "a" * 30, "scp [hidden]@store [hidden]"),
    ],
)
def test_paths_are_cut_to_base_names_and_secrets_hidden(text, expected):
    assert without_secrets(text) == expected


@pytest.mark.parametrize(
    "text", ["send/recv at 3 GB/s on a100/h100", "tokens=300B token_dispatcher=alltoall", "moe::token::permute<1/2>"]
)
def test_other_text_stays(text):
    assert without_secrets(text) == text
