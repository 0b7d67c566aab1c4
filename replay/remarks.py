"""What a reader must know beside a prediction's figures, whichever builder made it."""

from collections.abc import Collection, Iterable

from commtrace.hardware.catalog import Catalog
from commtrace.replay.builders.contract import Setup
from commtrace.replay.collectives.caveats import link_caveats, pcie_limit
from commtrace.replay.compute.rates import is_measured, relative_of
from commtrace.replay.memory_fit import MemoryFit
from commtrace.runtime.units import format_bytes, format_seconds, format_usd
from commtrace.trace.facts import HARDWARE_FACTS, Facts, Origin, describe
from commtrace.training.defaults import shape_known
from commtrace.training.frameworks import PLAIN, framework_of
from commtrace.training.launch import settings_of, texts_of
from commtrace.training.precision import precisions

_NODE = ("gpus_per_node", "scale_up")
_NETWORK = ("fabric", "node_gbps")


def _usual_hardware(setup: Setup) -> str:
    """The hardware facts that matter to this setup but come from the catalog."""
    one_node = setup.facts.gpus is not None and setup.facts.gpus <= setup.cluster.domain_gpus
    names = setup.facts.lacks(*_NODE, *(() if one_node else _NETWORK))
    names += setup.facts.lacks("nodes_per_rack") if setup.cluster.oversubscription > 1 and not one_node else []
    return describe({name: getattr(setup.cluster, name) for name in names})


def assumptions_of(recorded: Setup, target: Setup, stall_s: float, catalog: Catalog) -> list[str]:
    lines = []
    then, now = _usual_hardware(recorded), _usual_hardware(target)
    if then:
        lines.append(f"The recorded cluster is taken to be a usual one: {then}.")
    if recorded.facts.origins.get("node_gbps") == Origin.DERIVED:
        lines.append(
            f"The recorded network is taken to be {recorded.facts.node_gbps:g} Gb/s per node, as its own times "
            "show. If those hide waiting for other ranks, it is faster; state it with --assume node_gbps=N."
        )
    if now and (now != then or not target.same_gpu(recorded)):
        lines.append(f"The target cluster is taken to be a usual one: {now}.")
    for gpu in dict.fromkeys(setup.cluster.gpu for setup in (recorded, target) if not target.same_gpu(recorded)):
        if gpu and gpu.calibrated:
            lines.append(f"Kernels on {gpu.name} run at the rates of the calibrated cluster file.")
        elif gpu and not is_measured(gpu):
            lines.append(
                f"No kernel was measured on {gpu.name}; it borrows from {relative_of(gpu).name}, with a wider range."
            )
    lines += pcie_limit(target.cluster, target.world) + _of_sites(target)
    if target.cluster.calibration:
        lines.append("Transfers on the target follow the calibrated cluster file.")
    if recorded.facts.step_s is None:
        lines.append("The input has no step time, so the prediction is unanchored; add --assume step_s=SECONDS.")
    if stall_s:
        lines.append(f"Costs include {format_seconds(stall_s)} per step of stalls, which lift the recorded mean step.")
    if name := target.facts.gpu:
        price = catalog.prices.get(name)
        if price and price.on_demand:
            lines.append(
                f"{name} costs {format_usd(price.on_demand)} per GPU hour ({price.credit}); whole nodes of "
                f"{target.cluster.gpus_per_node} are billed."
            )
        else:
            lines.append(f"No price is known for {name}; add --price {name}=USD.")
    return lines


def without_prices(assumptions: Iterable[str]) -> list[str]:
    """For an answer that states its own, or has no cost."""
    return [line for line in assumptions if "per GPU hour" not in line and "--price" not in line]


def _of_sites(target: Setup) -> list[str]:
    if not (sites := target.cluster.sites):
        return []
    how = {
        True: "Gradients are reduced inside each site first, so only shards cross.",
        False: "This framework's rings pass whole buffers between sites; hpz or shard_size keeps gathers inside one.",
    }
    return [
        "No measurement backs several sites. Their link is taken to deliver its whole rate, with no losses.",
        *([how[sites.reduces_within]] if target.facts.across != "pp" and target.facts.zero else []),
        *(["The sites are taken to be next to each other; add --site-km."] if target.facts.site_km is None else []),
    ]


def warnings_of(recorded: Setup, target: Setup, memory: MemoryFit | None, changed: Collection[str]) -> list[str]:
    lines, gpu, has_run = _memory_warnings(memory, changed), target.cluster.gpu, recorded.facts.step_s is not None
    if not (has_run and set(changed) <= set(HARDWARE_FACTS)):
        excused = _broken_limits(recorded.facts) if has_run else []
        broken = (limit for limit in _broken_limits(target.facts) if limit not in excused)
        lines += [
            f"This layout would not start: {limit}. The time is what it would take if it did." for limit in broken
        ]
    if not has_run or not set(changed).isdisjoint(HARDWARE_FACTS):
        lines += link_caveats(target.cluster, target.world)
    precision = precisions()[target.facts.precision or "bf16"]
    if gpu and (units := gpu.best_of(precision.units)) != precision.units[0]:
        instead = "16 bits" if units == "bf16" else units
        lines.append(f"{gpu.name} has no {precision.units[0]}, so this is the time in {instead}.")
    if gpu and target.cluster.gpus_per_node > max(2 * gpu.gpus_per_node, gpu.scale_up_domain or 0):
        lines.append(
            f"No {gpu.name} node joins {target.cluster.gpus_per_node} GPUs; the figures take it that one does."
        )
    return lines


def _broken_limits(facts: Facts) -> list[str]:
    """Those of the model's shape, and of the framework where the run names one."""
    if not shape_known(facts):
        return []
    framework, limits = framework_of(facts), list[str]()
    parts = (facts.tp or 1) * (facts.cp or 1 if facts.cp_comm == "a2a" else 1)
    if facts.heads and facts.heads % parts:
        limits.append(f"{facts.heads} heads cannot be split {parts} ways")
    if facts.framework not in (None, PLAIN):
        limits += [f"in {framework.title}, {text}" for text in texts_of(framework.limits, settings_of(facts))]
    return limits


def _memory_warnings(memory: MemoryFit | None, changed: Collection[str]) -> list[str]:
    if memory and memory.verdict in ("may not fit", "does not fit"):
        need = f"about {format_bytes(memory.needed_bytes)} per GPU, and {format_bytes(memory.usable_bytes)} is usable"
        if memory.verdict == "may not fit":
            return [f"The target may not fit: it needs {need}."] if changed else []
        if changed:
            return [f"The target does not fit: it needs {need}. The time is what it would take if it did."]
        return [f"By these facts the recorded run needs {need}; check the GPU, zero and recompute."]
    if memory is None and {"gpu", "gpus", "zero", "micro_batch", "recompute"} & set(changed):
        return ["Whether the target fits in GPU memory is unchecked; that needs the model's shape, seq and batch."]
    return []
