"""The known GPUs, fabrics and prices: the data files beside this module, with the user's own laid over them."""

import re
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Annotated, Any, ClassVar, TypeVar

import msgspec

from commtrace.runtime.errors import InputError, UsageError, check_version, unknown_name
from commtrace.runtime.files import read_toml
from commtrace.runtime.result import Result
from commtrace.runtime.values import AmbiguousNumber, parse_usd
from commtrace.trace.facts import Count, Positive, ScaleUp

FORMAT_VERSION = 1
_DATA = Path(__file__).with_name("data")
KERNELS = _DATA / "kernels"
_SECTIONS = ("gpus", "fabrics", "prices")
_OWN_SOURCE = "your catalog"

HourlyUsd = Annotated[float, msgspec.Meta(ge=0.001, le=10_000)]


class _Entry(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, cache_hash=True):
    name: str
    aliases: tuple[str, ...] = ()
    source: str = _OWN_SOURCE
    date: str | None = None


class KernelRates(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, omit_defaults=True):
    """What a GPU's large kernels were measured to reach. Low-precision matmuls are without their casts."""

    bf16_tflops: Positive | None = None
    fp8_tflops: Positive | None = None
    fp4_tflops: Positive | None = None
    attention_tflops: Positive | None = None  # Forward, on long sequences, with heads 128 wide.
    memory_tb_per_s: Positive | None = None


class Gpu(_Entry, frozen=True, kw_only=True):
    """See data/gpus.toml."""

    generation: str
    bf16_tflops: Positive
    has_bf16: bool = True  # If not, `bf16_tflops` is its rate in fp16.
    fp8_tflops: Positive | None = None
    fp4_tflops: Positive | None = None
    fp32_tflops: Positive | None = None
    matmul_ceiling: Annotated[float, msgspec.Meta(gt=0, le=1)] | None = None  # A user's best share of the peak.
    memory_gb: Positive
    memory_tb_per_s: Positive
    scale_up: ScaleUp
    scale_up_gb_per_s: Positive
    scale_up_domain: Count | None = None
    pcie_gb_per_s: Positive = 63.0
    gpus_per_node: Count = 8
    fabric: str = "infiniband"
    node_gbps: Positive
    power_w: Positive | None = None
    idle_w: Positive | None = None
    power_limit_w: Positive | None = None  # A cap that holds its speed back, if that is not `power_w`.
    kernels: KernelRates | None = None  # In benchmarks, from data/kernels/.
    calibrated: KernelRates | None = None  # In the user's own training, from a cluster file.

    @property
    def limit_w(self) -> float | None:
        return self.power_limit_w or self.power_w

    @property
    def memory_bytes(self) -> float:
        return self.memory_gb * 2**30

    @property
    def is_amd(self) -> bool:
        return self.generation.startswith("cdna")

    def best_of(self, units: Sequence[str]) -> str:
        """The first of these kinds of matmul unit that it has. All have the last."""
        has = {"fp16": True, "bf16": self.has_bf16, "fp8": self.fp8_tflops, "fp4": self.fp4_tflops}
        return next((kind for kind in units if has.get(kind)), units[-1])

    def peak_flops_per_s(self, units: str) -> float:
        """One that states no rate for fp32 has half that of bf16."""
        tflops = self.bf16_tflops if units == "fp16" else getattr(self, f"{units}_tflops")
        return float(tflops or self.bf16_tflops / 2) * 1e12


class Fabric(_Entry, frozen=True, kw_only=True):
    description: str = ""
    node_gbps: Positive


class Price(_Entry, frozen=True, kw_only=True):
    """US dollars per GPU hour."""

    on_demand: HourlyUsd | None = None
    reserved: HourlyUsd | None = None
    spot: HourlyUsd | None = None
    terms_source: str | None = None  # Of `reserved` and `spot`, if they come from another seller.

    @property
    def seller(self) -> str:
        return self.source.partition(", via ")[0]

    @property
    def credit(self) -> str:
        return ", ".join(filter(None, (self.seller, self.date)))


Entry = TypeVar("Entry", bound=_Entry)


class Catalog(Result, msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    command: ClassVar[str] = "hardware"

    gpus: dict[str, Gpu]
    fabrics: dict[str, Fabric]
    prices: dict[str, Price]

    def find_gpu(self, spelling: str) -> Gpu | None:
        """By name, alias or the driver's spelling, such as `NVIDIA H100 80GB HBM3`."""
        return _find(self.gpus, spelling)

    def gpu(self, spelling: str) -> Gpu:
        if gpu := self.find_gpu(spelling):
            return gpu
        raise UsageError(unknown_name("GPU", spelling, self.gpus))

    def fabric(self, spelling: str) -> Fabric:
        if fabric := _find(self.fabrics, spelling):
            return fabric
        raise UsageError(unknown_name("fabric", spelling, self.fabrics))

    def usd_per_gpu_hour(self, gpu: str) -> float | None:
        price = self.prices.get(gpu)
        return price.on_demand if price else None

    def with_gpu(self, name: str, **changes: object) -> "Catalog":
        changed = msgspec.structs.replace(self.gpus[name], **changes)
        return msgspec.structs.replace(self, gpus=self.gpus | {name: changed})

    def with_prices(self, usd_per_gpu_hour: Mapping[str, object]) -> "Catalog":
        """This catalog with the user's own quotes, by GPU, as its on-demand prices."""
        quotes = {self.gpu(spelling).name: _quote(spelling, usd) for spelling, usd in usd_per_gpu_hour.items()}
        own = {name: Price(name=name, on_demand=usd, source="your price") for name, usd in quotes.items()}
        return msgspec.structs.replace(self, prices=self.prices | own)


def _quote(gpu: str, given: object) -> float:
    try:
        usd: float = msgspec.convert(parse_usd(given, has_thousandths=True), HourlyUsd)
        return usd
    except AmbiguousNumber:
        raise
    except (UsageError, msgspec.ValidationError):
        raise UsageError(f"the price of {gpu} must be from 0.001 to 10,000 dollars per GPU hour, not {given}") from None


@cache
def _key(spelling: str) -> str:
    return re.sub(r"nvidia|tesla|amd|[^a-z0-9]", "", spelling.lower())


def _find(entries: Mapping[str, Entry], spelling: str) -> Entry | None:
    key = _key(spelling)
    matches = (entry for entry in entries.values() if key in map(_key, (entry.name, *entry.aliases)))
    return entries.get(spelling) or next(matches, None)


@cache
def _shipped() -> Catalog:
    catalog = _laid_over(Catalog({}, {}, {}), *(_DATA / f"{section}.toml" for section in _SECTIONS))
    for path in KERNELS.glob("*.toml"):
        catalog = catalog.with_gpu(path.stem, kernels=msgspec.toml.decode(path.read_bytes(), type=KernelRates))
    return catalog


def load_catalog(own: Path | None = None) -> Catalog:
    """The shipped catalog. A file of the user's `own` adds entries, or changes only the keys that it gives."""
    return _laid_over(_shipped(), own) if own else _shipped()


def _laid_over(catalog: Catalog, *paths: Path) -> Catalog:
    for path in paths:
        document = read_toml(path)
        check_version(document.pop("version", FORMAT_VERSION), FORMAT_VERSION, "catalogs", path)
        for section in sorted(document, key=lambda name: name == "prices"):  # Prices may name the file's own GPUs.
            if section not in _SECTIONS or not isinstance(document[section], dict):
                raise InputError(f"{path}: {unknown_name('section', section, _SECTIONS)}")
            entries = dict(getattr(catalog, section))
            for spelling, values in document[section].items():
                try:
                    entry = _entry(catalog, section, spelling, values)
                except (msgspec.ValidationError, UsageError, TypeError, AttributeError) as error:
                    raise InputError(f"{path}: [{section}.{spelling}]: {error}") from error
                own = values.get("aliases", ()) if path.parent != _DATA else ()
                entries = _without_names(entries, own, entry.name) | {entry.name: entry}
            catalog = msgspec.structs.replace(catalog, **{section: entries})
    prices = {name: price for name, price in catalog.prices.items() if name in catalog.gpus}
    return msgspec.structs.replace(catalog, prices=prices)


def _without_names(entries: dict[str, _Entry], aliases: Iterable[str], owner: str) -> dict[str, _Entry]:
    """A name that a user gives to an entry of their own no longer means a shipped one."""
    if not (taken := set(map(_key, aliases))):
        return entries
    return {
        name: msgspec.structs.replace(one, aliases=tuple(alias for alias in one.aliases if _key(alias) not in taken))
        for name, one in entries.items()
        if name == owner or _key(name) not in taken
    }


def _entry(catalog: Catalog, section: str, spelling: str, values: dict[str, Any]) -> _Entry:
    name = catalog.gpu(spelling).name if section == "prices" else spelling
    old = _find(getattr(catalog, section), name)
    kept: dict[str, Any] = msgspec.structs.asdict(old) if old else {"name": name}
    if {"bf16_tflops", "matmul_ceiling"} & values.keys():
        kept.pop("kernels", None)
    if isinstance(old, Gpu) and "power_w" in values:  # A measured draw changes the energy, and not the speed.
        kept["power_limit_w"] = old.limit_w
    if {"reserved", "spot"} & values.keys():
        kept.pop("terms_source", None)
    fields = kept | {"source": _OWN_SOURCE, "date": None} | values
    kinds: dict[str, type[_Entry]] = {"gpus": Gpu, "fabrics": Fabric, "prices": Price}
    return msgspec.convert(fields | {"date": fields["date"] and str(fields["date"])}, kinds[section])
