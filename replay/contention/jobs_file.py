"""Jobs files: a `[cluster]` table, and a `[[job]]` table for each job."""

import contextlib
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import Meta

from commtrace.hardware.cluster_file import ClusterFile, read_cluster_file
from commtrace.replay.contention.placement import PLACEMENTS
from commtrace.runtime.errors import CommtraceError, InputError, blaming, check_version, unknown_name
from commtrace.runtime.files import read_toml
from commtrace.runtime.values import one_or_many, parse_duration_s, parse_path
from commtrace.trace.facts import HARDWARE_FACTS, Facts
from commtrace.trace.vocabulary import facts_from

FORMAT_VERSION = 1
EXPLICIT = "explicit"

_LATEST_S = 1e7
# --assume params=... --assume seq=N
_ASSUME_FLAGS = re.compile(r"--assume \w+=(?:\.\.\.|\w+)(?: --assume \w+=(?:\.\.\.|\w+))*")

_Count = Annotated[int, Meta(ge=1, le=2**20)]
_Index = Annotated[int, Meta(ge=0, le=2**63 - 1)]
_Seconds = Annotated[float, Meta(ge=0)]

# Each key's type, and how to say it.
_TOP = {
    "version": (int, "a whole number"),
    "seed": (_Index, "a whole number from 0"),
    "cluster": (dict[str, Any], "a table, [cluster]"),
    "job": (Annotated[list[dict[str, Any]], Meta(min_length=1)], "one [[job]] table for each job"),
}
_CLUSTER = {
    "nodes": (_Count, "a whole number from 1 to 1,048,576"),
    "file": (str, "the path of a cluster file"),
    **dict.fromkeys((name for name in HARDWARE_FACTS if name != "gpus"), (Any, "")),
}
_JOB = {
    "name": (Annotated[str, Meta(min_length=1)], "text"),
    "input": (str | Annotated[list[str], Meta(min_length=1)], "a path or a list of paths"),
    "run": (_Count, "a whole number from 1"),
    "steps": (Annotated[int, Meta(ge=1)], "a whole number from 1"),
    "arrival_s": (_Seconds | str, 'seconds from 0, or a duration such as "5min"'),
    "placement": (str, "one of " + ", ".join(PLACEMENTS)),
    "nodes": (Annotated[list[_Index], Meta(min_length=1)], "a list of node numbers from 0"),
    "gpus_per_node": (_Count, "a whole number from 1"),
    "assume": (dict[str, Any] | str | list[str], "a table of facts, or paths of run descriptions and configs"),
    "what_if": (dict[str, Any], "a table of facts"),
}


class JobEntry(msgspec.Struct, frozen=True, kw_only=True):
    name: str
    inputs: tuple[Path, ...]
    steps: int
    run: int | None = None
    arrival_s: float = 0.0
    placement: str = PLACEMENTS[0]
    nodes: tuple[int, ...] = ()  # For an explicit placement, in the order of the job's ranks.
    gpus_per_node: int | None = None
    assume: Facts | tuple[Path, ...] = ()
    what_if: Facts = Facts()


class JobsFile(msgspec.Struct, frozen=True, kw_only=True):
    nodes: int
    cluster: ClusterFile
    jobs: list[JobEntry]
    seed: int = 0


def read_jobs_file(path: Path) -> JobsFile:
    document = read_toml(path)
    check_version(document.get("version", FORMAT_VERSION), FORMAT_VERSION, "jobs files", path)
    with blaming(path):
        top = _checked(document, _TOP, required=("cluster", "job"))
        with blaming("[cluster]"):
            nodes, cluster = _cluster(top["cluster"], path.parent)
        jobs: dict[str, JobEntry] = {}
        for number, table in enumerate(top["job"], start=1):
            name = str(table.get("name") or f"#{number}")
            with blaming(f"job {name}"):
                if name in jobs:
                    raise InputError("another job has this name; give each its own")
                jobs[name] = _job(name, table, path.parent)
    return JobsFile(nodes=nodes, cluster=cluster, jobs=list(jobs.values()), seed=top.get("seed", 0))


def _checked(
    table: Mapping[str, Any], keys: Mapping[str, tuple[Any, str]], required: tuple[str, ...]
) -> dict[str, Any]:
    values = {}
    for key, value in table.items():
        if key not in keys:
            raise InputError(unknown_name("key", key, keys))
        try:
            values[key] = msgspec.convert(value, keys[key][0])
        except msgspec.ValidationError:
            raise InputError(f"{key} must be {keys[key][1]}, not {value!r}") from None
    if missing := [key for key in required if key not in values]:
        raise InputError(f"the key {missing[0]} is missing; give {keys[missing[0]][1]}")
    return values


def _cluster(table: Mapping[str, Any], folder: Path) -> tuple[int, ClusterFile]:
    values = _checked(table, _CLUSTER, required=("nodes",))
    nodes, file = values.pop("nodes"), values.pop("file", None)
    base = read_cluster_file(folder / parse_path(file)) if file else ClusterFile()
    return nodes, msgspec.structs.replace(base, facts=base.facts.forget("gpus").overlay(facts_from(values)))


def _job(name: str, table: Mapping[str, Any], folder: Path) -> JobEntry:
    values = _checked(table, _JOB, required=("input", "steps"))
    if "nodes" in values and "placement" in values:
        raise InputError("nodes and placement both say where it runs; keep one")
    if (placement := values.get("placement", PLACEMENTS[0])) not in PLACEMENTS:
        raise InputError(unknown_name("placement", placement, PLACEMENTS) + "; or list the nodes, as nodes = [0, 1]")
    with blaming("arrival_s"):
        arrival = values.get("arrival_s", 0.0)
        arrival_s = parse_duration_s(arrival)
        if arrival_s > _LATEST_S:
            raise InputError(f"{arrival} is too late for the clock to keep its microseconds; count from the first job")
    with blaming("assume"):
        given = values.get("assume", [])
        assume = facts_from(given) if isinstance(given, dict) else _paths(given, folder)
    with blaming("what_if"):
        what_if = facts_from(values.get("what_if", {}))
        if shared := [fact for fact in what_if.known() if fact in _CLUSTER and fact != "backend"]:
            raise InputError(f"{shared[0]} is the same for all jobs; set it in [cluster]")
    return JobEntry(
        name=name,
        inputs=_paths(values["input"], folder),
        steps=values["steps"],
        run=values.get("run"),
        arrival_s=arrival_s,
        placement=EXPLICIT if "nodes" in values else placement,
        nodes=tuple(values.get("nodes", ())),
        gpus_per_node=values.get("gpus_per_node"),
        assume=assume,
        what_if=what_if,
    )


def _paths(given: str | list[str], folder: Path) -> tuple[Path, ...]:
    return tuple(folder / parse_path(each) for each in one_or_many(given))


@contextlib.contextmanager
def blaming_job(path: object, entry: JobEntry) -> Iterator[None]:
    try:
        yield
    except CommtraceError as error:
        raise InputError(f"{path}: job {entry.name}: {in_file_terms(str(error))}") from error


def in_file_terms(text: str) -> str:
    """A replay's remark or error names flags, which `contend` does not have."""
    text = _ASSUME_FLAGS.sub(lambda flags: f"assume = {{ {_assignments(flags[0])} }}", text)
    return text.replace("--assume", "the job's assume").replace("--run", "the job's run")


def _assignments(flags: str) -> str:
    return ", ".join(pair.replace("=", " = ") for pair in flags.split()[1::2])
