"""Fitting the models to one measured step.

One number cannot say whether compute or communication is off, so the gap is split in proportion to how much each
can be off: its share of the step times the uncertainty of its model. What neither can plausibly absorb is a stall.
"""

import math
from typing import NamedTuple

from commtrace.replay.builders.program.step import Scaling, Step
from commtrace.replay.engine import run

# The most that healthy runs fall behind the models, as factors on time. Experts' kernels differ far more than others.
SLOWEST_COMPUTE, SLOWEST_EXPERTS = 1.35, 2.0
SLOWEST_COMM = 2.0
_NUDGE = 0.05


class Anchor(NamedTuple):
    fit: Scaling
    unfitted_step_s: float
    unexplained_s: float = 0.0
    slowest_compute: float = SLOWEST_COMPUTE

    def strained_s(self, measured_s: float | None) -> float:
        """What only far slower transfers could absorb. It may as well have been a stall."""
        return max(0.0, (measured_s or 0.0) - self.unexplained_s - self.slowest_compute * self.unfitted_step_s)


def anchor(step: Step, measured_s: float | None, has_experts: bool) -> Anchor:
    from scipy.optimize import brentq  # Half a second to import, which a replay of events need not pay.

    def step_s(fit: Scaling) -> float:
        return run(step.workload(fit)).step_s

    unfitted_s = step_s(Scaling())
    if measured_s is None:
        return Anchor(Scaling(), unfitted_s)
    if measured_s <= unfitted_s:  # A run that beats the models has better kernels, and hides more of its traffic.
        return Anchor(Scaling(measured_s / unfitted_s, measured_s / unfitted_s), unfitted_s)

    comm_share = min(1.0, max(0.0, (step_s(Scaling(comm=1 + _NUDGE)) / unfitted_s - 1) / _NUDGE))
    slowest = SLOWEST_EXPERTS if has_experts else SLOWEST_COMPUTE
    compute_room, comm_room = (1 - comm_share) * math.log(slowest), comm_share * math.log(SLOWEST_COMM)

    def slowed(amount: float) -> Scaling:
        amount /= max(compute_room, comm_room)
        return Scaling(slowest ** (amount * compute_room), SLOWEST_COMM ** (amount * comm_room))

    if (unexplained_s := measured_s - step_s(slowed(1))) >= 0:
        return Anchor(slowed(1), unfitted_s, unexplained_s, slowest)
    amount = brentq(lambda amount: step_s(slowed(amount)) - measured_s, 0, 1, xtol=1e-10)
    return Anchor(slowed(amount), unfitted_s, 0.0, slowest)
