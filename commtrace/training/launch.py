"""A job's settings in the words of the framework that will run it, and what that framework rejects or implies."""

import functools
import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

import msgspec

from commtrace.trace.facts import Facts
from commtrace.trace.vocabulary import fact_value
from commtrace.training.conditions import Settings, facts_named, filled, holds
from commtrace.training.defaults import default_settings, shape_known, with_defaults
from commtrace.training.frameworks import PLAIN, Framework, framework_named, framework_of
from commtrace.training.precision import precisions

_SPLITS = ("tp", "pp", "cp", "ep")


class Launch(msgspec.Struct, frozen=True, kw_only=True):
    """Only the settings that a plan decides."""

    framework: str
    arguments: list[str]
    environment: dict[str, str]
    remove: list[str]  # Settings of the recorded run that must go, where its script has them.
    deepspeed_config: dict[str, Any] | None
    megatron_arguments: list[str] | None  # `arguments`, where they are Megatron's.


def settings_of(facts: Facts, **more: object) -> Settings:
    """With the defaults that a replay uses, as far as the model is known."""
    known = with_defaults(facts).known() if shape_known(facts) else default_settings(facts) | facts.known()
    return Settings({name: value for name, value in known.items() if name != "dp"} | more)


def launcher_of(facts: Facts) -> Framework:
    """A run that names no framework is launched with one that has what it needs."""
    if facts.framework not in (None, PLAIN):
        return framework_of(facts)
    is_split = any((getattr(facts, name) or 1) > 1 for name in _SPLITS)
    needs_more = is_split or facts.recompute_layers or precisions()[facts.precision or "bf16"].is_quantised
    return framework_named("megatron-core" if needs_more else "deepspeed")


def texts_of(table: Mapping[str, str], settings: Settings) -> Iterator[str]:
    """Of the entries that hold."""
    return filter(None, (filled(text, settings) for text, condition in table.items() if holds(condition, settings)))


def implied_by(framework: Framework, settings: Settings) -> dict[str, Any]:
    """Those that change something."""
    pairs = (_assignment(text) for text, condition in framework.implied.items() if holds(condition, settings))
    return {name: value for name, value in pairs if (settings[name] or False) != value}


@functools.cache
def _assignment(text: str) -> tuple[str, Any]:
    name, _, value = text.partition("=")
    return name, fact_value(name, value)


def key_of(setting: str) -> str:
    """Of `--flag 2`, `a.b=2` or `a.b = 2`."""
    return re.split("[ =:]", setting)[0]


def config_of(framework: Framework, settings: Settings) -> dict[str, Any]:
    """By dotted key."""
    return {key_of(text): json.loads(text.partition(" = ")[2]) for text in texts_of(framework.config, settings)}


def nested(config: Mapping[str, Any], into: dict[str, Any] | None = None) -> dict[str, Any]:
    """Sets the dotted keys of `config`. A value of None removes its key, and a section that this leaves empty."""
    document = {} if into is None else into
    for key, value in config.items():
        first, _, rest = key.partition(".")
        section = document[first] if isinstance(document.get(first), dict) else {}
        document[first] = (nested({rest: value}, section) or None) if rest else value
        if document[first] is None:
            del document[first]
    return document


def launch_of(framework: Framework, settings: Settings, recorded: Settings | None) -> Launch:
    arguments, config = list(texts_of(framework.arguments, settings)), config_of(framework, settings)
    kept, before = {*map(key_of, arguments), *config}, []
    if recorded is not None:
        before = [text for table in (framework.arguments, framework.config) for text in texts_of(table, recorded)]
        before += texts_of(framework.stale, recorded)
    return Launch(
        framework=framework.name,
        arguments=arguments,
        environment=dict(text.partition("=")[::2] for text in texts_of(framework.environment, settings)),
        remove=[key for key in dict.fromkeys(map(key_of, before)) if key not in kept],
        deepspeed_config=nested(config) or None,
        megatron_arguments=arguments if "--tensor-model-parallel-size" in kept else None,
    )


def setting_for(framework: Framework, fact: str) -> str | None:
    """The name of the setting for a fact, or for a remedy."""
    entries = {**framework.config, **framework.arguments}.items()
    named = (key_of(text) for text, condition in entries if facts_named(text, condition)[:1] == (fact,))
    return framework.remedies.get(fact) or next(named, None)
