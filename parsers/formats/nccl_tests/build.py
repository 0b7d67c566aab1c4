"""Benchmarks to a Trace, in which each test keeps its own number of ranks and nodes."""

from collections import Counter
from collections.abc import Iterator, Sequence

import polars as pl

from commtrace.parsers.formats.nccl_tests.benchmark import Benchmark
from commtrace.parsers.formats.nccl_tests.identify import Identity, identify
from commtrace.trace.facts import Facts, Origin
from commtrace.trace.model import Trace
from commtrace.trace.notes import Code, Note
from commtrace.trace.operations import Role
from commtrace.trace.schema import GROUPS, Timing
from commtrace.trace.vocabulary import facts_from_log


def benchmark_trace(benchmarks: Sequence[Benchmark], assumed: Facts) -> Trace:
    identities = [identify(benchmark, assumed.gpus) for benchmark in benchmarks]
    facts = _facts(benchmarks, identities)
    events = [
        {
            "rank": 0,
            "op": identity.op,
            "name": benchmark.program,
            "group": group,
            "size_bytes": row.size_bytes,
            "duration_ns": round(row.time_us * 1e3),
            "timing": Timing.ENQUEUE if "cputime" in benchmark.columns else Timing.BENCHMARK,
        }
        for group, (benchmark, identity) in enumerate(zip(benchmarks, identities, strict=True))
        for row in benchmark.rows
    ]
    return Trace.of(
        facts,
        events=pl.DataFrame(events, infer_schema_length=None),
        groups=_groups(benchmarks, identities, facts.gpus_per_node),
        warnings=_warnings(benchmarks, identities),
    )


def _lists_all(benchmark: Benchmark, identity: Identity) -> bool:
    return len(benchmark.members()) == identity.ranks


def _facts(benchmarks: Sequence[Benchmark], identities: Sequence[Identity]) -> Facts:
    listed = [one for one, identity in zip(benchmarks, identities, strict=True) if _lists_all(one, identity)]
    per_host = [n for one in listed for n in Counter(device.host for device in one.devices.values()).values()]
    gpu = next(iter(gpu_names(benchmarks)), None)
    amd = any(one.rccl for one in benchmarks) or (gpu or "").startswith(("AMD", "Radeon", "Instinct"))
    facts = facts_from_log(
        Origin.MEASURED,
        gpu=gpu,
        gpus=max((len(one.devices) for one in listed), default=None),
        gpus_per_node=max(per_host, default=None),
        backend="rccl" if amd else "nccl",
    )
    most = max(identity.ranks or 0 for identity in identities)
    return facts.learn(Origin.DERIVED, gpus=most) if most > (facts.gpus or 0) else facts


def gpu_names(benchmarks: Sequence[Benchmark]) -> list[str]:
    names = Counter(device.gpu for one in benchmarks for device in one.devices.values() if device.gpu)
    return [name for name, _ in names.most_common()]


def _groups(benchmarks: Sequence[Benchmark], identities: Sequence[Identity], per_node: int | None) -> pl.DataFrame:
    rows = []
    for group, (benchmark, identity) in enumerate(zip(benchmarks, identities, strict=True)):
        listed = _lists_all(benchmark, identity)
        name = "split" if listed and identity.ranks != len(benchmark.devices) else Role.WORLD.value
        ranks = _placed(benchmark, per_node) if listed and per_node else None
        rows.append((group, name, identity.ranks, ranks, (Origin.MEASURED if listed else Origin.DERIVED).value))
    return named_by_nodes(pl.DataFrame(rows, schema=dict(GROUPS), orient="row"), per_node)


def named_by_nodes(groups: pl.DataFrame, per_node: int | None) -> pl.DataFrame:
    """Eight ranks on one node and eight on eight nodes must not be averaged into one row."""
    nodes = pl.col("ranks").list.max() // (per_node or 1) + 1
    apart = (nodes.drop_nulls().n_unique().over("name", "size") > 1) & (nodes > 1)
    return groups.with_columns(name=pl.when(apart).then(pl.format("{} on {} nodes", "name", nodes)).otherwise("name"))


def _placed(benchmark: Benchmark, per_node: int) -> list[int]:
    """The members' global ranks in a job that fills its nodes in order, with `per_node` ranks on each."""
    hosts = Counter(device.host for device in benchmark.members())
    return [node * per_node + local for node, count in enumerate(hosts.values()) for local in range(count)]


def _warnings(benchmarks: Sequence[Benchmark], identities: Sequence[Identity]) -> Iterator[str | Note]:
    if len(gpus := gpu_names(benchmarks)) > 1:
        text = f"The tests ran on different GPUs ({', '.join(gpus)}); read each kind on its own."
        yield Note(text, code=Code.MIXED_GPUS)
    for benchmark, identity in zip(benchmarks, identities, strict=True):
        if identity.warning:
            yield identity.warning
        if identity.ranks is None:
            yield f"{benchmark.file} does not show how many ranks ran the test; give --assume gpus=N."
        if benchmark.broken_rows:
            yield f"{benchmark.file}: left out {benchmark.broken_rows} row(s) of {identity.op}, cut short or garbled."
        if any(row.wrong for row in benchmark.rows):
            text = f"{benchmark.file}: {identity.op} gave wrong results (#wrong is not 0), so distrust its times too."
            yield Note(text, code=Code.WRONG_RESULTS)
        if _ran_alone(benchmark, benchmarks):
            yield Note(f"{benchmark.file}: several processes each ran the test as its rank 0.", code=Code.SEPARATE_JOBS)
        if "cputime" in benchmark.columns:
            yield f"{benchmark.file} holds the host's time to start each call; run the test without -C for bandwidth."


def _ran_alone(benchmark: Benchmark, benchmarks: Sequence[Benchmark]) -> bool:
    """Built without MPI, each process prints its own table: mixed with the others', or of its one GPU."""
    sizes = [row.size_bytes for row in benchmark.rows]
    alone = [
        one
        for one in benchmarks
        if len(one.devices) == 1 and (one.file, one.program) == (benchmark.file, benchmark.program)
    ]
    return (benchmark.interleaved and 2 * len(set(sizes)) <= len(sizes)) or len(alone) > 1
