"""What a GPU hour costs in money and in energy."""

import dataclasses

from commtrace.hardware.catalog import Catalog
from commtrace.planning.question import Question
from commtrace.runtime.units import SECONDS_PER_HOUR

_JOULES_PER_KWH = 3.6e6
_OWN_PRICE = "your price"


@dataclasses.dataclass(frozen=True)
class Tariff:
    question: Question
    catalog: Catalog

    def usd_per_gpu_hour(self, gpu: str) -> float | None:
        """A quote of the user's own holds under any terms."""
        if not (price := self.catalog.prices.get(gpu)):
            return None
        terms = {"reserved": price.reserved, "spot": price.spot}
        return price.on_demand if price.source == _OWN_PRICE else terms.get(self.question.pricing, price.on_demand)

    def source(self, gpu: str) -> str:
        price = self.catalog.prices[gpu]
        return price.terms_source if price.terms_source and self.question.pricing != "on-demand" else price.credit

    def usd(self, gpu: str, gpus: int, time_s: float, surcharge: float | None = 0.0) -> float | None:
        """`surcharge` is for each GPU hour, and None if unknown."""
        price = self.usd_per_gpu_hour(gpu)
        return None if price is None or surcharge is None else (price + surcharge) * gpus * time_s / SECONDS_PER_HOUR

    def kwh(self, gpu: str, gpus: int, time_s: float, compute_s: float = 0.0, comm_s: float = 0.0) -> float | None:
        """Of the GPUs alone: hosts, switches and cooling are not counted."""
        entry = self.catalog.gpus[gpu]
        if entry.power_w is None or entry.idle_w is None:
            return None
        above_idle_j = (entry.power_w - entry.idle_w) * (compute_s + self.question.comm_power * comm_s)
        return gpus * (entry.idle_w * time_s + above_idle_j) / _JOULES_PER_KWH
