from collections.abc import Iterable, Mapping
from pathlib import Path

from commtrace.api._hardware import CatalogSource, hardware
from commtrace.parsers.assume import assumed_facts
from commtrace.parsers.complete import complete
from commtrace.parsers.contract import ReadOptions
from commtrace.parsers.load import load_trace
from commtrace.trace.facts import Facts
from commtrace.trace.model import Trace
from commtrace.trace.vocabulary import facts_from

Inputs = Trace | str | Path | Iterable[str | Path]
Assume = Mapping[str, object] | str | Path | Iterable[str | Path]


def load(
    inputs: Inputs,
    *,
    assume: Assume = (),
    run: int | None = None,
    comm_kernels: Iterable[str] = (),
    catalog: CatalogSource = None,
    dask: str | None = None,
) -> Trace:
    """Reads any mix of logs, traces, folders, saved traces and run descriptions into one Trace.

    `assume` describes the run as it was recorded: a mapping of facts, or items as `--assume` takes them.
    `run` picks one of several runs in a file, from 1. `comm_kernels` are regular expressions for further kernels
    that are communication. `dask` is the address of a Dask scheduler whose workers read the files.
    """
    assumed = _facts(assume)
    if isinstance(inputs, Trace):
        return complete(inputs, assumed, hardware(catalog)) if assumed.known() else inputs
    paths = [Path(inputs)] if isinstance(inputs, str | Path) else [Path(path) for path in inputs]
    return load_trace(paths, ReadOptions(assumed, run, tuple(comm_kernels)), hardware(catalog), dask)


def _facts(assume: Assume) -> Facts:
    if isinstance(assume, Mapping):
        return facts_from(assume)
    return assumed_facts([assume] if isinstance(assume, str | Path) else assume)
