"""Collective schedulers. Each public module here is one, and defines its `POLICY`; adding one touches no other.

Importing this package loads no kernel, so that `--help` can list the names.
"""

import functools
import importlib
import pkgutil
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from commtrace.replay.schedulers._options import ADMISSIONS, ORDERINGS, WEIGHTINGS, Options
from commtrace.runtime.errors import UsageError, unknown_name

if TYPE_CHECKING:
    from commtrace.replay.engine.policy import Policy
    from commtrace.replay.workload import Timeline, Workload

__all__ = [
    "ADMISSIONS",
    "ALL",
    "DEFAULT",
    "ORDERINGS",
    "SCHEDULER_NAMES",
    "WEIGHTINGS",
    "Options",
    "alike_alone",
    "engine_for",
    "policies_for",
]

DEFAULT = "fair"
ALL = "all"
_FOUND = {module.name.replace("_", "-") for module in pkgutil.iter_modules(__path__) if module.name[0] != "_"}
SCHEDULER_NAMES = (DEFAULT, *sorted(_FOUND - {DEFAULT}))
_NO_OPTIONS = Options()


def _policy(name: str) -> "Policy":
    if name not in SCHEDULER_NAMES:
        raise UsageError(unknown_name("scheduler", name, (*SCHEDULER_NAMES, ALL)))
    policy: Policy = importlib.import_module(f"{__name__}.{name.replace('-', '_')}").POLICY
    return policy


def policies_for(name: str, options: Options = _NO_OPTIONS) -> dict[str, "Policy"]:
    """One scheduler, or `all`. Among all, each takes only the options that belong to it."""
    if name != ALL:
        return {name: options.applied(name, _policy(name))}
    return {each: options.belonging_to(_policy(each)).applied(each, _policy(each)) for each in SCHEDULER_NAMES}


def engine_for(name: str, chunk_bytes: int | None = None, **options: Any) -> Callable[["Workload"], "Timeline"]:
    """Replays one job alone under a scheduler. `options` are the other fields of Options."""
    from commtrace.replay.engine.alone import run_alone

    return functools.partial(run_alone, policy=Options(chunk_bytes, **options).applied(name, _policy(name)))


def alike_alone(workload: "Workload", options: Options = _NO_OPTIONS) -> list[tuple[str, ...]]:
    """The schedulers, grouped so that those in one group cannot differ while this job runs alone."""
    from commtrace.replay.engine.alone import effect_alone

    groups: dict[object, tuple[str, ...]] = {}
    for name, policy in policies_for(ALL, options).items():
        effect = effect_alone(workload, policy)
        groups[effect] = (*groups.get(effect, ()), name)
    return list(groups.values())
