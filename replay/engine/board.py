"""What a scheduler sees when it ranks the jobs."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from commtrace.replay.engine.links import Unsigned
from commtrace.replay.workload import Floats, Indices

Records = NDArray[Any]

# Values this close, relatively, count as equal, so that rounding decides nothing.
TIE = 1e-9

# A job's offers are its transfers on the network now: all in flight, and the next of each idle queue.
JOB = np.dtype(
    [
        ("priority", "f8"),  # The scheduler's answer; the lowest goes first.
        ("note", "f8"),  # The scheduler's own, kept between calls.
        ("left_s", "f8"),  # Wire time that its offers still need, times the GPUs that send them.
        ("whole_s", "f8"),  # Likewise before any of it was sent.
        ("depth", "f8"),  # Of its most urgent offer in the step's order of need, from 0 to below 1.
        ("idle_gpu_s", "f8"),  # How long its GPUs have now been without compute, summed. Only under that weighting.
        ("waiting_since_s", "f8"),  # When its oldest offer that has yet to be admitted became ready, or infinity.
        ("compute_gpu_s", "f8"),  # Per step.
        ("bottleneck_s", "f8"),  # What a step needs on its busiest port.
        ("turns", "i8"),  # How often it has been admitted.
        ("joined", "?"),  # Whether it had no offer at the last call.
    ],
    align=True,
)


class Board(NamedTuple):
    """Ports are the links that jobs can share: nodes' NICs and racks' uplinks."""

    jobs: Records  # Of JOB.
    active: Unsigned  # The jobs that have an offer.
    demand_s: Floats  # (port, job): the time that the job's offers still need there.
    first_port: Unsigned  # Job j can use the ports `port[first_port[j]:first_port[j + 1]]`.
    port: Unsigned
    user: Unsigned  # The job of each entry of `port`.
    sole_user: Indices  # Per port: the one job that can use it, or -1 if several can.
    job_scratch: Floats  # (2, job)
    total_s: Floats  # Per port: the sum of `demand_s`, and then some zeros. A scheduler may overwrite it.
    holder: Floats  # Per port, for admission: the job whose chunk is on it.
    weighting: int
