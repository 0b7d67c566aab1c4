"""A candidate: the what-if facts of one plan, with a scheduler and perhaps several GPU types."""

import itertools
from collections.abc import Mapping
from functools import cache
from typing import Any, Literal, NamedTuple

from commtrace.trace.facts import spell

# Fact names, and "scheduler". What a candidate leaves out stays as it was recorded.
Candidate = Mapping[str, Any]
Key = frozenset[tuple[str, Any]]
Across = Literal["stages", "replicas"]

SWEPT = ("gpus_per_node", "topology", "oversubscription", "node_gbps")  # By `network`.
SCHEDULER = "scheduler"
SPLITS = ("tp", "cp", "pp", "vpp", "ep")  # The ways to split one copy of the model.
LAYOUT = ("tp", "cp", "pp", "ep", "micro_batch", "vpp", "zero", "recompute", "recompute_layers")
SEPARATORS: dict[Across, str] = {"stages": "/", "replicas": "+"}


class Fleet(NamedTuple):
    """The value of `gpu`: one type, `a/b` along the pipeline, or `a+b` across replicas. Each share is equal."""

    shares: tuple[str, ...]
    across: Across | None

    def __str__(self) -> str:
        return SEPARATORS[self.across or "stages"].join(self.shares)

    @property
    def types(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(self.shares))

    def stage_gpus(self, pp: int) -> list[str]:
        return [gpu for gpu in self.shares for _ in range(pp // len(self.shares))]


@cache
def fleet_of(text: str) -> Fleet:
    for across, separator in SEPARATORS.items():
        if separator in text:
            return Fleet(tuple(share.strip() for share in text.split(separator)), across)
    return Fleet((text,), None)


def pairs_of(gpus: list[str], across: Across) -> list[str]:
    """The order of two types matters along a pipeline, whose first stages need the most memory."""
    pairs = itertools.permutations(gpus, 2) if across == "stages" else itertools.combinations(gpus, 2)
    return [str(Fleet(pair, across)) for pair in pairs]


def key_of(candidate: Candidate) -> Key:
    return frozenset(candidate.items())


def dp_of(values: Candidate) -> int:
    return int(values["gpus"] // (values["tp"] * values["cp"] * values["pp"]))


def label_of(values: Candidate) -> str:
    return " ".join(f"{name}={spell(value)}" for name, value in values.items())
