"""What nccl-tests writes with -J. The file also holds the job's whole environment, which is never read."""

from collections.abc import Sequence
from pathlib import PurePath
from typing import Annotated

import msgspec

from commtrace.parsers.combine.merge import concatenate
from commtrace.parsers.contract import FileFormat, ReadOptions
from commtrace.parsers.formats.nccl_tests.benchmark import REDUCTIONS, TYPE_BYTES, Benchmark, Device, Row
from commtrace.parsers.formats.nccl_tests.build import benchmark_trace, named_by_nodes
from commtrace.parsers.io.sources import Source
from commtrace.parsers.jobs.clues import Clues, Standing
from commtrace.runtime.errors import InputError
from commtrace.runtime.files import decode_text
from commtrace.trace.facts import Origin
from commtrace.trace.model import Input, Trace
from commtrace.trace.operations import Op, op_from_name

NAME = "nccl-tests JSON"
_Few = Annotated[int, msgspec.Meta(ge=1, le=128)]
_Size = Annotated[int, msgspec.Meta(ge=0, le=2**60)]


class _Process(msgspec.Struct):
    group: int = 0
    hostname: str = ""
    device_info: str = ""


class _Config(msgspec.Struct):
    nthreads: _Few = 1
    ngpus: _Few = 1
    devices: list[_Process] = []  # One for each process, however many GPUs it drives.


class _Half(msgspec.Struct):
    time: Annotated[float, msgspec.Meta(ge=0, le=1e12)] = 0  # In us.
    alg_bw: float = 0
    bus_bw: float = 0
    nwrong: float | None = None


class _Result(msgspec.Struct):
    size: _Size
    count: _Size = 0
    type: str = ""
    redop: str = ""
    root: str = "-1"  # Padded with spaces.
    out_of_place: _Half | None = None
    in_place: _Half | None = None


class _Output(msgspec.Struct):
    """src/util.cu, as of 2.19.6."""

    args: list[str] = []
    config: _Config = msgspec.field(default_factory=_Config)
    results: list[_Result] = []


def _detect(source: Source) -> bool:
    """A long environment can push all other keys out of the head."""
    head = source.head_text.lstrip()
    return head.startswith("{") and (
        '"nccl_version"' in head or all(key in head for key in ('"args"', '_perf"', '"env"'))
    )


def _read(source: Source, options: ReadOptions) -> list[Trace]:
    try:
        output = msgspec.json.decode(decode_text(source.read()), type=_Output, strict=False)
    except (msgspec.MsgspecError, RecursionError) as error:
        raise InputError(f"{source.name}: not a whole output of nccl-tests ({error}); run the test again") from error
    if not (rows := [row for result in output.results if (row := _row(result))]):
        raise InputError(f"{source.name}: nccl-tests wrote no results; see what it printed, and run it again")
    program = PurePath(output.args[0]).name if output.args else ""
    gpus = [process for process in output.config.devices for _ in range(output.config.nthreads * output.config.ngpus)]
    devices = {rank: Device(rank, one.group, one.hostname, one.device_info) for rank, one in enumerate(gpus)}
    benchmark = Benchmark(
        source.name, None if op_from_name(program) == Op.OTHER else program, devices=devices, rows=rows
    )
    read = Input(source.name, (NAME,), len(rows), len(output.results) - len(rows))
    return [benchmark_trace([benchmark], options.assumed).replace(inputs=[read])]


def _row(result: _Result) -> Row | None:
    halves = [half for half in (result.out_of_place, result.in_place) if half and half.time]
    count_bytes = result.count * TYPE_BYTES.get(result.type, 0)
    if not halves:
        return None
    return Row(
        result.size,
        shards=result.size // count_bytes if count_bytes else None,
        reduces=result.redop in REDUCTIONS,
        rooted=result.root.strip().isdecimal(),
        time_us=halves[0].time,
        algbw=halves[0].alg_bw,
        busbw=halves[0].bus_bw,
        wrong=any((half.nwrong or 0) >= 1 for half in halves),
        checked_in_place=None,
    )


def _combine(traces: Sequence[Trace], options: ReadOptions) -> Trace:
    trace = concatenate(sorted(traces, key=lambda trace: trace.facts.gpus_per_node or 0, reverse=True))
    facts = trace.facts.learn(Origin.MEASURED, gpus=max(one.facts.gpus or 0 for one in traces) or None)
    return trace.replace(facts=facts, groups=named_by_nodes(trace.groups, facts.gpus_per_node))


def _clues(trace: Trace, source: Source) -> Clues:
    return Clues({"gpu": trace.facts.gpu} if trace.facts.gpu else {}, has_steps=True, standing=Standing.BENCHMARK)


FORMAT = FileFormat(NAME, _detect, _read, _combine, _clues)
