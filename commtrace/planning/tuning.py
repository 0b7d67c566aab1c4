"""The answer of `tune`: the changes that pay, each under its framework's own key."""

from collections.abc import Iterator
from typing import Any, ClassVar

import msgspec

from commtrace.replay import engine
from commtrace.replay.remarks import without_prices
from commtrace.replay.replayer import Replayer
from commtrace.replay.tuner import WORTHWHILE, Step, Tuner
from commtrace.runtime.result import Result
from commtrace.runtime.units import format_percent
from commtrace.trace.facts import Facts
from commtrace.training.conditions import Settings
from commtrace.training.frameworks import Framework
from commtrace.training.launch import config_of, key_of, launcher_of, setting_for, settings_of, texts_of

_NUMERICS = ("precision", "quantized_weights", "quantized_gradients")


class Change(msgspec.Struct, frozen=True, kw_only=True):
    """Each is on top of those before it."""

    key: str  # Several, with commas between them, where they pay only together.
    before: Any = msgspec.field(name="from")
    to: Any
    facts: dict[str, Any]
    saved_s: float
    memory_bytes: float | None  # Needed on the fullest GPU afterwards.


class Tuning(Result, msgspec.Struct, frozen=True, kw_only=True):
    command: ClassVar[str] = "tune"

    run: dict[str, Any]
    framework: str
    baseline_step_s: float
    step_s: float
    step_low_s: float
    step_high_s: float
    baseline_memory_bytes: float | None
    usable_bytes: float | None
    changes: list[Change]  # Their savings add up.
    config: dict[str, Any]  # The keys of a DeepSpeed config that change, dotted. None removes one.
    add: list[str]  # Arguments.
    remove: list[str]
    environment: dict[str, str]
    trials: int
    assumptions: list[str]
    warnings: list[str]


def tuning_of(replayer: Replayer, numerics: bool) -> Tuning:
    start = replayer.replay()
    tuner = Tuner(replayer, Facts(), start, engine.run, deep=True, numerics=numerics)
    steps, framework, memory = tuner.steps(), launcher_of(start.setup.facts), replayer.memory_of(start)
    end, gpu = steps[-1].replay if steps else start, start.setup.cluster.gpu
    prediction = replayer.prediction_of(end)
    before, after = (settings_of(each.setup.facts, generation=gpu and gpu.generation) for each in (start, end))
    old, new = (list(texts_of(framework.arguments, each)) for each in (before, after))
    old_config, new_config = config_of(framework, before), config_of(framework, after)
    config = {key: new_config.get(key) for key in old_config | new_config if new_config.get(key) != old_config.get(key)}
    facts = {name for step in steps for name in step.facts}
    environment = set(texts_of(framework.environment, after)) - set(texts_of(framework.environment, before))
    return Tuning(
        run=prediction.run,
        framework=framework.title,
        baseline_step_s=start.timeline.step_s,
        step_s=prediction.step_s,
        step_low_s=prediction.step_low_s,
        step_high_s=prediction.step_high_s,
        baseline_memory_bytes=memory.needed_bytes if memory else None,
        usable_bytes=memory.usable_bytes if memory else None,
        changes=list(_changes(steps, before, framework, replayer)),
        config=config | ({"comms_logger": None} if "comms_logger" in facts else {}),
        add=[text for text in new if text not in old],
        remove=[text for text in old if key_of(text) not in map(key_of, new)],
        environment=dict(text.partition("=")[::2] for text in sorted(environment)),
        trials=tuner.trials,
        assumptions=[
            f"A change that saves under {format_percent(WORTHWHILE)} is left out, as two runs differ by that much.",
            *(["Nothing that changes the numerics was tried; --numerics does."] if not numerics else []),
            *without_prices(prediction.assumptions),
        ],
        warnings=[
            *prediction.warnings,
            *(f"{name} changes the results of training; check the loss." for name in _NUMERICS if name in facts),
            *(
                ["Without the model's shape, only settings that need no more memory were tried."]
                if memory is None
                else []
            ),
        ],
    )


def _changes(steps: list[Step], before: Settings, framework: Framework, replayer: Replayer) -> Iterator[Change]:
    for step in steps:
        after, memory = settings_of(step.replay.setup.facts), replayer.memory_of(step.replay)
        keys = {setting_for(framework, fact) or fact: fact for fact in reversed(step.facts)}
        old, new = (
            [config_of(framework, each).get(key, each[fact]) for key, fact in keys.items()] for each in (before, after)
        )
        yield Change(
            key=", ".join(keys),
            before=old if old[1:] else old[0],
            to=new if new[1:] else new[0],
            facts=step.facts,
            saved_s=step.saved_s,
            memory_bytes=memory.needed_bytes if memory else None,
        )
        before = after
