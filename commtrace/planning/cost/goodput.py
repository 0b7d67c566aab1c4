"""The share of a run's time that trains: what failures, evictions, restarts and checkpoints leave."""

import math
from typing import NamedTuple

from commtrace.planning.question import Question

_USUAL_RESTART_S = 600.0  # Assumed: a new node, the launch and the loading of a checkpoint.
_GPUS_PER_FAILING_UNIT = 8
_HOPELESS_STOPS = 10.0  # Between two checkpoints. One try in 22,000 then reaches the second.


class Goodput(NamedTuple):
    share: float
    checkpoint_interval_s: float
    failures_per_s: float
    evictions_per_s: float


def restart_s(question: Question, startup_s: float | None) -> float:
    return question.restart or max(startup_s or 0.0, _USUAL_RESTART_S)


def goodput_of(question: Question, gpus: int, nodes: int, startup_s: float | None) -> Goodput:
    """Losing any one node stops the job, at random times (Daly, Future Generation Computer Systems 22, 2006)."""
    failures = gpus / _GPUS_PER_FAILING_UNIT / question.failure_interval
    evictions = nodes / question.eviction_interval if question.pricing == "spot" else 0.0
    rate, saving_s = failures + evictions, question.checkpoint_time
    interval_s = question.checkpoint_interval or math.sqrt(2 * saving_s / rate)  # Young's.
    per_checkpoint, per_restart = (
        min(rate * time_s, _HOPELESS_STOPS) for time_s in (interval_s + saving_s, restart_s(question, startup_s))
    )
    useful = interval_s / (interval_s + saving_s) * per_checkpoint
    return Goodput(useful / (math.exp(per_restart) * math.expm1(per_checkpoint)), interval_s, failures, evictions)
