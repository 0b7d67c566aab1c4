import gzip

from commtrace import api
from tests.parsers.chakra_bytes import node, trace_file

COMPUTE, SEND, RECV, COLLECTIVE = 4, 5, 6, 7


def table(parsed):
    return sorted((row.group, row.group_size, row.op, row.size_bytes, row.calls) for row in parsed.rows)


def test_sizes_are_whole_buffers_and_members_share_a_call(write):
    nodes = [node(n, COLLECTIVE, comm_type=kind, comm_size=1000) for n, kind in enumerate((0, 2, 7))]
    parsed = api.parse([write(gzip.compress(trace_file(*nodes)), f"llama7b.{rank}.et") for rank in range(4)])
    assert table(parsed) == [
        ("world", 4, "all_gather", 4000, 1),
        ("world", 4, "all_reduce", 1000, 1),
        ("world", 4, "reduce_scatter", 1000, 1),
    ]
    assert {(row.members_seen, row.mean_s) for row in parsed.rows} == {(4, None)}


def test_members_come_from_the_group_file_or_a_metadata_node(write):
    gather = node(1, COLLECTIVE, comm_type=2, comm_size=10, pg_name="5")
    listed = api.parse([write(trace_file(gather), "a.0.et"), write('{"5": [0, 2], "6": [1, 3]}', "groups.json")])
    assert (table(listed), listed.run) == ([("group 5", 2, "all_gather", 20, 1)], {"gpus": 4})
    described = node(0, 1, inputs="""['[{"pg_name": "5", "pg_desc": "mesh_tp", "ranks": [0, 1, 2]}]']""")
    assert table(api.parse(write(trace_file(described, gather), "b.0.et"))) == [("tp", 3, "all_gather", 30, 1)]


def test_one_rank_alone_leaves_the_group_size_unknown(write):
    path = write(trace_file(node(0, COLLECTIVE, comm_type=2, comm_size=10)), "a.0.et")
    assert table(api.parse(path)) == [("world", None, "all_gather", None, 1)]
    assert table(api.parse(path, assume={"gpus": 8})) == [("world", 8, "all_gather", 80, 1)]


def test_dependencies_pass_through_the_host_and_dangling_ones_are_counted(write):
    nodes = [
        node(30, COLLECTIVE, [20, 99], "ncclKernel", 7, comm_type=0, comm_size=8),
        node(10, COMPUTE, [98], "gemm", 5),
        node(20, COLLECTIVE, [10], "c10d::allreduce_", 100, is_cpu_op=1),
    ]
    trace = api.load(write(trace_file(*nodes), "a.0.et"))
    assert trace.events.select("event", "name", "duration_ns").rows() == [(0, "gemm", 5000), (1, "ncclKernel", 7000)]
    assert trace.dependencies.select("event", "after").rows() == [(1, 0)]
    assert "on 2 node(s)" in trace.warnings[0]


def test_a_circle_of_dependencies_is_cut(write):
    trace = api.load(write(trace_file(node(0, COMPUTE, [1, 0]), node(1, COMPUTE, [0])), "a.0.et"))
    assert trace.dependencies.select("event", "after").rows() == [(1, 0)]


def test_sends_meet_receives_by_tag(write):
    sends = [node(tag, SEND, comm_dst=1, comm_size=tag, comm_tag=tag) for tag in (1, 2)]
    receives = [node(tag, RECV, comm_src=0, comm_size=tag, comm_tag=tag) for tag in (2, 1)]
    events = api.load([write(trace_file(*sends), "a.0.et"), write(trace_file(*receives), "a.1.et")]).events
    assert sorted(events.group_by("call").agg("size_bytes")["size_bytes"].to_list()) == [[1, 1], [2, 2]]


def test_a_cut_file_keeps_its_whole_nodes(write):
    trace = api.load(write(trace_file(node(0, COMPUTE, name="gemm"), node(1, COMPUTE, name="gelu"))[:-3], "a.0.et"))
    assert trace.events["name"].to_list() == ["gemm"]
    assert "cut short" in trace.warnings[0]


def test_a_group_file_alone_is_no_trace(cli, write):
    assert "nothing recognised" in cli.error("parse", write('{"1": [0, 1]}', "groups.json"))


def test_a_file_of_groups_does_not_stand_for_a_missing_rank(samples):
    files = [path for path in (samples / "chakra/synthetic_8rank").iterdir() if path.name != "rank.3.et"]
    assert "There is no Chakra trace of rank 3." in api.parse(files).warnings
