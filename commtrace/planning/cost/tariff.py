"""What a GPU hour costs in money and in energy, and what spot evictions take back."""

import dataclasses
import math

from commtrace.hardware.catalog import Catalog
from commtrace.planning.question import Question
from commtrace.runtime.units import SECONDS_PER_HOUR

_JOULES_PER_KWH = 3.6e6
_DEFAULT_RESTART_S = 600.0  # Assumed: a new node, the launch and the loading of a checkpoint.
_HOPELESS_EVICTIONS = 10.0  # Between two checkpoints. One try in 22,000 then reaches the second.
_OWN_PRICE = "your price"


@dataclasses.dataclass(frozen=True)
class Tariff:
    question: Question
    catalog: Catalog
    startup_s: float | None

    def usd_per_gpu_hour(self, gpu: str) -> float | None:
        """A quote of the user's own holds under any terms."""
        if not (price := self.catalog.prices.get(gpu)):
            return None
        terms = {"reserved": price.reserved, "spot": price.spot}
        return price.on_demand if price.source == _OWN_PRICE else terms.get(self.question.pricing, price.on_demand)

    def source(self, gpu: str) -> str:
        price = self.catalog.prices[gpu]
        return price.terms_source if price.terms_source and self.question.pricing != "on-demand" else price.credit

    def usd(self, gpu: str, gpus: int, time_s: float) -> float | None:
        price = self.usd_per_gpu_hour(gpu)
        return price and price * gpus * time_s / SECONDS_PER_HOUR

    def kwh(self, gpu: str, gpus: int, time_s: float, compute_s: float = 0.0, comm_s: float = 0.0) -> float | None:
        """Of the GPUs alone: hosts, switches and cooling are not counted."""
        entry = self.catalog.gpus[gpu]
        if entry.power_w is None or entry.idle_w is None:
            return None
        above_idle_j = (entry.power_w - entry.idle_w) * (compute_s + self.question.comm_power * comm_s)
        return gpus * (entry.idle_w * time_s + above_idle_j) / _JOULES_PER_KWH

    @property
    def restart_s(self) -> float:
        return self.question.restart or self.startup_s or _DEFAULT_RESTART_S

    @property
    def redone_s(self) -> float:
        """An eviction falls, on average, half-way between two checkpoints."""
        return self.question.checkpoint_interval / 2

    def evictions(self, nodes: int, training_s: float) -> float:
        """Losing any one node stops the whole job."""
        return nodes * training_s / self.question.eviction_interval if self.question.pricing == "spot" else 0.0

    def lost_s(self, nodes: int, training_s: float) -> float:
        return self.evictions(nodes, training_s) * (self.redone_s + self.restart_s)

    def compounded_loss_s(self, nodes: int, training_s: float) -> float:
        """With evictions that arrive at random, and so also strike restarts and redone work."""
        if not (rate := self.evictions(nodes, 1.0)):
            return 0.0
        per_checkpoint, per_restart = (
            min(rate * time_s, _HOPELESS_EVICTIONS) for time_s in (self.question.checkpoint_interval, self.restart_s)
        )
        compounded_s = training_s * (math.exp(per_restart) * math.expm1(per_checkpoint) / per_checkpoint - 1)
        return max(compounded_s, self.lost_s(nodes, training_s))
