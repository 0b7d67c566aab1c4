import contextlib
import json
import runpy

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from commtrace import api
from commtrace.runtime.errors import CommtraceError

GPT = {
    "hidden_size": 1024,
    "num_attention_heads": 8,
    "num_layers": 4,
    "params_dtype": "torch.bfloat16",
    "seq_length": 1024,
    "world_size": 16,
}
CORE = GPT | {
    "global_batch_size": 32,
    "micro_batch_size": 1,
    "pipeline_model_parallel_size": 2,
    "recompute_granularity": None,
    "swiglu": False,
    "tensor_model_parallel_size": 2,
    "transformer_impl": "transformer_engine",
}

MOE = {"num_experts": 8, "moe_router_topk": 2, "moe_ffn_hidden_size": 512, "ffn_hidden_size": 4096}


def dump(arguments):
    rows = (f"  {name} {'.' * (48 - len(name))} {value}\n" for name, value in sorted(arguments.items()))
    return f"{'-' * 24} arguments {'-' * 24}\n{''.join(rows)}{'-' * 20} end of arguments {'-' * 21}\n"


def iteration(step, time_ms, batch=32, stamp=""):
    return (
        f" {stamp}iteration {step:8d}/    1000 | consumed samples: 64 | elapsed time per iteration (ms): {time_ms:.1f} "
        f"| global batch size: {batch:5d} | loss scale: 1.0 |\n"
    )


@pytest.fixture
def parse(write):
    return lambda text, **options: api.parse(api.load(write(text), **options))


def timers(parsed):
    return {name: tuple(rest) for name, *rest in parsed.trace.timers.select("name", "kind", "min_s", "max_s").rows()}


@pytest.mark.parametrize(
    ("sizes", "pp", "cp"),
    [
        (" and model-parallel size: 4 ", None, None),
        (", data-parallel-size: 2, tensor-model-parallel size: 4, pipeline-model-parallel size: 2 ", 2, None),
        (
            ", data-parallel size: 1, context-parallel size: 2 tensor-model-parallel size: 4, "
            "pipeline-model-parallel size: 2 ",
            *(2, 2),
        ),
        (
            ", data-parallel size: 2, context-parallel size: 1, hierarchical context-parallel sizes: None"
            "tensor-model-parallel size: 4, encoder-tensor-model-parallel size: 0, pipeline-model-parallel size: 2, "
            "encoder-pipeline-model-parallel size: 0",
            *(2, 1),
        ),
    ],
)
def test_every_banner_gives_the_layout(parse, sizes, pp, cp):
    facts = parse(f"using world size: 16{sizes}\n").trace.facts
    assert (facts.gpus, facts.tp, facts.pp, facts.cp) == (16, 4, pp, cp)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({}, {"framework": "megatron-core", "flash_attention": True, "recompute": "none", "dp": 4, "kv_heads": 8}),
        ({"attention_backend": "AttnBackend.unfused"}, {"flash_attention": False}),
        ({"transformer_impl": "local"}, {"framework": "megatron-lm", "flash_attention": False}),
        ({"checkpoint_activations": True}, {"recompute": "full"}),
        ({"recompute_granularity": "selective"}, {"recompute": "selective"}),
        (
            {"recompute_granularity": "full", "recompute_method": "block", "recompute_num_layers": 1}
            | {"virtual_pipeline_model_parallel_size": 2},
            {"recompute": "full", "recompute_layers": 2, "vpp": 2},
        ),
        ({"group_query_attention": False, "num_query_groups": 1}, {"kv_heads": 8}),
        ({"group_query_attention": True, "num_query_groups": 2}, {"kv_heads": 2}),
        ({"fp8": "hybrid"}, {"precision": "fp8"}),
        ({"vocab_size": 50257, "make_vocab_size_divisible_by": 128}, {"vocab": 50432}),
        ({"untie_embeddings_and_output_weights": True, "swiglu": True}, {"tied_embeddings": False, "gated_mlp": True}),
        ({"num_experts": None, "moe_router_topk": 2}, {"experts": None, "top_k": None}),
        (
            {"num_experts": 8, "moe_router_topk": 2, "moe_ffn_hidden_size": 512, "ffn_hidden_size": 4096}
            | {"expert_model_parallel_size": 4, "expert_tensor_parallel_size": 1},
            {"experts": 8, "top_k": 2, "ffn": 512, "ep": 4, "etp": 1},
        ),
        ({"context_parallel_size": 2, "cp_comm_type": ["a2a"]}, {"cp": 2, "cp_comm": "a2a", "dp": 2}),
        (
            {
                "use_distributed_optimizer": True,
                "overlap_grad_reduce": True,
                "accumulate_allreduce_grads_in_fp32": True,
            },
            {"zero": 1, "overlap_dp": True, "fp32_gradients": True, "bucket_bytes": 160_000_000},
        ),
        ({"use_torch_fsdp2": True, "overlap_grad_reduce": False}, {"zero": 3, "overlap_dp": True}),
        ({"use_megatron_fsdp": True, "data_parallel_sharding_strategy": "optim_grads"}, {"zero": 2}),
        (
            {"use_megatron_fsdp": True, "data_parallel_sharding_strategy": "optim_grads_params"}
            | {"overlap_grad_reduce": False, "overlap_param_gather": False, "accumulate_allreduce_grads_in_fp32": True},
            {"overlap_dp": True, "overlap_gather": True, "reduce_precision": "bf16"},
        ),
        ({"use_torch_fsdp2": True, "torch_fsdp2_reshard_after_forward": False}, {"reshard": False}),
        ({"use_distributed_optimizer": True, "num_distributed_optimizer_instances": 2}, {"shard_size": 2}),
        ({"fp4": "e2m1"}, {"precision": "nvfp4"}),
        (
            {"fp8": "e4m3", "fp8_recipe": "mxfp8", "fp8_param_gather": True},
            {"precision": "mxfp8", "quantized_weights": True},
        ),
        ({"window_size": (128, 0), "window_attn_skip_freq": 2}, {"window": 128, "full_attention_every": 2}),
        ({"window_size": (128, 0), "window_attn_skip_freq": [1, 1, 1, 0]}, {"full_attention_every": 4}),
        (
            {"experimental_attention_variant": "gated_delta_net", "linear_attention_freq": 4},
            {"mixer": "gated-delta-net", "attention_layers": 1},
        ),
        ({"hybrid_override_pattern": "M*|M-"}, {"layer_pattern": "m*m-", "mixer": "mamba2", "chunk_layers": "2+2"}),
        ({"hybrid_override_pattern": "MDMD"}, {"architecture": "other", "params": None}),
        ({"decoder_num_layers": 4}, {"architecture": "other", "params": None}),
        (
            {"multi_latent_attention": True, "kv_lora_rank": 64, "qk_head_dim": 32, "qk_pos_emb_head_dim": 16},
            {"kv_lora_rank": 64, "head_dim": 32, "rope_head_dim": 16, "q_lora_rank": None},
        ),
        ({"multi_latent_attention": False, "kv_lora_rank": 32}, {"kv_lora_rank": None}),
        (
            MOE | {"moe_layer_freq": [0, 1, 1, 1], "moe_shared_expert_intermediate_size": 256, "moe_latent_size": 128},
            {"ffn": 4096, "expert_ffn": 512, "dense_layers": 1, "shared_expert_ffn": 256, "expert_hidden": 128},
        ),
        (MOE | {"moe_layer_freq": 2}, {"moe_every": 2, "dense_layers": None}),
        (MOE | {"moe_expert_capacity_factor": 2.0}, {"capacity_factor": None}),
        (MOE | {"moe_expert_capacity_factor": 2.0, "moe_pad_expert_input_to_capacity": True}, {"capacity_factor": 2}),
        (
            MOE | {"moe_token_dispatcher_type": "flex", "moe_flex_dispatcher_backend": "hybridep"},
            {"token_dispatcher": "hybridep"},
        ),
        ({"recompute_granularity": "selective", "recompute_modules": ["mlp", "moe"]}, {"recompute_modules": "mlp+moe"}),
        ({"ddp_num_buckets": 4, "cpu_offloading_num_layers": 1}, {"buckets": 4, "offloaded_layers": 1}),
        ({"optimizer_cpu_offload": True, "optimizer_offload_fraction": 0.25}, {"offload_fraction": 0.25}),
        (
            {
                "use_precision_aware_optimizer": True,
                "exp_avg_dtype": "torch.bfloat16",
                "exp_avg_sq_dtype": "torch.uint8",
            },
            {"moment_bytes": 3},
        ),
        ({"optimizer": "dist_muon", "attention_output_gate": True}, {"optimizer": "muon", "attention_gate": True}),
        ({"pipeline_model_parallel_layout": "E(t)*3|t,mL"}, {"chunk_layers": "3+1"}),
        ({"decoder_last_pipeline_num_layers": 1}, {"chunk_layers": "3+1"}),
        ({"num_layers": 5, "account_for_loss_in_pipeline_split": True}, {"chunk_layers": "3+2"}),
        ({"use_tp_pp_dp_mapping": True}, {"rank_order": "tp-cp-ep-pp-dp"}),
        ({"optimizer_cpu_offload": True}, {"offload": "optimizer"}),
        ({"scatter_gather_tensors_in_pipeline": True}, {"scatter_gather": False}),
        ({"deepspeed": False, "zero_stage": 1}, {"zero": 0}),
        (
            {"deepspeed": True, "zero_stage": 2, "num_experts": [1], "accumulate_allreduce_grads_in_fp32": True},
            {"framework": "megatron-deepspeed", "zero": 2, "experts": None, "fp32_gradients": None},
        ),
    ],
)
def test_arguments_become_facts(parse, arguments, expected):
    run = parse(dump(CORE | arguments)).run
    assert {name: run.get(name) for name in expected} == expected


def test_version_1_has_one_micro_batch_a_step(parse):
    run = parse(dump(GPT | {"model_parallel_size": 4, "batch_size": 8})).run
    assert (run["tp"], run["pp"], run["micro_batch"], run["global_batch"], run["ffn"]) == (4, 1, 8, 32, 4096)


def test_gpt_neox_is_not_misled_by_its_launchers_banner(parse):
    arguments = GPT | {"world_size": None, "global_num_gpus": 8, "pipe_parallel_size": 0, "model_parallel_size": 1}
    arguments |= {"params_dtype": None, "precision": "bfloat16", "no_weight_tying": True, "zero_stage": 1}
    arguments |= {"attention_config": ["flash"] * 4, "train_batch_size": 64, "train_micro_batch_size_per_gpu": 4}
    rows = dump({name: f"{value!s:.<28}updated" for name, value in arguments.items()})
    run = parse(rows + "NeoXArgs.configure_distributed_args() using world size: 1 and model-parallel size: 1 \n").run
    assert run.items() >= {"framework": "gpt-neox", "gpus": 8, "pp": 1, "zero": 1, "precision": "bf16"}.items()
    assert run.items() >= {"flash_attention": True, "tied_embeddings": False, "global_batch": 64}.items()


def test_a_dump_that_was_cut_implies_nothing(parse):
    run = parse(dump(CORE).partition("  params_dtype")[0]).run
    assert run["layers"] == 4
    assert not {"pp", "gated_mlp", "zero"} & run.keys()


def test_the_machine_the_clock_and_memory(parse):
    card = (
        "|   {}  NVIDIA A100-SXM...  On   | 00000000:07:00.0 Off |                    0 |\n"
        "| N/A   30C    P0    60W / 400W |      0MiB / 40536MiB |      0%      Default |\n"
    )
    memory = "[Rank 0] (after 1 iterations) memory (MB) | allocated: 1.0 | max allocated: {} | reserved: 4096.0"
    run = parse(
        "".join(map(card.format, range(4)))
        + dump(CORE)
        + "time to initialize megatron (seconds): 20.500\n"
        + "[after megatron is initialized] datetime: 2025-01-01 23:59:50 \n"
        + "[before the start of training step] datetime: 2025-01-02 00:00:20 \n"
        + f"{memory.format(1024.0)}{memory.format(2048.0)}\n"
    ).run
    assert (run["gpu"], run["gpus_per_node"]) == ("a100-sxm-40gb", 4)
    assert (run["startup_s"], run["peak_memory_bytes"]) == (50.5, 2**31)


def test_glued_and_cut_parameter_lines_give_the_right_count_or_none(parse):
    line = " > number of parameters on (tensor, {}pipeline) model parallel rank ({}): 38000000"
    glued = line.format("", "0, 1") + line.format("gtp_weight_remat, ", "1, 0, 1") + "\n"
    ambiguous, cut = line.format("", "0, 0") + "10.0.0.2: building\n", line.format("", "1, 1")[:-3]
    ranks = parse(dump(CORE) + glued + ambiguous + cut).trace.ranks
    assert ranks.select("rank", "stage", "params").rows() == [(8, 1, 38_000_000)]


def test_settings_that_are_not_modelled_are_named_and_widen_the_range(parse):
    quiet = {"next_years_switch": False, "next_years_log_dir": "x", "gtp_weight_remat_size": 1, "clip_grad": 1.0}
    loud = {"zeta_attention": True, "expert_gtp_weight_remat_size": 2, "optimizer": "shampoo"}
    traces = [parse(dump(CORE | more) + iteration(2, 900), assume={"gpu": "a100"}).trace for more in (quiet, loud)]
    assert traces[0].warnings == ()
    assert "sets expert_gtp_weight_remat_size, optimizer, zeta_attention, which" in traces[1].warnings[0]
    known, unknown = (api.replay(trace, {"gpu": "h100"}) for trace in traces)
    assert known.step_s == unknown.step_s
    assert unknown.step_high_s > 1.02 * known.step_high_s


@pytest.mark.parametrize(
    ("line", "framework"),
    [
        (" [2025-01-01 10:00:00] iteration  {}/ 1000 | elapsed time per iteration (ms): 1250.0 |", "megatron-core"),
        (" iteration {}/ 1000 | consumed tokens: 9 | elapsed time per iteration (s): 1.25 |", "megatron-deepspeed"),
        (" iteration=      {}/    1000 | elapsed_time_per_iteration_ms=1250.0 |", "megatron-lm"),
        ("[rank-63/64] iteration {}/ 1000 | elapsed time per iteration (ms): 1250.0/1900.0 |", "megatron-lm"),
        (" samples/sec: 204.800 | iteration {}/ 1000 | elapsed time per iteration (ms): 1250.0 |", "gpt-neox"),
        (
            "Step Time : 1.25s GPU utilization: 400.0MODEL_TFLOP/s/GPU\n"
            " iteration {}/ 1000 | elapsed time per iteration (ms): 1250.0 |",
            "megatron-bridge",
        ),
        ("Training epoch 0, iteration {0}/999 | lr: 0.0001 | global_step: {0} | train_step_timing in s: 1.25", "nemo"),
        ("Epoch 0: 2%| | [global_step={0}.00, train_step_timing in s=1.250]\r" * 2, "nemo"),
    ],
)
def test_every_iteration_line_gives_the_step(parse, line, framework):
    parsed = parse("".join(line.format(step) + "\n" for step in (10, 20, 30)))
    assert (parsed.step_stats.median_s, parsed.step_stats.count, parsed.run["framework"]) == (1.25, 30, framework)


def test_nemos_groups_give_the_layout(parse):
    groups = {"tensor model parallel group": [0, 1], "pipeline model parallel group": [0, 6]}
    groups["data parallel group "] = [0, 2, 4]
    run = parse(
        "".join(f"[NeMo I 2025-01-01 init:4] Rank 0 has {name}: {ranks}\n" for name, ranks in groups.items())
    ).run
    assert (run["gpus"], run["tp"], run["pp"], run["dp"]) == (12, 2, 2, 3)


@pytest.mark.parametrize(("second", "printed_ms"), [(2, 5500), (10, 2700)])
def test_core_0_16s_second_line_includes_the_first_iteration(parse, second, printed_ms):
    stamp = "[2026-01-01 10:00:00.123456] "
    parsed = parse(iteration(1, 9000, stamp=stamp) + iteration(second, printed_ms, stamp=stamp))
    assert (parsed.step_stats.median_s, parsed.step_stats.count) == (2.0, second)


def test_a_resumed_run_covers_only_its_own_steps(parse):
    parsed = parse(dump(CORE | {"log_interval": 10}) + iteration(5010, 9000) + iteration(5020, 2000))
    assert (parsed.step_stats.median_s, parsed.step_stats.count) == (2.0, 20)


def test_ramp_up_pairs_the_step_with_its_own_batch(parse):
    lines = [(10, 900, 8), (20, 500, 8), (30, 500, 8), (40, 500, 8), (50, 700, 16), (60, 1000, 16)]
    parsed = parse(dump(CORE) + "".join(iteration(*line) for line in lines))
    assert (parsed.run["global_batch"], parsed.step_stats.median_s) == (16, 1.0)
    assert "from 8 to 16" in parsed.trace.warnings[0]


def test_a_line_cut_within_its_time_gives_no_step(parse):
    parsed = parse(iteration(1, 9000) + iteration(2, 2000) + iteration(3, 2000).partition("00.0")[0])
    assert (parsed.step_stats.median_s, parsed.step_stats.count) == (2.0, 2)


def test_the_three_layouts_of_real_timers(samples):
    found = api.load(samples / "megatron/captured_core0.16_timers.log").timers.filter(name="all-grads-sync")
    assert found["min_s"].to_list() == pytest.approx([None, 0.02647, 0.0169])
    assert found["max_s"].to_list() == pytest.approx([0.13261, 0.08127, 0.06103])


def test_pipeline_timers_hold_the_bubble_and_give_no_bandwidth(parse):
    parsed = parse(
        dump(CORE) + "(min, max) time across ranks (ms):\n"
        "    forward-backward ...............................: (1000.00, 1010.00)\n"
        "    forward-recv ...................................: (20.00, 300.00)\n"
    )
    assert timers(parsed) == {"forward-backward": ("parent", 1.0, 1.01), "forward-recv": ("comm_and_wait", 0.02, 0.3)}
    assert {row.busbw_bytes_per_s for row in parsed.rows} == {None}


def test_a_parent_timer_is_not_added_to_its_children(parse):
    parsed = parse(
        "time (ms) | forward-compute: 30.00 | backward-compute: 40.00 | backward-params-all-reduce: 20.00 | "
        "backward-layernorm-all-reduce: 0.01 | backward-embedding-all-reduce: 0.03 | "
        "backward-reduce-model-grads: 20.10 | optimizer: 15.00\n"
    )
    assert parsed.trace.timers.filter(kind="comm")["max_s"].sum() == pytest.approx(0.02004)


def test_timers_of_the_set_up_the_warm_up_and_checkpoints_are_left_out(parse):
    parsed = parse(
        "time (ms) | model-and-optimizer-setup: 300.00\n"
        + f"{iteration(1, 9000)}time (ms) | forward-compute: 8000.00\n"
        + f"{iteration(2, 2000)}time (ms) | forward-compute: 500.00\n"
        + "(min, max) time across ranks (ms):\n    save-checkpoint ......: (900.00, 901.00)\n"
    )
    assert timers(parsed) == {"forward-compute": ("compute", 0.5, 0.5)}


def test_deepspeeds_lines_in_megatrons_layouts_are_not_megatrons(parse):
    settings = "".join(f"[2025-01-01] [INFO] [config.py:1000:print] {row}\n" for row in dump(CORE).splitlines()[1:-1])
    parsed = parse(settings + "rank=0 time (ms) | forward: 50.00 | backward: 120.00 | step: 8.00\n")
    assert "Megatron log" not in parsed.trace.inputs[0].formats


def test_each_run_in_a_file_keeps_its_own_launcher_lines(parse):
    log = "".join(
        f"+ torchrun --nproc_per_node {per_node} train.py\n{dump(CORE)}{iteration(1, time_ms)}"
        for per_node, time_ms in ((4, 1000), (8, 3000))
    )
    last, first = parse(log), parse(log, run=1)
    assert (last.run["gpus_per_node"], last.step_stats.median_s) == (8, 3.0)
    assert (first.run["gpus_per_node"], first.step_stats.median_s) == (4, 1.0)
    assert "holds 2 runs" in last.trace.warnings[0]


def test_without_a_dump_the_iteration_count_shows_a_restart(parse):
    lines = [(10, 1000), (20, 1000), (30, 1000), (10, 3000), (20, 3000)]
    assert parse("".join(iteration(*line) for line in lines)).step_stats.median_s == 3.0


def test_the_samples_are_what_their_script_writes(samples, tmp_path):
    runpy.run_path(str(samples / "megatron/write_samples.py"))["write"](tmp_path)
    written = {path.name: path.read_text() for path in tmp_path.iterdir()}
    assert written == {path.name: path.read_text() for path in (samples / "megatron").glob("synthetic_*")}


ODD_VALUES = st.sampled_from([0, 1, 3, -1, 2**24, 10**30, "nan", "1e400", "", None, True, "[1, 2]"])


@settings(max_examples=25)
@given(changes=st.dictionaries(st.sampled_from(sorted(CORE)), ODD_VALUES, max_size=4), cut=st.integers(0, 400))
def test_a_damaged_log_is_read_or_refused(tmp_path_factory, changes, cut):
    log = dump(CORE | changes) + iteration(1, 9000) + iteration(2, 2000) + "time (ms) | allreduce: 20.00\n"
    path = tmp_path_factory.mktemp("damaged") / "run.log"
    path.write_text(log[: len(log) - cut])
    with contextlib.suppress(CommtraceError):
        document = json.loads(json.dumps(api.parse(path).to_json(), allow_nan=False))
        assert document["steps"]["median_s"] in (None, 2.0, 9.0)
