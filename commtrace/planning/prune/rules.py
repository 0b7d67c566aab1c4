"""The rules that turn a candidate down without a replay. Each gives its reason, or nothing if it has no objection."""

from collections.abc import Callable, Collection, Iterable
from typing import NamedTuple

from commtrace.planning.prune.patterns import Pattern
from commtrace.planning.recorded import Recorded
from commtrace.planning.space.automatic import APPLIES
from commtrace.planning.space.candidate import Candidate, dp_of, fleet_of
from commtrace.planning.space.dimensions import Space
from commtrace.training.conditions import Settings, facts_named, filled, holds
from commtrace.training.precision import precisions
from commtrace.training.schedules import schedules

DIVISIBILITY, FRAMEWORK, HARDWARE = "divisibility", "framework limit", "hardware"
DUPLICATE, PATTERN, MEMORY, UNCHECKED_MEMORY = "duplicate", "your pattern", "memory", "unchecked memory"
POINTLESS, SLOWER, REFUSED = "pointless interleaving", "slower by a bound", "not predictable"

_SIZES = ("gpus", "tp", "cp", "pp")
_BATCH = (*_SIZES, "global_batch", "micro_batch")
_NEGLIGIBLE_BUBBLE = 0.03  # Well inside the error of a new layout.


class Rule(NamedTuple):
    kind: str
    reads: Iterable[str]  # It is applied as soon as these are chosen, to all the candidates that share them.
    objection: Callable[[Settings], str | None]


def necessary_rules(recorded: Recorded) -> list[Rule]:
    """What no framework can get round."""
    return [
        Rule(DIVISIBILITY, _SIZES, _sizes_divide),
        Rule(DIVISIBILITY, (*_SIZES, "ep", "etp", "experts"), _experts_divide),
        Rule(DIVISIBILITY, _BATCH, _batch_divides),
        Rule(DIVISIBILITY, (*_SIZES, "gpu", "gpus_per_node"), lambda values: _fleet_divides(values, recorded)),
    ]


def grid_rules(recorded: Recorded, space: Space) -> list[Rule]:
    """What a search should not propose, though a shortlist may."""
    rules = [
        Rule(DIVISIBILITY, ("tp", "cp", "heads", "hidden", "seq", "sequence_parallel"), _model_divides),
        Rule(DUPLICATE, ("pp", "vpp", "pipeline_schedule"), lambda v: _repeats("vpp", _fixes_chunks(v), v, space)),
        *(_only_where(name, condition, space) for name, condition in APPLIES.items() if name in space.dimensions),
        Rule(DUPLICATE, (*_SIZES, "zero"), lambda v: _repeats("zero", dp_of(v) * v["cp"] == 1, v, space)),
        Rule(HARDWARE, ("gpu", "precision"), lambda values: _has_precision(values, recorded)),
    ]
    if "overlap_ep" in space.dimensions:
        rules.append(Rule(FRAMEWORK, ("overlap_ep", "pp", "vpp"), _pairs))
    if "tp" not in space.chosen:
        rules.append(Rule(HARDWARE, ("tp", "gpu", "gpus_per_node"), lambda values: _tp_in_node(values, recorded)))
    if "vpp" in space.dimensions.keys() - space.chosen:
        rules.append(
            Rule(
                POINTLESS,
                (*_BATCH, "vpp", "layers", "overlap_ep"),
                lambda values: _worth_interleaving(values, recorded),
            )
        )
    return rules


# Some frameworks would run it, mostly idle.
_UNFILLED = {"{micro_batches} micro-batches do not fill {pp} stages": "unfilled"}


def framework_limits(recorded: Recorded, implied: Collection[str]) -> list[Rule]:
    """Not those that a plan meets by itself. One that the recorded run breaks is evidently not one of its framework."""

    def rule(text: str, condition: str) -> Rule:
        def objection(values: Settings) -> str | None:
            return filled(text, values) if holds(condition, values) else None

        return Rule(FRAMEWORK, facts_named(text, condition), objection)

    limits = (rule(*entry) for entry in (recorded.framework.limits | _UNFILLED).items() if recorded.job)
    return [
        one for one in limits if set(implied).isdisjoint(one.reads) and not one.objection(Settings(recorded.values))
    ]


def pattern_rule(pattern: Pattern) -> Rule:
    return Rule(PATTERN, pattern.reads, lambda values: f"matches {pattern.text}" if pattern.matches(values) else None)


def _divides(name: str, size: int, whole_name: str, whole: int | None) -> str | None:
    return f"{name} = {size} does not divide {whole_name} = {whole}" if whole and whole % size else None


def _sizes_divide(values: Candidate) -> str | None:
    return _divides("tp x cp x pp", values["tp"] * values["cp"] * values["pp"], "gpus", values["gpus"])


def _experts_divide(values: Candidate) -> str | None:
    etp = values.get("etp") or values["tp"]
    return _divides("ep", values["ep"], "experts", values.get("experts")) or _divides(
        "etp x ep x pp", etp * values["ep"] * values["pp"], "gpus", values["gpus"]
    )


def _batch_divides(values: Candidate) -> str | None:
    size = dp_of(values) * values.get("micro_batch", 1)
    return _divides("dp x micro_batch", size, "global_batch", values.get("global_batch"))


def _fleet_divides(values: Candidate, recorded: Recorded) -> str | None:
    fleet = fleet_of(values["gpu"])
    if not fleet.across:
        return None
    whole_name, whole = ("pp", values["pp"]) if fleet.across == "stages" else ("dp", dp_of(values))
    share = values["gpus"] // len(fleet.shares)
    in_nodes = (
        _divides(f"a node of {gpu}", recorded.node_gpus(gpu, values), "its share", share) for gpu in fleet.types
    )
    return _divides("the number of GPU shares", len(fleet.shares), whole_name, whole) or next(
        filter(None, in_nodes), None
    )


def _model_divides(values: Candidate) -> str | None:
    tp, cp = values["tp"], values["cp"]
    # Ring attention balances its causal mask by giving each rank two pieces of the sequence.
    pieces = (2 * cp if cp > 1 else 1) * (tp if values.get("sequence_parallel") else 1)
    return (
        _divides("tp", tp, "heads", values.get("heads"))
        or _divides("tp", tp, "hidden", values.get("hidden"))
        or _divides("the number of its pieces", pieces, "seq", values.get("seq"))
    )


def _repeats(name: str, meaningless: bool, values: Candidate, space: Space) -> str | None:
    choices = space.dimensions.get(name, [])
    if meaningless and choices and values[name] in choices[1:]:
        return f"{name} changes nothing here, so {name} = {choices[0]} stands for it"
    return None


def _pairs(values: Settings) -> str | None:
    return "overlap_ep needs vpp above 1" if holds("overlap_ep pp>1 vpp=1 pipeline_schedule=1f1b", values) else None


def _fixes_chunks(values: Settings) -> bool:
    return bool(values["pp"] == 1 or schedules()[values["pipeline_schedule"]].vpp)


def _only_where(name: str, condition: str, space: Space) -> Rule:
    reads = (name, *facts_named("", condition))
    return Rule(DUPLICATE, reads, lambda values: _repeats(name, not holds(condition, values), values, space))


def _has_precision(values: Candidate, recorded: Recorded) -> str | None:
    precision = values.get("precision")
    for name in fleet_of(values["gpu"]).types:
        gpu = recorded.catalog.gpus[name]
        units = precisions()[precision or "bf16"].units
        lacks = gpu.best_of(units) != units[0]
        if lacks and (gpu != recorded.gpu or precision != recorded.values.get("precision")):
            return f"{name} has no {precision}"
    return None


def _tp_in_node(values: Candidate, recorded: Recorded) -> str | None:
    for name in fleet_of(values["gpu"]).types:
        domain = recorded.catalog.gpus[name].scale_up_domain or recorded.node_gpus(name, values)
        if values["tp"] > max(domain, recorded.values["tp"]):
            return f"tp = {values['tp']} reaches past a node of {domain} {name}"
    return None


def _worth_interleaving(values: Settings, recorded: Recorded) -> str | None:
    pp, vpp = values["pp"], values["vpp"]
    if 1 in (pp, vpp) or (pp, vpp) == (recorded.values["pp"], recorded.values["vpp"]):
        return None
    if values["layers"] < 2 * pp * vpp:
        return "a chunk would hold a single layer"
    if vpp == 2 and values["overlap_ep"]:  # Which needs it.
        return None
    small = (pp - 1) / (values["micro_batches"] * (vpp - 1)) < _NEGLIGIBLE_BUBBLE
    return f"with fewer chunks the bubble is already under {_NEGLIGIBLE_BUBBLE:.0%}" if small else None
