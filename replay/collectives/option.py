"""One way to run a collective, and the time that it takes for any size."""

from typing import NamedTuple

from commtrace.hardware.cluster import Link


class Option(NamedTuple):
    algorithm: str
    protocol: str | None
    link: Link  # The one that limits it.
    latency_s: float
    s_per_byte: float
    overlap: float

    def time_s(self, size_bytes: float) -> float:
        return blend(self.latency_s, size_bytes * self.s_per_byte, self.overlap)

    def scaled(self, latency: float, bandwidth: float) -> "Option":
        return self._replace(latency_s=self.latency_s * latency, s_per_byte=self.s_per_byte / bandwidth)


def blend(first: float, second: float, p: float) -> float:
    """The p-norm of two times, which grows with each and is never less than either.

    At 1 they add. Above 1 the shorter hides behind the longer. Below 1 there is more to pay, as when a pipeline of
    chunks fills and drains; 1/2 is the textbook pipeline at its best chunk size.
    """
    longer, shorter = (first, second) if first > second else (second, first)
    return longer * (1 + (shorter / longer) ** p) ** (1 / p) if shorter else longer
