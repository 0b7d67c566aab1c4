"""What the findings are drawn from."""

from typing import NamedTuple

import polars as pl

from commtrace.analysis.bandwidth import Judged
from commtrace.analysis.breakdown import Accounts
from commtrace.analysis.hang.roots import Hang
from commtrace.analysis.results import PhaseChange
from commtrace.analysis.run import Run
from commtrace.analysis.stragglers.blame import Straggling
from commtrace.training.frameworks import PLAIN, framework_of
from commtrace.training.launch import setting_for

# A loss below this share of the step is not worth an engineer's attention.
MATERIAL = 0.03


class Evidence(NamedTuple):
    run: Run
    accounts: Accounts
    transfers: pl.DataFrame  # `bandwidth.timed_transfers`.
    bandwidth: list[Judged]
    straggling: Straggling | None
    hang: Hang | None
    changes: list[PhaseChange]

    @property
    def step_s(self) -> float | None:
        return self.accounts.breakdown.step_s if self.accounts.breakdown else self.run.stats.median_s

    @property
    def by_the_models(self) -> str:
        return (
            "By models fitted to its step" if self.run.stats.median_s else "By the models alone, with no measured step"
        )

    def exposed_s(self, group: str) -> float | None:
        """The exposed transfer of a role's groups."""
        groups = self.accounts.breakdown.groups if self.accounts.breakdown else []
        return next((each.transfer_s for each in groups if each.group == group), None)

    def per_step_s(self, total_s: float) -> float | None:
        """A total over the steady steps as a loss, which cannot exceed the exposed transfer."""
        breakdown = self.accounts.breakdown
        if breakdown is None or self.accounts.comm is None:
            return total_s / self.run.step_count if self.run.step_count else None
        return min(total_s / (self.run.step_count or 1), breakdown.parts.transfer_s or 0)

    def how(self, setting: str) -> str:
        """` (Megatron: --flag)` for the run's own framework, or nothing if that is unknown or has no such setting."""
        framework = framework_of(self.run.facts)
        if framework.name == PLAIN:
            return ""
        return f" ({framework.title}: {text})" if (text := setting_for(framework, setting)) else ""

    def negligible(self, lost_s: float | None) -> bool:
        return lost_s is not None and lost_s < MATERIAL * (self.step_s or 0)
