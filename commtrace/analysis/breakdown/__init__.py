"""Where the step goes, from the best evidence that the Trace holds."""

from commtrace.analysis.breakdown.logged import logged_accounts
from commtrace.analysis.breakdown.measured import measured_accounts
from commtrace.analysis.breakdown.tally import Accounts
from commtrace.analysis.breakdown.timers import timer_accounts
from commtrace.analysis.run import Run
from commtrace.runtime.errors import CommtraceError
from commtrace.trace.schema import Kind
from commtrace.training.build import missing_for_job

__all__ = ["Accounts", "accounts_of"]


def accounts_of(run: Run, may_model: bool = True) -> Accounts:
    """A timeline, else the calls' own times, else the models, else the framework's timers."""
    if run.has_timeline:
        return measured_accounts(run)
    if logged := logged_accounts(run):
        return logged
    if (lacking := _lacking_for_model(run)) or not may_model:
        return timer_accounts(run)._replace(lacking=lacking)
    from commtrace.analysis.breakdown.modelled import modelled_accounts  # Imports Numba.

    try:
        return modelled_accounts(run)
    except CommtraceError as error:
        return timer_accounts(run)._replace(refusal=str(error))


def _lacking_for_model(run: Run) -> tuple[str, ...]:
    """A stand-in would do for a what-if's ratio, but the split between compute and transfers follows the GPU."""
    times_compute = ((run.trace.events["kind"] == Kind.COMPUTE) & run.trace.events["duration_ns"].is_not_null()).any()
    return tuple(dict.fromkeys([*run.facts.lacks("gpu"), *([] if times_compute else missing_for_job(run.facts))]))
