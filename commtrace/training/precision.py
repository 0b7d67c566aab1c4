"""Number formats, from data/precisions.toml."""

from functools import cache
from typing import Literal

import msgspec

from commtrace.training.tables import table_of


class Precision(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, cache_hash=True):
    name: str
    units: tuple[Literal["fp32", "fp16", "bf16", "fp8", "fp4"], ...]
    element_bytes: int = 2
    value_bytes: float | None = None
    gathered_bytes: float | None = None
    cast_bytes: float = 0.0

    @property
    def is_quantised(self) -> bool:
        return self.value_bytes is not None

    @property
    def unquantised(self) -> "Precision":
        """That of attention, norms, routers and the output layer."""
        return precisions()["bf16"] if self.is_quantised else self


@cache
def precisions() -> dict[str, Precision]:
    return {name: msgspec.convert(entry | {"name": name}, Precision) for name, entry in table_of("precisions").items()}
