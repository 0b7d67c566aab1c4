"""Fits each GPU's kernel rates, and how shapes hold them back, to measurements/kernels.csv.

The benchmarks time more than the kernel: TensorRT-LLM's low-precision matmuls cast their input, its attention also
rotates and stores keys, and its MoE sorts the tokens. Those parts are fitted beside the rest, and dropped.
"""

from collections import defaultdict
from typing import NamedTuple

import msgspec
import numpy as np
import polars as pl
from measured_runs import MEASUREMENTS
from scipy.optimize import least_squares

from commtrace.hardware.catalog import KernelRates, load_catalog
from commtrace.replay.compute.shapes import Shapes

UNITS = {"bf16": "bf16", "fp16": "bf16", "fp8": "fp8", "nvfp4": "fp4"}
VALUE_BYTES = {"bf16": 2.0, "fp8": 1.0, "fp4": 0.5625}
START = Shapes(4e-6, 0.2, 500, 0.3, 1.1)
# What a benchmark adds, in passes over its input or as a factor on the rate.
BESIDE = {"cast_fp8": 4, "cast_fp4": 4, "rotary": 3, "sorting": 3, "floor": 3, "best_shape": 1.1, "under_load": 0.9}
BESIDE["flash2"] = 0.55


class KernelFit(NamedTuple):
    shapes: Shapes
    rates: dict[str, KernelRates]
    errors: pl.DataFrame  # The median and p90 of each kind of `kernel`.


def fit_kernels() -> KernelFit:
    gpus, rows = load_catalog().gpus, pl.read_csv(MEASUREMENTS / "kernels.csv", infer_schema_length=None)
    adds = rows.filter(kernel="add").group_by("gpu").agg((pl.col("bytes") / pl.col("time_s")).max())
    streamed = dict(adds.iter_rows())
    share = np.mean([rate / gpus[name].memory_tb_per_s for name, rate in streamed.items()])
    rows = rows.filter(pl.col("kernel") != "add").with_columns(units=pl.col("dtype").replace_strict(UNITS))
    rows = rows.with_columns(
        rate=pl.when(pl.col("kernel").str.starts_with("attention")).then(pl.lit("attention")).otherwise("units"),
        bandwidth=pl.Series([streamed.get(name, share * gpus[name].memory_tb_per_s) for name in rows["gpu"]]),
    )
    keys = sorted(set(rows["gpu", "rate"].rows()))
    index = np.array([keys.index(key) for key in rows["gpu", "rate"].rows()])
    peaks = [gpus[gpu].peak_flops_per_s("bf16" if rate == "attention" else rate) for gpu, rate in keys]
    start = np.log([*msgspec.structs.astuple(START), *BESIDE.values(), *(0.7 * peak for peak in peaks)])
    first_rate = len(start) - len(keys)

    def errors(logs: np.ndarray) -> np.ndarray:
        values, count = np.exp(logs), len(Shapes.__struct_fields__)
        beside = dict(zip(BESIDE, values[count:], strict=False))
        return np.log(_times_s(rows, Shapes(*values[:count]), beside, values[first_rate:][index]) / rows["time_s"])

    # Training runs large kernels, so those count more.
    weight = np.clip(rows["time_s"].to_numpy() / 2e-4, 0.05, 1) ** 0.5
    logs = least_squares(lambda logs: weight * errors(logs), start, loss="soft_l1", f_scale=0.05).x
    rates = defaultdict(dict, {name: {"memory_tb_per_s": rate / 1e12} for name, rate in streamed.items()})
    for (gpu, rate), value, peak in zip(keys, np.exp(logs[first_rate:]), peaks, strict=True):
        rates[gpu][f"{rate}_tflops"] = float(min(value, peak)) / 1e12
    error = pl.Series(np.abs(np.expm1(errors(logs))))
    table = rows.select(pl.col("kernel").str.extract("^[a-z]+", 0), error=error).group_by("kernel")
    return KernelFit(
        Shapes(*np.exp(logs[: len(Shapes.__struct_fields__)]).tolist()),
        {gpu: KernelRates(**own) for gpu, own in rates.items()},
        table.agg(pl.len(), median=pl.col("error").median(), p90=pl.col("error").quantile(0.9)).sort("kernel"),
    )


def _times_s(rows: pl.DataFrame, shapes: Shapes, beside: dict[str, float], rate: np.ndarray) -> np.ndarray:
    names = "m n k batch heads kv_heads seq head_dim experts top_k ep bandwidth"
    m, n, k, batch, heads, kv_heads, seq, head_dim, experts, top_k, ep, bandwidth = (
        rows[name].cast(pl.Float64).fill_null(1).to_numpy() for name in names.split()
    )
    value_bytes = rows["units"].replace_strict(VALUE_BYTES, return_dtype=pl.Float64).to_numpy()

    def has(word: str) -> np.ndarray:
        return rows["kernel"].str.contains(word).to_numpy()

    def matmul_s(groups, m, k, n, rate):
        memory_s = groups * ((m * k + k * n) * value_bytes + 2 * m * n) / bandwidth
        return shapes.matmul_s(2 * groups * m * k * n / rate, memory_s) + shapes.floor_s

    by_tensorrt = (rows["source_repo"] == "ai-dynamo/aiconfigurator").to_numpy()
    casts = np.select([value_bytes == 1, value_bytes < 1], [beside["cast_fp8"], beside["cast_fp4"]]) * by_tensorrt
    rate = rate * np.select([has("best_shape"), has("^matmul")], [beside["best_shape"], beside["under_load"]], 1)
    plain_s = (
        matmul_s(1, m, k, n, rate) + casts * 2 * m * k / bandwidth + (casts > 0) * beside["floor"] * shapes.floor_s
    )

    groups, each = experts / ep, m * top_k / experts
    moe_s = sum(matmul_s(groups, each, *sides, rate) for sides in ((k, 2 * n), (n, k)))
    moe_s += (
        beside["sorting"] * 2 * (groups * each * (k + n) + m * k) / bandwidth + 3 * beside["floor"] * shapes.floor_s
    )

    flops = 2 * batch * heads * seq**2 * head_dim * np.where(has("backward"), 2.5 * shapes.attention_backward, 1)
    attention_s = shapes.attention_s(flops, seq, head_dim, rate * np.where(has("flash2"), beside["flash2"], 1))
    rotary_s = beside["rotary"] * 2 * batch * seq * (heads + 2 * kv_heads) * head_dim / bandwidth
    attention_s += shapes.floor_s + by_tensorrt * (rotary_s + beside["floor"] * shapes.floor_s)
    return np.select([has("moe"), has("attention")], [moe_s, attention_s], plain_s)
