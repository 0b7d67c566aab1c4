"""Hosts that are slow in more of their jobs than chance explains."""

import math
from collections import Counter
from collections.abc import Sequence

from commtrace.analysis.fleet.results import HostRow, JobRow

MOST_CHANCE = 0.05


def recurring_hosts(jobs: Sequence[JobRow]) -> list[HostRow]:
    """A binomial test against the whole fleet's rate, with Bonferroni's correction for the hosts that could recur."""
    seen = Counter(host for job in jobs for host in job.hosts)
    slow = Counter(host for job in jobs for host in job.slow_hosts)
    tested = sum(count > 1 for count in seen.values())
    rows = (
        HostRow(
            host=host,
            jobs=seen[host],
            slow_in=count,
            chance=tested * _tail(count, seen[host], slow.total() / seen.total()),
        )
        for host, count in slow.items()
        if count > 1
    )
    return sorted((row for row in rows if row.chance < MOST_CHANCE), key=lambda row: (row.chance, row.host))


def _tail(least: int, trials: int, rate: float) -> float:
    if rate >= 1:
        return 1.0
    logs = (
        math.log(math.comb(trials, count)) + count * math.log(rate) + (trials - count) * math.log1p(-rate)
        for count in range(least, trials + 1)
    )
    return sum(map(math.exp, logs))
