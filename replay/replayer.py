"""A recorded run, ready to answer what-ifs."""

import contextlib
import dataclasses
import math
from collections.abc import Callable, Collection, Sequence
from functools import cached_property
from typing import get_args

import msgspec

from commtrace.hardware.catalog import Catalog
from commtrace.hardware.cluster_file import ClusterFile
from commtrace.replay import engine
from commtrace.replay.breakdown import Breakdown, breakdown_of
from commtrace.replay.builders.contract import Builder, Forecast, Setup, missing_facts_error
from commtrace.replay.builders.events import events_builder, what_ifs_from_events
from commtrace.replay.builders.program.bound import LayerTimes
from commtrace.replay.builders.program.builder import ProgramBuilder
from commtrace.replay.builders.program.stand_ins import facts_needed
from commtrace.replay.builders.timeline.builder import TimelineBuilder
from commtrace.replay.compute.constants import Constants, fitted_constants
from commtrace.replay.compute.roofline import peak_flops_per_s
from commtrace.replay.effects import Effect, effects_of, network_changes
from commtrace.replay.memory_fit import MemoryAnchor, MemoryFit
from commtrace.replay.prediction import Prediction
from commtrace.replay.recorded import check_possible, cluster_facts, recorded_run
from commtrace.replay.remarks import assumptions_of, warnings_of
from commtrace.replay.sites import traffic_of
from commtrace.replay.uncertainty import amounts_of, combined, poor_fit, spreads_of
from commtrace.replay.what_if import as_understood, changed_facts, changes_batch_per_gpu, in_catalog_names, target_facts
from commtrace.replay.workload import Timeline, Workload
from commtrace.runtime.errors import InputError
from commtrace.runtime.units import SECONDS_PER_HOUR, format_bytes, format_seconds
from commtrace.trace.facts import HARDWARE_FACTS, Facts, Origin, SiteAxis
from commtrace.trace.model import Trace
from commtrace.trace.steps import standing_of, step_stats
from commtrace.training.defaults import shape_known
from commtrace.training.precision import precisions

Engine = Callable[[Workload], Timeline]

_UNCHANGED = Facts()


@dataclasses.dataclass(frozen=True)
class Replay:
    """One setup, replayed."""

    setup: Setup
    changed: list[str]
    builder: Builder
    forecast: Forecast
    timeline: Timeline
    split_note: str | None = None  # Why it lies across the sites as it does, where that was left open.

    @cached_property
    def breakdown(self) -> Breakdown:
        if isinstance(self.builder, TimelineBuilder):
            return self.builder.breakdown_of(self.timeline)
        return breakdown_of(self.timeline, engine.without_communication(self.timeline))

    @property
    def comm_share(self) -> float:
        return self.breakdown.exposed_comm_s / self.timeline.step_s if self.timeline.step_s else 0.0


class Replayer:
    """Fits the models to a Trace once; each what-if then costs one pass of the engine, or two with its breakdown."""

    def __init__(
        self, trace: Trace, catalog: Catalog, cluster: ClusterFile | None = None, constants: Constants | None = None
    ) -> None:
        """`cluster` is the target's hardware. It also completes the recorded run's, unless the two disagree."""
        self._cluster = cluster or ClusterFile()
        self.trace, self.catalog = trace, self._cluster.applied_to(catalog)
        self._constants, self._stats = constants or fitted_constants(), step_stats(trace)
        self._described = cluster_facts(self._cluster, catalog)
        run = recorded_run(trace, self._stats.median_s, self._cluster, self.catalog)
        self.recorded, self._warnings, self._stalled_s = run
        check_possible(self.recorded)
        self._as_understood = as_understood(self.recorded.facts)
        self._baselines: dict[str, Replay] = {}
        self._event_ratios: dict[frozenset[tuple[str, object]], float] = {}

    @cached_property
    def event_what_ifs(self) -> frozenset[str] | None:
        """The facts whose change the recorded events can answer. Any other needs the run rebuilt from its facts."""
        return what_ifs_from_events(self.trace)

    @cached_property
    def _standing(self) -> list[str]:
        return list(filter(None, [standing_of(self.trace)]))

    @cached_property
    def _from_events(self) -> Builder:
        return events_builder(self.trace, self.recorded, self._constants)

    @cached_property
    def _from_facts(self) -> ProgramBuilder:
        return ProgramBuilder(self.recorded, self.catalog, self._constants, self._stalled_s)

    @cached_property
    def memory_anchor(self) -> MemoryAnchor:
        job = self.recorded.job()
        return MemoryAnchor.of(self.recorded.facts, job, self.recorded.cluster.gpu) if job else MemoryAnchor()

    def memory_of(self, replay: Replay) -> MemoryFit | None:
        """None unless the facts give the model's shape and a whole batch, with no stand-in."""
        setup, facts = replay.setup, self.recorded.facts
        if facts.lacks("seq", "global_batch") or not shape_known(setup.facts):
            return None
        if (job := replay.forecast.job or setup.job()) is None:
            return None
        memory = self.memory_anchor.fit(job, setup.cluster.gpu, setup.stage_gpus)
        has_run = facts.step_s and memory.fits and set(replay.changed) <= set(HARDWARE_FACTS) - {"gpu", "gpus"}
        return msgspec.structs.replace(memory, verdict="fits") if has_run else memory

    def _builder(self, changed: Collection[str], target: Facts) -> Builder:
        facts, asked = self.recorded.facts, set(changed) - {"global_batch"}
        if changes_batch_per_gpu(facts, target):
            asked.add("global_batch")
        from_events = self.event_what_ifs is not None and self.event_what_ifs >= asked
        if (
            "precision" in asked
            and len({precisions()[f.precision or "bf16"].element_bytes for f in (facts, target)}) > 1
        ):
            from_events = False  # Every tensor would change its size.
        needs_gpu = bool(asked & {"gpu", "precision"})
        if lacking := facts.lacks(*(["gpu"] if needs_gpu else []), *asked & {"gpus"}):
            others = [] if from_events else facts_needed(facts, needs_gpu)
            raise missing_facts_error("this what-if", sorted({*lacking, *others}))
        return self._from_events if from_events else self._from_facts

    def _with_cluster(self, what_if: Facts) -> Facts:
        what_if, described = in_catalog_names(what_if, self.catalog), self._described
        is_on_it = described.origins and described.gpu in (None, what_if.gpu or described.gpu)
        return described.overlay(what_if) if is_on_it else what_if

    def replay(self, what_if: Facts = _UNCHANGED, run: Engine = engine.run, stage_gpus: Sequence[str] = ()) -> Replay:
        """`stage_gpus` names a GPU for each pipeline stage. The node and network stay those of the target's `gpu`."""
        what_if = self._with_cluster(what_if)
        facts = target_facts(self.recorded.facts, what_if, self.catalog)
        if (facts.sites or 1) > 1 and not facts.across:
            return self._better_split(what_if, run, stage_gpus)
        changed = changed_facts(self._as_understood, facts)
        if "gpu" not in changed and set(stage_gpus) - {facts.gpu}:
            changed.append("gpu")
        builder = self._builder([*changed, "pp"] if stage_gpus else changed, facts)
        if builder.recorded.facts is not self.recorded.facts:
            # The work that stands in fills the step, but says nothing of how it would grow from the real one.
            if guessed := [name for name in self.recorded.facts.lacks("seq", "global_batch") if getattr(what_if, name)]:
                raise missing_facts_error(f"changing {' or '.join(guessed)}", guessed)
            facts = target_facts(builder.recorded.facts, what_if, self.catalog)
        setup = self._setup_of(facts)
        if stage_gpus:
            setup = dataclasses.replace(setup, stage_gpus=tuple(map(self.catalog.gpu, stage_gpus)))
        forecast = builder.forecast(setup)
        if self.event_what_ifs is not None and builder.name == "facts":
            kept = frozenset((name, value) for name, value in what_if.known().items() if name in self.event_what_ifs)
            forecast = self._carried_over(forecast, setup, kept)
        return Replay(setup, changed, builder, forecast, run(forecast.workload))

    def _better_split(self, what_if: Facts, run: Engine, stage_gpus: Sequence[str]) -> Replay:
        replays, outcomes = [], []
        for across in get_args(SiteAxis):
            try:
                replays.append(self.replay(what_if.learn(Origin.DERIVED, across=across), run, stage_gpus))
                outcomes.append(f"by {across} a step takes {format_seconds(replays[-1].timeline.step_s)}")
            except InputError as error:
                outcomes.append(str(error).partition(";")[0])
        if not replays:
            raise InputError(f"{', and '.join(dict.fromkeys(outcomes))}; use another count of sites, or another layout")
        best = min(replays, key=lambda replay: replay.timeline.step_s)
        return dataclasses.replace(
            best, split_note=f"The sites split {best.setup.facts.across}: {'; '.join(outcomes)}."
        )

    def layer_times(self, what_if: Facts) -> LayerTimes:
        """For a bound on the step of a run that is replayed from its facts."""
        facts = target_facts(self._from_facts.recorded.facts, self._with_cluster(what_if), self.catalog)
        return self._from_facts.layer_times(self._setup_of(facts))

    def _setup_of(self, facts: Facts) -> Setup:
        return Setup.of(facts, self.catalog, self._cluster.calibration_for(facts, self.catalog))

    def _carried_over(self, forecast: Forecast, target: Setup, kept: frozenset[tuple[str, object]]) -> Forecast:
        """The events answer the `kept` part of a what-if, and two replays of the facts what the rest changes.

        Otherwise the least change that the events cannot answer would also bring the two builders' whole difference.
        """
        if kept not in self._event_ratios:
            without_size = frozenset(item for item in kept if item[0] not in ("gpus", "global_batch"))
            self._event_ratios[kept] = self._event_ratio(kept) or self._event_ratio(without_size) or 1.0
        ratio, gpu, gpus = self._event_ratios[kept], target.cluster.gpu, target.facts.gpus
        if ratio < 1 and gpu and gpus and forecast.flops_per_step:  # Nothing beats the GPU's peak.
            at_peak_s = forecast.flops_per_step / gpus / peak_flops_per_s(gpu, target.facts.precision or "bf16")
            ratio = max(ratio, min(1.0, at_peak_s / engine.run(forecast.workload).step_s))
        return dataclasses.replace(forecast, workload=forecast.workload.slowed(ratio))

    def _event_ratio(self, kept: frozenset[tuple[str, object]]) -> float | None:
        """A step by the events over the same by the facts. None where one of them cannot answer."""
        what_if, steps_s = Facts().learn(Origin.ASSUMED, **dict(kept)), []
        with contextlib.suppress(InputError):
            for builder in (self._from_events, self._from_facts):
                facts = target_facts(builder.recorded.facts, what_if, self.catalog)
                if "global_batch" not in (self.event_what_ifs or ()) and changes_batch_per_gpu(
                    builder.recorded.facts, facts
                ):
                    return None
                setup = self._setup_of(facts)
                steps_s.append(engine.run(builder.forecast(setup).workload).step_s)
            return steps_s[0] / steps_s[1]
        return None

    def baseline(self, builder: Builder) -> Replay:
        if builder.name not in self._baselines:
            setup = dataclasses.replace(self.recorded, facts=builder.recorded.facts)
            if setup.facts.node_gbps != self.recorded.facts.node_gbps:  # The builder has fitted its sockets' rate.
                setup = builder.recorded
            forecast = builder.forecast(setup)
            self._baselines[builder.name] = Replay(setup, [], builder, forecast, engine.run(forecast.workload))
        return self._baselines[builder.name]

    def predict(self, what_if: Facts = _UNCHANGED, run: Engine = engine.run) -> Prediction:
        replay = self.replay(what_if, run)
        prediction = self.prediction_of(replay)
        prediction = msgspec.structs.replace(prediction, effects=self._effects(replay, what_if, prediction, run))
        if not replay.setup.facts.comms_logger:
            return prediction
        unlogged = self.replay(what_if.learn(Origin.ASSUMED, comms_logger=False), run)
        return msgspec.structs.replace(prediction, logger_off_step_s=unlogged.timeline.step_s)

    def _effects(self, replay: Replay, what_if: Facts, prediction: Prediction, run: Engine) -> list[Effect]:
        def step_of(asked: Facts) -> float:
            return self.replay(asked, run).timeline.step_s

        effects, before_s, recorded = [], prediction.baseline_step_s, self.baseline(replay.builder).setup
        for change, step_s in effects_of(recorded, self._with_cluster(what_if), prediction.changed, step_of):
            effects.append(Effect(change, before_s - (step_s or prediction.step_s)))
            before_s -= effects[-1].saved_s
        return effects

    def prediction_of(self, replay: Replay) -> Prediction:
        setup, forecast = replay.setup, replay.forecast
        target = setup.facts.known() | setup.cluster.facts()
        figures, recorded = self.figures_of(replay), replay.builder.recorded
        stated = assumptions_of(recorded, setup, self._stats.stall_s, self.catalog)
        if figures.memory and self.memory_anchor.is_logged:
            stated.append(f"Memory starts from the log's peak of {format_bytes(recorded.facts.peak_memory_bytes)}.")
        warnings = warnings_of(recorded, setup, figures.memory, replay.changed)
        brought = network_changes(recorded, setup) if "gpu" in replay.changed else []
        return msgspec.structs.replace(
            figures,
            changed=list(dict.fromkeys([*replay.changed, *brought])),
            run=self.recorded.facts.known(),
            target={name: value for name, value in target.items() if value is not None},
            assumptions=[*self._standing, *forecast.assumptions, *filter(None, [replay.split_note]), *stated],
            sites=traffic_of(forecast.workload, setup.facts, setup.cluster),
            warnings=[*self.trace.warnings, *self._warnings, *forecast.warnings, *warnings],
        )

    def amounts_of(self, replay: Replay) -> dict[str, float]:
        """As `uncertainty.amounts_of`, with what the input and the fit add."""
        baseline, measured_s = self.baseline(replay.builder), self.recorded.facts.step_s
        amounts = amounts_of(self.recorded, replay.setup, replay.changed, (baseline.comm_share, replay.comm_share))
        if replay.changed or measured_s is None:
            amounts |= {note.code.value: note.error for note in self.trace.notes if note.code and note.error}
        if replay.changed:
            amounts |= poor_fit(replay.builder.unfitted_step_s, baseline.timeline.step_s, measured_s)
        return amounts

    def figures_of(self, replay: Replay) -> Prediction:
        """Without the facts and the sentences, which a search over thousands of setups would never show."""
        setup, forecast, baseline = replay.setup, replay.forecast, self.baseline(replay.builder)
        recorded, facts, step_s = self.recorded.facts, setup.facts, replay.timeline.step_s
        spreads, memory = spreads_of(self.amounts_of(replay), self._constants), self.memory_of(replay)
        spread, stall_s = combined(spreads.values()), self._stats.stall_s
        # What cannot fit has no cost and no throughput. What ran did fit, whatever the model says.
        runs = not (memory and memory.verdict == "does not fit" and (replay.changed or not recorded.step_s))
        tokens = facts.seq * facts.global_batch if recorded.seq and facts.seq and facts.global_batch else None
        tokens = tokens if recorded.global_batch else None
        billed_gpus = setup.cluster.billed_gpus(facts.gpus) if facts.gpus else None
        price = None if setup.stage_gpus else self.catalog.usd_per_gpu_hour(facts.gpu or "")
        usd = price * billed_gpus * (step_s + stall_s) / SECONDS_PER_HOUR if runs and price and billed_gpus else None
        return Prediction(
            run={},
            target={},
            changed=replay.changed,
            builder=replay.builder.name,
            measured_step_s=recorded.step_s,
            unfitted_step_s=replay.builder.unfitted_step_s,
            baseline_step_s=baseline.timeline.step_s,
            step_s=step_s,
            step_low_s=(step_s - forecast.shorter_s) / math.exp(spread.shorter),
            step_high_s=(step_s + forecast.longer_s) * math.exp(spread.longer),
            errors={name: max(each) for name, each in spreads.items()},
            **replay.breakdown._asdict(),
            stall_s=stall_s,
            gpus=facts.gpus,
            billed_gpus=billed_gpus,
            tokens_per_step=tokens,
            tokens_per_s=tokens / step_s if runs and tokens and step_s else None,
            mfu=_mfu(replay, step_s) if runs else None,
            flops_per_s_per_gpu=_flops_per_s_per_gpu(replay, step_s) if runs else None,
            measured_mfu=_mfu(baseline, recorded.step_s),
            usd_per_gpu_hour=price,
            usd_per_step=usd,
            usd_per_billion_tokens=usd / tokens * 1e9 if usd and tokens else None,
            memory=memory,
            fits=memory.fits if memory else None,
            assumptions=[],
            warnings=[],
        )


def _flops_per_s_per_gpu(replay: Replay, step_s: float | None) -> float | None:
    gpus, flops = replay.setup.facts.gpus, replay.forecast.flops_per_step
    return flops / step_s / gpus if flops and gpus and step_s else None


def _mfu(replay: Replay, step_s: float | None) -> float | None:
    gpu, rate = replay.setup.cluster.gpu, _flops_per_s_per_gpu(replay, step_s)
    if replay.setup.stage_gpus or not (rate and gpu):
        return None
    return rate / peak_flops_per_s(gpu, replay.setup.facts.precision or "bf16")
