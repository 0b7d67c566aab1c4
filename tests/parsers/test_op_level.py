import contextlib

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from commtrace import api
from commtrace.runtime.errors import InputError
from tests.parsers.kineto.traces import has_circle

COLUMNS = ["stage", "optype", "start_ts", "duration", "mc"]
# One micro-batch through two stages, in seconds.
STEP = [
    (0, "params-all-gather", 0, 1, 0),
    (0, "forward-compute", 1, 2, 0),
    (0, "forward-send", 3, 1, -1),
    (0, "backward-recv", 3, 8, -1),
    (0, "backward-compute", 11, 4, 0),
    (0, "embedding-grads-all-reduce", 15, 1, -1),
    (0, "grads-reduce-scatter", 16, 2, 0),
    (0, "optimizer-clip-main-grad", 18, 1, -1),
    (0, "optimizer", 19, 1, -1),
    (1, "params-all-gather", 0, 1, 0),
    (1, "forward-recv", 1, 3, -1),
    (1, "forward-compute", 4, 2, 0),
    (1, "backward-compute", 6, 4, 0),
    (1, "backward-send", 10, 1, -1),
    (1, "embedding-grads-all-reduce", 11, 5, -1),
    (1, "grads-reduce-scatter", 16, 2, 0),
    (1, "optimizer-clip-main-grad", 18, 1, -1),
    (1, "optimizer", 19, 1, -1),
]


def table_of(rows, steps=(7,), replicas=2, stride=1):
    table = pl.DataFrame(rows, schema=COLUMNS, orient="row")
    table = table.join(pl.DataFrame({"step": steps}), how="cross").join(
        pl.DataFrame({"dp_rank": range(replicas)}), how="cross"
    )
    return table.with_columns(rank=(pl.col("stage") * replicas + pl.col("dp_rank")) * stride).reverse()


def load(tmp_path, table):
    table.write_parquet(tmp_path / "trace-x.parquet")
    return api.load(tmp_path / "trace-x.parquet")


def calls_of(trace):
    members = trace.events.drop_nulls("call").sort("rank").group_by("call").agg("name", "rank")
    return sorted((names[0], *ranks) for _, names, ranks in members.rows())


def test_members_of_each_call_follow_from_stage_and_replica(tmp_path):
    assert calls_of(load(tmp_path, table_of(STEP))) == [
        ("backward-recv", 0, 2),
        ("backward-recv", 1, 3),
        ("embedding-grads-all-reduce", 0, 2),
        ("embedding-grads-all-reduce", 1, 3),
        ("forward-send", 0, 2),
        ("forward-send", 1, 3),
        ("grads-reduce-scatter", 0, 1),
        ("grads-reduce-scatter", 2, 3),
        ("optimizer-clip-main-grad", 0, 1, 2, 3),
        ("params-all-gather", 0, 1),
        ("params-all-gather", 2, 3),
    ]


def test_dependencies_are_the_published_ones(tmp_path):
    trace = load(tmp_path, table_of(STEP))
    names = dict(trace.events.filter(rank=0).select("event", "name").rows())
    assert {(names[event], names[after]) for _, event, after, _ in trace.dependencies.filter(rank=0).rows()} == {
        ("forward-compute", "params-all-gather"),
        ("forward-send", "forward-compute"),
        ("backward-recv", "forward-compute"),
        ("backward-compute", "backward-recv"),
        ("grads-reduce-scatter", "backward-compute"),
        ("grads-reduce-scatter", "embedding-grads-all-reduce"),
        ("optimizer-clip-main-grad", "grads-reduce-scatter"),
    }


def test_sampled_steps_are_laid_end_to_end(tmp_path):
    trace = load(tmp_path, table_of(STEP, steps=(7, 300)))
    assert trace.steps.select("step", "start_ns", "duration_ns").rows() == [
        (7, 0, 20 * 10**9),
        (300, 20 * 10**9, 20 * 10**9),
    ]
    assert trace.events.filter(step=300)["start_ns"].min() == 20 * 10**9
    assert not has_circle(trace)


def test_interleaved_chunks_wrap_around_and_messages_past_the_ends_are_dropped(tmp_path):
    rows = [
        (stage, f"forward-{name}", 4 * (2 * chunk + stage) + offset, 1, chunk if name == "compute" else -1)
        for stage in (0, 1)
        for chunk in (0, 1)
        for offset, name in enumerate(("recv", "compute", "send"))
    ]
    trace = load(tmp_path, table_of(rows, replicas=1))
    messages = trace.events.filter(kind="comm").sort("start_ns")
    assert messages.select("rank", "op", "peer").rows() == [
        (0, "send", 1),
        (1, "recv", 0),
        (1, "send", 0),
        (0, "recv", 1),
        (0, "send", 1),
        (1, "recv", 0),
    ]
    assert messages["call"].rle().struct.field("len").to_list() == [2, 2, 2]
    assert trace.facts.vpp == 2


def test_the_layout_comes_from_the_table_and_the_yaml_beside_it(tmp_path):
    assert load(tmp_path, table_of(STEP, stride=4)).facts.known() == {"gpus": 16, "pp": 2, "vpp": 1, "dp": 2}
    (tmp_path / "meta-x.yaml").write_text("dp_size: 2\npp_size: 2\ntp_size: 2\ndsp_size: 2\nworld_size: 16\n")
    trace = load(tmp_path, table_of(STEP, stride=4))
    assert (trace.facts.tp, trace.facts.cp) == (2, 2)
    assert trace.ranks.select("rank", "stage", "replica").rows() == [(0, 0, 0), (4, 0, 1), (8, 1, 0), (12, 1, 1)]


def test_other_tables_and_wrong_types_are_refused(tmp_path):
    with pytest.raises(InputError, match="no known format"):
        load(tmp_path, table_of(STEP).drop("optype"))
    with pytest.raises(InputError, match="cannot be read"):
        load(tmp_path, table_of(STEP).with_columns(duration=pl.lit("long")))


@settings(max_examples=15)
@given(
    st.lists(
        st.tuples(
            st.sampled_from(["rank", "stage", "dp_rank", "mc", "start_ts", "duration"]),
            st.integers(0, 35),
            st.sampled_from([None, -1, 0, 5, 2**20 - 1, 2**40]),
        ),
        max_size=5,
    )
)
def test_damaged_cells_give_a_sound_trace_or_a_refusal(tmp_path, edits):
    table = table_of(STEP)
    for column, row, value in edits:
        table = table.with_columns(table[column].scatter(row, value))
    with contextlib.suppress(InputError):
        trace = load(tmp_path, table)
        assert trace.inputs[0].used + trace.inputs[0].skipped == 36
        assert not trace.events.select("rank", "event").is_duplicated().any()
        assert (trace.dependencies["after"] < trace.dependencies["event"]).all()
