"""What the user asks of a plan: the work, the limits, the terms of rental, and where and how hard to look."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Literal, get_args

import msgspec

from commtrace.hardware.catalog import Catalog
from commtrace.planning.space.candidate import Across
from commtrace.planning.space.choices import dimension_name, is_auto, key_name, values_of
from commtrace.runtime.errors import UsageError, blaming, check_version, one_of, unknown_name
from commtrace.runtime.files import read_toml
from commtrace.runtime.values import (
    one_or_many,
    parse_count,
    parse_duration_s,
    parse_fraction,
    parse_number,
    parse_path,
    parse_usd,
    plain,
)

FORMAT_VERSION = 1
# With no trial limit given, a space of up to GRID_TRIALS is replayed in full. An optimiser needs far fewer.
GRID_TRIALS, SEARCH_TRIALS = 5000, 1500

Mode = Literal["grid", "scale", "batch", "shortlist"]
Objective = Literal["time", "first-step", "cost", "energy", "cost-time", "energy-time"]
Pricing = Literal["on-demand", "reserved", "spot"]


class Question(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The keys of a plan file, the options of `commtrace plan` and the keywords of `api.plan`."""

    steps: int | None = None
    tokens: int | None = None
    deadline: float | None = None  # Seconds.
    budget: float | None = None  # US dollars.
    objective: Objective | None = None

    mode: Mode = "grid"
    space: dict[str, Any] = {}
    shortlist: str | None = None
    mix: Across | None = None
    uneven_batches: bool = False
    exclude: tuple[str, ...] = ()
    headroom: float | None = None
    framework_limits: bool = True
    prune_slower: bool = False

    pricing: Pricing = "on-demand"
    network_price: dict[float, float] = {}  # Dollars more for each GPU hour, by a node's Gb/s.
    # Assumed. Clouds publish eviction rates only as broad bands that change by region and hour.
    eviction_interval: float = 7 * 86400.0  # Mean seconds for which one spot node lasts.
    # For 8 GPUs. Llama 3 had 3.8 failures in 1,000 days of such a node (arXiv 2407.21783).
    failure_interval: float = 250 * 86400.0
    checkpoint_time: float = 30.0  # Assumed: for how long a checkpoint stops the job.
    checkpoint_interval: float | None = None  # The best, unless it is given.
    restart: float | None = None
    # Assumed: of the way from idle to full power, what a GPU draws while it only communicates.
    comm_power: float = 0.3

    trials: int | None = None
    time_limit: float | None = None
    optimiser: str | None = None
    seed: int = 0


_READERS: dict[str, Callable[[Any], object]] = {
    **dict.fromkeys(("steps", "tokens", "trials"), parse_count),
    **dict.fromkeys(
        (
            "deadline",
            "failure_interval",
            "checkpoint_time",
            "eviction_interval",
            "checkpoint_interval",
            "restart",
            "time_limit",
        ),
        parse_duration_s,
    ),
    **dict.fromkeys(("headroom", "comm_power"), parse_fraction),
    "budget": parse_usd,
}


def _network_prices(given: Any) -> dict[float, float]:
    pairs = (
        given.items() if isinstance(given, Mapping) else (str(text).partition("=")[::2] for text in one_or_many(given))
    )
    return {parse_number(gbps): parse_usd(usd, has_thousandths=True) for gbps, usd in pairs}


_OTHER_READERS: dict[str, Callable[[Any], object]] = {
    "network_price": _network_prices,
    "exclude": one_or_many,
    "shortlist": lambda path: str(parse_path(path)),
}
_CHOICES = {"mode": Mode, "objective": Objective, "pricing": Pricing, "mix": Across}
_SHARES = ("headroom", "comm_power")
_MOST_HEADROOM = 0.99


def question_of(options: Mapping[str, Any], file: Path | None, catalog: Catalog) -> Question:
    """`options` go over the plan file's, dimension by dimension. A None is an option that was not given."""
    stored = _read_file(file, catalog) if file else {}
    given = _typed(options)
    if given.keys() & {"steps", "tokens"}:
        stored = {name: value for name, value in stored.items() if name not in ("steps", "tokens")}
    merged = stored | given | {"space": stored.get("space", {}) | given.get("space", {})}
    merged.setdefault("mode", "shortlist" if "shortlist" in merged else "grid")
    question = Question(**merged)
    if question.steps and question.tokens:
        raise UsageError("--steps and --tokens both say how much work there is; give one")
    if (question.deadline or question.budget) and not (question.steps or question.tokens):
        raise UsageError("a deadline or a budget needs the amount of work; add --steps or --tokens")
    if (question.mode == "shortlist") != bool(question.shortlist):
        raise UsageError("the shortlist mode and --shortlist FILE.csv go together; give the file and leave --mode out")
    return question


def _read_file(path: Path, catalog: Catalog) -> dict[str, Any]:
    document = read_toml(path)
    check_version(document.pop("version", FORMAT_VERSION), FORMAT_VERSION, "plan files", path)
    with blaming(path):
        options = _typed(document)
        for spelling, choice in options.get("space", {}).items():  # Read here too, so that an error names the file.
            name = dimension_name(spelling)
            if not is_auto(choice):
                values_of(name, choice, catalog)
    return options | ({"shortlist": str(path.parent / options["shortlist"])} if "shortlist" in options else {})


def _typed(options: Mapping[str, Any]) -> dict[str, Any]:
    named = {key_name(name): value for name, value in options.items() if value is not None}
    return {name: _value(name, value) for name, value in named.items()}


def _value(name: str, value: Any) -> Any:
    kinds = {field.name: field.type for field in msgspec.structs.fields(Question)}
    if name not in kinds:
        raise UsageError(f"{unknown_name('plan option', name, kinds)}; dimensions such as tp go under space")
    if name in _CHOICES:
        return one_of(name, str(value), get_args(_CHOICES[name]))
    if name == "space" and isinstance(value, Mapping):
        return {key_name(key): choice for key, choice in value.items()}
    try:
        read = _READERS.get(name) or _OTHER_READERS.get(name) or plain
        typed = msgspec.convert(read(value), kinds[name])
    except (UsageError, msgspec.ValidationError) as error:
        raise UsageError(f"{name}: {error}") from error
    if name in _SHARES and typed > 1:
        raise UsageError(f"{name} must be from 0 to 100%, not {value!r}")
    if name == "headroom" and typed > _MOST_HEADROOM:
        raise UsageError(f"headroom of {value} leaves no memory to train in; give at most {_MOST_HEADROOM:.0%}")
    if name == "seed" and typed < 0:
        raise UsageError(f"seed must be 0 or more, not {value!r}")
    if name in _READERS and name not in _SHARES and not 0 < typed < 1e18:
        raise UsageError(f"{name} must be above 0 and under 1e18, not {value!r}")
    return typed
