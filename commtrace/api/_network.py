from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from commtrace.api._hardware import CatalogSource, Prices, hardware
from commtrace.api._job import replayer_for
from commtrace.api._load import Assume, Inputs, Patterns
from commtrace.api._sharing import Sharing
from commtrace.planning.networks import Equipment, Networks, networks_of
from commtrace.planning.space.candidate import SWEPT
from commtrace.planning.space.choices import key_name, values_of
from commtrace.runtime.errors import UsageError
from commtrace.runtime.values import parse_count, parse_duration_s, parse_number, parse_usd
from commtrace.trace.vocabulary import facts_from

_FEWEST_PORTS = 4


def network(
    inputs: Inputs = (),
    what_if: Mapping[str, object] | None = None,
    *,
    switch_ports: int | str | None = None,
    port_gbps: float | str | None = None,
    switch_usd: float | str | None = None,
    link_usd: float | str | None = None,
    life: float | str | None = None,
    assume: Assume = (),
    run: int | None = None,
    comm_kernels: Patterns = (),
    dask: str | None = None,
    cluster: str | Path | None = None,
    catalog: CatalogSource = None,
    prices: Prices = None,
    output: str | Path | None = None,
    anonymize: bool = False,
) -> Networks:
    """The least network that a job needs, and what a better one is worth. `output` is an HTML file.

    In `what_if`, `node_gbps`, `oversubscription`, `topology` and `gpus_per_node` may be lists.
    """
    known, given = hardware(catalog, prices=prices), {key_name(name): each for name, each in (what_if or {}).items()}
    lists = {name: values_of(name, each, known) for name in SWEPT if (each := given.pop(name, None)) is not None}
    kit = _equipment(switch_ports, port_gbps, switch_usd, link_usd, life)
    job = replayer_for(inputs, facts_from(given), assume, cluster, known, run=run, comm_kernels=comm_kernels, dask=dask)
    sharing = Sharing(anonymize, [job.replayer.trace], [cluster, catalog])
    page = sharing.output(output) if output else None
    networks = job.with_defaults(networks_of(job.replayer, job.what_if, lists, kit))
    if page:
        sharing.draw(networks, page)
    return sharing.result(networks)


def _equipment(*given: object) -> Equipment:
    readers: tuple[Callable[[object], Any], ...] = (parse_count, parse_number, parse_usd, parse_usd, parse_duration_s)
    values = zip(Equipment._fields, readers, given, strict=True)
    kit = Equipment(**{name: read(value) for name, read, value in values if value is not None})
    if (kit.switch_usd is None) != (kit.link_usd is None):
        raise UsageError("a network's price needs both --switch-usd and --link-usd; give 0 for a part that is free")
    if kit.switch_ports < _FEWEST_PORTS or not (kit.port_gbps and kit.life_s):
        raise UsageError(f"--switch-ports must be at least {_FEWEST_PORTS}, and --port-gbps and --life above 0")
    return kit
