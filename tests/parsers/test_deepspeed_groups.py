"""The groups of DeepSpeed's calls. Those of the real runs are from a recorder around `torch.distributed`."""

import re

import pytest

from commtrace import api
from tests.parsers.deepspeed_lines import MIB, call, dump, step, text_of
from tests.parsers.test_megatron import CORE
from tests.parsers.test_megatron import dump as megatron_dump

KIB = 1024
EVERY_RANK = [0, 1, 2, 3]


def groups_in_step_2(path):
    trace = api.load(path)
    events = trace.events.filter(step=2).join(trace.groups, on="group", maintain_order="left")
    return events.select("op", "size_bytes", "name_right", "ranks").rows()


def test_a_pipelines_calls_are_told_apart_without_callers(samples):
    assert groups_in_step_2(samples / "deepspeed/cpu_pp2_dp2.log") == [
        *[("send", 32 * KIB, "pp", [0, 2]), ("recv", 32 * KIB, "pp", [0, 2])] * 4,
        *[("all_reduce", size * KIB, "dp", [0, 1]) for size in (770, 770, 256)],
        ("all_reduce", 4, "dp", [0, 1]),
        ("all_reduce", 4, "pp", [0, 2]),
        ("all_gather", 1_839_104, "dp", [0, 1]),
        ("broadcast", 8, "pp", [0, 2]),
    ]


@pytest.mark.parametrize("callers", [True, False])
def test_tensor_and_data_parallel_all_reduces_are_told_apart(samples, write, callers):
    text = (samples / "deepspeed/cpu_tp2_dp2.log").read_text()
    assert groups_in_step_2(write(text if callers else re.sub(r" \| \[Caller Func: \w+\]", "", text))) == [
        *[("all_reduce", 32 * KIB, "tp", [0, 1])] * 24,
        *[("all_reduce", size * KIB, "dp", [0, 2]) for size in (772, 772, 512)],
        ("all_reduce", 4, "dp", [0, 2]),
        ("all_reduce", 4, "tp", [0, 1]),
        ("all_gather", 2 * MIB, "dp", [0, 2]),
    ]


def test_experts_gradients_are_told_from_the_others_by_their_sizes(samples):
    calls = groups_in_step_2(samples / "deepspeed/cpu_moe_ep2.log")
    assert {(op, size, tuple(ranks)) for op, size, _, ranks in calls} == {
        ("all_to_all", 32 * KIB, (0, 1)),
        *[("all_reduce", size, (0, 1, 2, 3)) for size in (256 * KIB, 260 * KIB, 257 * KIB, 3 * KIB, 4)],
        *[("all_reduce", size, (0, 2)) for size in (512 * KIB, 768 * KIB, 4)],
        ("all_gather", 1_589_248, (0, 1, 2, 3)),
        ("all_gather", 4 * MIB, (0, 2)),
    }


def test_inferred_groups_are_marked_assumed(samples):
    groups = api.load(samples / "deepspeed/cpu_tp2_dp2.log").groups
    assert dict(groups.select("name", "origin").rows()) == {"dp": "assumed", "tp": "assumed", "world": "derived"}


def test_hpz_gathers_the_same_weights_from_fewer_ranks(write):
    settings = dump(zero_optimization_stage=3, world_size=32, zero_config="stage=3 zero_hpz_partition_size=8 mics=-1")
    lines = [call("all_gather_into_tensor", 4, shard * MIB, world=32) for shard in (2, 8)]
    rows = api.parse(write(text_of(settings, lines))).rows
    assert [(row.group, row.group_size, row.size_bytes) for row in rows] == [("dp", 32, 64 * MIB), ("hpz", 8, 64 * MIB)]


@pytest.mark.parametrize(
    ("world", "groups", "sizes"),
    [
        (16, {"tp": range(4), "dp": range(0, 16, 4), "world": range(16)}, (4, 1)),
        (8, {"tp": [0, 1], "dp": [0, 2], "pp": [0, 4]}, (2, 2)),
        (64, {"tp": range(4), "dp": range(0, 16, 4), "pp": range(0, 64, 16)}, (4, 4)),
        (32, {"dp": range(0, 16, 4)}, (4, 2)),
    ],
)
def test_printed_members_give_roles_also_where_sizes_are_equal(write, world, groups, sizes):
    parsed = api.parse(write(text_of(call(world=world, group=ranks) for ranks in groups.values())))
    assert dict(parsed.trace.groups.select("name", "ranks").rows()) == {
        role: list(ranks) for role, ranks in groups.items()
    }
    assert (parsed.run["gpus"], parsed.run["tp"], parsed.run["pp"]) == (world, *sizes)


def test_a_pipeline_with_no_tensor_parallelism_has_its_replicas_side_by_side(write):
    lines = [call("send", group=[0, 4]), call("recv", group=[0, 4]), call(group=EVERY_RANK)]
    assert api.load(write(text_of(lines))).groups["name"].to_list() == ["pp", "dp"]


def test_the_bus_factor_and_the_shards_are_those_of_the_group(write):
    (row,) = api.parse(write(text_of(call("all_gather", 4, MIB, world=16, group=[0, 4, 8, 12])))).rows
    assert (row.size_bytes, row.busbw_bytes_per_s) == (4 * MIB, pytest.approx(4 * MIB / 0.004 * 3 / 4))


def test_a_group_field_is_never_evaluated(write):
    (row,) = api.parse(write(text_of(call() + " | group: [1 // 0]"))).rows
    assert row.group == "dp"


def test_quantised_gradients_go_round_a_node_and_then_across_nodes(write):
    settings = dump(fp16_enabled=True, gradient_accumulation_steps=1, world_size=16, zero_optimization_stage=3)
    settings += dump(zero_config="stage=3 zero_quantized_gradients=True")
    gradient = [call("all_to_all_single", 1, size, world=16) for size in (8 * MIB, 16 * KIB, MIB, 2 * KIB)]
    steps = (line for n in (1, 2, 3) for line in (*gradient, *gradient, step(n, 100 * n)))
    parsed = api.parse(write(text_of(settings, *steps)))
    sizes = {row.size_bytes: row.group_size for row in parsed.rows}
    assert sizes == {8 * MIB: 8, 16 * KIB: 8, MIB: 2, 2 * KIB: 2}
    assert parsed.run["params"] == 2 * 2 * 8 * MIB


def test_megatrons_arguments_place_the_slices_and_the_tied_embedding_of_a_pipeline(write):
    shape = {"tensor_model_parallel_size": 4, "padded_vocab_size": 8192, "deepspeed": True}
    calls = [call(op, 1, size, world=16) for op, size in (("send", MIB), ("all_gather", MIB), ("all_reduce", 8 * MIB))]
    steps = (line for n in (1, 2, 3) for line in (*calls, step(n, 100 * n)))
    parsed = api.parse(write(megatron_dump(CORE | shape) + text_of(dump(world_size=2), *steps)))
    logged = {(row.op, row.group, row.group_size, row.size_bytes) for row in parsed.rows if row.source == "measured"}
    assert logged == {("send", "pp", 2, MIB), ("all_gather", "tp", 4, 4 * MIB), ("all_reduce", "embedding", 2, 8 * MIB)}


def test_printed_members_outrank_a_guessed_pipeline(samples):
    run = api.parse(samples / "deepspeed/synthetic_tp4_dp4_pp2_groups.log").run
    assert (run["tp"], run["pp"], run["global_batch"]) == (4, 2, 16)
