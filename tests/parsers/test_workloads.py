"""AICB's logs and CSV files, and SimAI's workloads."""

import contextlib
import json
import runpy

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from commtrace import api
from commtrace.runtime.errors import CommtraceError

SAMPLES = ["aicb/synthetic_result.csv", "aicb/synthetic.log", "simai/synthetic_workload.txt"]
HEADER = "comm_type,comm_group,comm_group_size,msg_size,stage,dst,src,additional,_elapsed_time,algbw,busbw,count\n"
CALL = "[RANK 0] comm op: {} | comm group: {} | time (ms): 0.25 | msg size: {} | algbw (GB): {}  | busbw (GB): {} \n"


def per_step(parsed):
    training = (row for row in parsed.rows if row.phase == "training")
    return {(row.group, row.group_size, row.op.value, row.size_bytes): row.calls_per_step for row in training}


@pytest.mark.parametrize("name", SAMPLES)
def test_one_job_reads_the_same_in_all_three_formats(samples, name):
    parsed = api.parse(samples / name)
    assert dict(parsed.trace.groups.select("name", "ranks").rows()) == {"tp": list(range(8)), "dp": [0, 8]}
    assert parsed.run["gpus"] == 16
    assert per_step(parsed) == {
        ("tp", 8, "all_reduce", 2**24): 16,
        ("dp", 2, "reduce_scatter", 2**29): 1,
        ("dp", 2, "all_gather", 2**28): 1,
    }


@pytest.mark.parametrize("name", SAMPLES[:2])
def test_the_first_epoch_is_start_up_and_the_second_warm_up(samples, name):
    parsed = api.parse(samples / name)
    assert (parsed.step_stats.count, parsed.step_stats.max_s) == (4, pytest.approx(0.04545, abs=1e-4))
    assert sum(row.calls for row in parsed.rows if row.phase == "startup") == 2


def test_bandwidths_are_recomputed_and_fp32_gradients_give_the_parameter_count(write):
    parsed = api.parse(
        write(
            HEADER + "CommType.reduce_scatter,CommGroup.dp_group,2,4000000000,step,None,None,,200.0,19.07,9.54,1\n"
            "CommType.all_gather,CommGroup.dp_group,2,2000000000,step,None,None,,100.0,19.07,9.54,1\n"
        )
    )
    bandwidths = [(row.algbw_bytes_per_s, row.busbw_bytes_per_s) for row in parsed.rows]
    assert bandwidths == [pytest.approx((20e9, 10e9))] * 2
    assert parsed.run["params"] == 10**9


def test_a_missing_group_size_comes_from_other_rows_or_the_user_and_is_never_guessed(write):
    path = write(
        "[rank0 ~ rank15]\n" + HEADER + "CommType.all_gather,CommGroup.tp_group,2,64,forward,None,None,,None,0,0,1\n"
        "CommType.all_gather,CommGroup.tp_group,None,64,forward,None,None,,None,0,0,3\n"
        "CommType.computation,None,None,((8, 4), (4, 8)),forward,None,None,,1.0,0,0,1\n"
        "CommType.all_to_all,CommGroup.ep_group,None,64,forward,None,None,,None,1.0,0.88,1\n"
        "CommType.all_to_all,CommGroup.ep_group,None,6"
    )
    sizes = [(row.group, row.group_size, row.calls, row.total_s) for row in api.parse(path).rows]
    assert sizes == [("ep", None, 1, None), ("tp", 2, 4, None)]
    assert api.parse(path, assume=["ep=4"]).rows[0].group_size == 4


@pytest.mark.parametrize(("algbw", "busbw", "size"), [("62.50", "54.69", 8), ("0.10", "0.09", None)])
def test_a_logs_bandwidths_give_the_group_size_only_where_their_digits_suffice(write, algbw, busbw, size):
    (row,) = api.parse(write(CALL.format("all_gather", "tp_group", "16.0 MB", algbw, busbw))).rows
    assert (row.group_size, row.calls, row.algbw_bytes_per_s) == (size, 1, pytest.approx(2**24 / 0.25e-3))


def test_an_overlapped_call_has_neither_size_nor_bandwidth(write):
    (row,) = api.parse(write(CALL.format("all_gather", "dp_group", "0", "0.00", "0.00"))).rows
    assert (row.size_bytes, row.enqueue_only, row.algbw_bytes_per_s) == (None, True, None)


def test_the_closing_table_counts_only_without_the_lines(write):
    table = "all_gather    tp_group    16.0 MB    240    0.25±0.01    54.69±1.20\n"
    assert api.parse(write(table)).rows[0].total_s == pytest.approx(0.06)
    assert api.parse(write(CALL.format("all_gather", "tp_group", "16.0 MB", 1, 1) + table)).rows[0].calls == 1


def test_simais_suffixes_and_header_give_the_groups(write):
    parsed = api.parse(
        write(
            "HYBRID_TRANSFORMER_FWD_IN_BCKWD model_parallel_NPU_group: 2 ep: 4 pp: 2 vpp: 16 ga: 3 all_gpus: 32 "
            "pp_comm: 4096.0\n2\n"
            "moe\t-1\t700\tALLTOALL_EP\t100   800 ALLGATHER\t200\t900\tREDUCESCATTER_DP_EP\t300\t100"
        )
    )
    assert per_step(parsed) == {
        ("ep", 4, "all_to_all", 100): 1,
        ("tp", 2, "all_gather", 200): 1,
        ("dp", 2, "reduce_scatter", 300): 1,
        ("pp", 2, "send", 4096): 3,
        ("pp", 2, "recv", 4096): 3,
    }
    assert parsed.trace.events.filter(kind="compute")["duration_ns"].to_list() == [700, 800, 900]
    assert "vpp" not in parsed.run
    assert "announces 2 rows and holds 1" in parsed.trace.warnings[0]


@pytest.mark.parametrize("text", [HEADER, "MICRO\n19\n"])
def test_a_header_alone_is_refused(cli, write, text):
    assert "check that it is complete" in cli.error("parse", write(text))


def test_the_samples_are_what_their_script_writes(samples, tmp_path):
    for folder in ("aicb", "simai"):
        (tmp_path / folder).mkdir()
    runpy.run_path(str(samples / "aicb/write_samples.py"))["write"](tmp_path)
    assert [(tmp_path / name).read_text() for name in SAMPLES] == [(samples / name).read_text() for name in SAMPLES]


@settings(max_examples=30)
@given(
    name=st.sampled_from(SAMPLES),
    at=st.integers(0, 900),
    length=st.integers(0, 40),
    patch=st.sampled_from(["", "\n", ",", "nan", "-1", "9" * 30, "1e400"]),
)
def test_a_damaged_file_is_read_or_refused(samples, tmp_path_factory, name, at, length, patch):
    text, path = (samples / name).read_text(), tmp_path_factory.mktemp("damaged") / "input"
    path.write_text(text[:at] + patch + text[at + length :])
    with contextlib.suppress(CommtraceError):
        document = json.loads(json.dumps(api.parse(path).to_json(), allow_nan=False))
        assert sum(row["calls"] for row in document["collectives"]) > 0


ROW = "CommType.all_gather,CommGroup.tp_group,8,16777216,forward,None,None,,1234.5,62.5,54.69,1\n"


@pytest.mark.parametrize(
    "text",
    [
        ROW,
        HEADER.upper().replace(",", " , ") + ROW.replace(",", ", "),
        (HEADER + ROW).replace(",", "\t"),
        "Results;March\n"
        + (HEADER + ROW).replace(",", ";").replace("1234.5", "1.234,5").replace("16777216", "16.777.216"),
        HEADER + ROW.replace("16777216", '"16,777,216"').replace("1234.5", '"1,234.5"').replace("forward", '"a, b"'),
        "".join(",".join(line.strip().split(",")[::-1]) + "\n" for line in (HEADER, ROW)),
    ],
)
def test_a_csv_may_be_an_excerpt_or_saved_by_a_spreadsheet(write, text):
    parsed = api.parse(write(text))
    assert [(row.op, row.group_size, row.size_bytes, row.mean_s) for row in parsed.rows] == [
        ("all_gather", 8, 2**24, pytest.approx(1.2345))
    ]
    assert parsed.trace.warnings == ()


def test_a_damaged_row_of_a_csv_is_named(write):
    (warning,) = api.parse(write(HEADER + ROW + ROW.replace("1234.5", "#DIV/0!") + ROW[:50] + "\n")).trace.warnings
    assert "2 row(s), the first on line 3" in warning


def test_of_two_runs_in_a_csv_the_last_is_taken(cli, write):
    path = write(HEADER + ROW + HEADER + 2 * ROW)
    assert [cli.json("parse", path, *run)["collectives"][0]["calls"] for run in ([], ["--run", 1])] == [2, 1]


def test_a_log_beside_its_csv_adds_no_calls_and_no_rounding(samples):
    assert api.parse([samples / SAMPLES[1], samples / SAMPLES[0]]).rows == api.parse(samples / SAMPLES[0]).rows


@pytest.mark.parametrize("name", SAMPLES[:2])
def test_a_step_that_was_cut_short_adds_nothing_per_step(samples, write, name):
    cut = "".join((samples / name).read_text().splitlines(keepends=True)[:55])
    assert per_step(api.parse(write(cut))) == per_step(api.parse(samples / name))
