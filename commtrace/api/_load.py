import os
from collections.abc import Iterable, Mapping
from functools import cache
from pathlib import Path

from commtrace.api._hardware import CatalogSource, hardware
from commtrace.parsers.assume.items import assumed_facts, file_of
from commtrace.parsers.combine.complete import complete
from commtrace.parsers.contract import ReadOptions
from commtrace.parsers.load import load_trace
from commtrace.runtime.errors import UsageError
from commtrace.runtime.values import one_or_many, parse_path, parse_whole
from commtrace.trace.facts import Facts
from commtrace.trace.model import Trace
from commtrace.trace.vocabulary import facts_from

Inputs = Trace | str | Path | Iterable[str | Path]
Assume = Facts | Mapping[str, object] | str | Path | Iterable[str | Path]
Patterns = str | Iterable[str]


def load(
    inputs: Inputs,
    *,
    assume: Assume = (),
    run: int | None = None,
    comm_kernels: Patterns = (),
    catalog: CatalogSource = None,
    dask: str | None = None,
) -> Trace:
    """Reads one job from any mix of logs, traces, folders, saved traces and run descriptions.

    `assume` describes the run as it was recorded: a mapping of facts, or items as `--assume` takes them.
    `run` picks one of several runs, from 1. `comm_kernels` are regular expressions for further kernels that are
    communication. `dask` is the address of a Dask scheduler whose workers read the files.
    """
    items = items_in(assume)
    options = read_options(items or assume, comm_kernels)
    number = None if run is None else parse_whole(run)
    if isinstance(inputs, Trace):
        if options.comm_kernels or number not in (None, 1):
            raise UsageError("a Trace is one run that has been read; give run and comm_kernels to `load`")
        trace = complete(inputs, options.assumed, hardware(catalog)) if options.assumed.known() else inputs
    else:
        paths = list(map(parse_path, one_or_many(inputs)))
        trace = load_trace(paths, options, hardware(catalog), number, dask)
    files = [str(path.absolute()) for path in map(file_of, items) if path]
    return trace.replace(sources=(*trace.sources, *files)) if files else trace


def items_in(assume: Assume) -> list[str | Path]:
    """Its KEY=VALUE texts and files, as a list that can be read again. Facts and mappings have none."""
    return [] if isinstance(assume, Facts | Mapping) else one_or_many(assume)


def read_options(assume: Assume, comm_kernels: Patterns = ()) -> ReadOptions:
    if _first_caller() != os.getpid():
        raise UsageError(
            "this process was forked from one that had used commtrace, and polars would hang in it; "
            'start workers with multiprocessing.get_context("spawn")'
        )
    return ReadOptions(assumed_in(assume), comm_kernels=_patterns(comm_kernels))


def assumed_in(assume: Assume) -> Facts:
    if isinstance(assume, Facts):
        return assume
    return facts_from(assume) if isinstance(assume, Mapping) else assumed_facts(one_or_many(assume))


@cache
def _first_caller() -> int:
    return os.getpid()


def _patterns(comm_kernels: Patterns) -> tuple[str, ...]:
    patterns = tuple(one_or_many(comm_kernels))
    if wrong := [pattern for pattern in patterns if not isinstance(pattern, str) or not pattern.strip()]:
        raise UsageError(f"--comm-kernel {wrong[0]!r} names no kernel; give a part of a name, as in my_allreduce")
    return patterns
