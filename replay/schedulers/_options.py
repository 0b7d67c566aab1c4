"""What a user may change about a scheduler."""

import dataclasses
from typing import TYPE_CHECKING, Any, NamedTuple

from commtrace.runtime.errors import UsageError, one_of
from commtrace.runtime.values import parse_size_bytes

if TYPE_CHECKING:
    from commtrace.replay.engine.policy import Policy

ORDERINGS = ("recorded", "ready", "need")
ADMISSIONS = ("open", "exclusive")
WEIGHTINGS = ("none", "remaining-more", "remaining-less", "layer", "idle")
_CHOICES = {"ordering": ORDERINGS, "admission": ADMISSIONS, "weighting": WEIGHTINGS}


class Options(NamedTuple):
    """None keeps the scheduler's own choice."""

    chunk_bytes: int | None = None
    ordering: str | None = None
    admission: str | None = None
    weighting: str | None = None
    compression: bool = False

    @classmethod
    def typed(cls, chunk_size: object, *others: Any) -> "Options":
        """The size may carry a unit."""
        return cls(None if chunk_size is None else parse_size_bytes(chunk_size), *others)

    def belonging_to(self, policy: "Policy") -> "Options":
        """Those options that tune something the scheduler does by itself, and so leave its character alone."""
        return Options(
            self.chunk_bytes if policy.chunk_bytes else None,
            self.ordering if policy.ordering == "need" else None,
            self.admission if policy.prioritised else None,
            self.weighting if policy.weighting else None,
            self.compression and policy.prioritised,
        )

    def applied(self, name: str, policy: "Policy") -> "Policy":
        given = {what: value for what, value in self._asdict().items() if value}
        given |= {what: one_of(what, given[what], known) for what, known in _CHOICES.items() if what in given}
        if self.chunk_bytes is not None and self.chunk_bytes < 1:
            raise UsageError(f"a chunk size of {self.chunk_bytes} bytes holds nothing; give a size such as 32MiB")
        if self.weighting and not policy.weighting:
            raise UsageError(f"the scheduler {name} has no weights; leave the weighting out, or use sincronia")
        if self.compression and not policy.prioritised:
            raise UsageError(
                f"compression spares the top priority, and the scheduler {name} has no priorities; "
                "leave it out, or use sincronia"
            )
        return dataclasses.replace(policy, **given)
