"""How many ranks the job had, and how they were divided."""

import math
import re

import polars as pl

from commtrace.parsers.formats.deepspeed.settings import Settings, count
from commtrace.parsers.formats.deepspeed.times import SCALED_BY_WORLD
from commtrace.parsers.io.limits import MAX_RANKS
from commtrace.trace.facts import USUAL_NODE_GPUS, Facts, Origin
from commtrace.trace.operations import Op
from commtrace.trace.vocabulary import facts_from_log

_ROUNDING = 0.00501
# The share of lines that may disagree, as a torn one can.
_STRAY_SHARE = 0.01


def world_sizes_from_bandwidths(rows: pl.DataFrame) -> range:
    """The world sizes W that fit. DeepSpeed's busbw is its algbw times (W-1)/W, whatever the call's group.

    Each row bounds W within its rounding. The algbw of a gather, which is size x W / time, bounds it again.
    """
    algbw, op = pl.col("algbw_gbps"), pl.col("op")
    gap = algbw - pl.col("busbw_gbps")
    low, high = (algbw - _ROUNDING) / (gap + 2 * _ROUNDING), (algbw + _ROUNDING) / (gap - 2 * _ROUNDING).clip(1e-9)
    if "printed_ms" in rows.columns:
        bits = pl.when(op.is_in(SCALED_BY_WORLD), pl.col("rolled_ms").is_null()).then(pl.col("printed_bytes") * 8e-6)
        time = pl.col("printed_ms")
        low = pl.max_horizontal(low, (algbw - _ROUNDING) * (time - _ROUNDING) / (bits * (1 + _ROUNDING)))
        high = pl.min_horizontal(high, (algbw + _ROUNDING) * (time + _ROUNDING) / (bits * (1 - _ROUNDING)))
    factored = op.is_in([Op.ALL_REDUCE, Op.ALL_TO_ALL, *SCALED_BY_WORLD])
    bounds = rows.filter(factored, algbw > 0, gap >= 0, pl.col("printed_bytes") > 0).select(low=low, high=high)
    if bounds.is_empty():
        return range(0)
    for stray in (0, _STRAY_SHARE):
        least, most = bounds.select(pl.col("low").quantile(1 - stray), pl.col("high").quantile(stray)).row(0)
        if sizes := range(max(1, math.ceil(least)), math.floor(min(most, MAX_RANKS)) + 1):
            return sizes
    return range(0)


def layout_facts(settings: Settings, fitting: range, assumed: Facts, pipelined: bool) -> Facts:
    """The GPU count and parallel sizes. The dump's `world_size` is the data-parallel size, except with AutoTP."""
    facts = _stated(settings).fill(Origin.DERIVED, gpus=fitting[0] if len(fitting) == 1 else None)
    if dp := count(settings, "dp"):
        ranks = dp * (count(settings, "mp") or 1) * (facts.cp or 1)
        facts = facts.fill(Origin.DERIVED, gpus=ranks if ranks <= MAX_RANKS else None)
    elif "last_replica" in settings:
        dp = int(settings["last_replica"]) + 1
    elif dumped := count(settings, "world_size"):
        dp = dumped // (count(settings, "autotp_size") or 1)
    whole_nodes = fitting[-fitting.start % USUAL_NODE_GPUS :: USUAL_NODE_GPUS]
    facts = facts.fill(Origin.ASSUMED, gpus=whole_nodes[0] if len(whole_nodes) == 1 and dp not in fitting else None)
    if not dp:
        return facts
    known = facts.overlay(assumed)
    if known.gpus is None:
        ranks = dp * (known.tp or 1) * (known.pp or 1) * (known.cp or 1)
        return facts.overlay(facts_from_log(Origin.ASSUMED, gpus=ranks if ranks <= MAX_RANKS else None))
    rest, remainder = divmod(known.gpus, dp * (known.tp or 1) * (known.pp or 1) * (known.cp or 1))
    if remainder or not rest:
        return facts
    if pipelined and known.lacks("pp"):  # The line with its topology was cut off.
        return facts.fill(Origin.ASSUMED, pp=rest)
    # A pipeline prints its topology, so what is left over is tensor parallelism.
    return facts.fill(Origin.DERIVED, **{name: size for name, size in (("tp", rest), ("pp", 1)) if known.lacks(name)})


def _stated(settings: Settings) -> Facts:
    def size(last: str) -> int | None:
        return int(settings.get(last, 0)) + 1 if "last_rank" in settings else None

    hosts = [len(re.findall(r"\d+", ranks)) for ranks in re.findall(r": \[([\d, ]+)\]", settings.get("hosts", ""))]
    ranks = count(settings, "ranks") or size("last_rank")
    sequence = count(settings, "sp")
    facts = facts_from_log(
        Origin.MEASURED,
        gpus=ranks if ranks and ranks <= MAX_RANKS else None,
        gpus_per_node=count(settings, "local_ranks") or max(hosts, default=None),
        tp=count(settings, "autotp_size") or count(settings, "tp"),
        pp=size("last_stage"),
        ep=count(settings, "ep"),
    )
    # Ulysses splits the sequence as context parallelism does, and takes the topology's `model` axis for it.
    derived = facts_from_log(
        Origin.DERIVED,
        gpus=sum(hosts) or None,
        tp=size("last_slice") if (sequence or 1) == 1 else None,
        cp=sequence if sequence != 1 else None,
    )
    return derived.overlay(facts)
