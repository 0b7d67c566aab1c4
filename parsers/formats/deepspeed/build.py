"""One run's records to a Trace."""

from collections.abc import Hashable, Sequence

import polars as pl

from commtrace.parsers.contract import ReadOptions
from commtrace.parsers.formats.deepspeed import remarks
from commtrace.parsers.formats.deepspeed.events import events_of, placed_lines, placed_rows
from commtrace.parsers.formats.deepspeed.facts import params_of, stated_facts, with_traffic_facts
from commtrace.parsers.formats.deepspeed.groups import Inference, inferred_group, named_group, with_inferred_roles
from commtrace.parsers.formats.deepspeed.log import Log, log_of
from commtrace.parsers.formats.deepspeed.members import NamedGroup, least_world_size, named_groups, roles_of, sizes_of
from commtrace.parsers.formats.deepspeed.records import Record, is_record
from commtrace.parsers.formats.deepspeed.runs import from_rank_0, in_order
from commtrace.parsers.formats.deepspeed.settings import count
from commtrace.parsers.formats.deepspeed.steps import Steps, steps_of
from commtrace.parsers.formats.deepspeed.summary import calls_only_in
from commtrace.parsers.formats.deepspeed.timers import timers_of
from commtrace.parsers.formats.deepspeed.times import refined_ms
from commtrace.parsers.io.sources import Source
from commtrace.parsers.jobs.clues import ENGINE, Clues, Span, fact_claims, span_of
from commtrace.runtime.errors import InputError
from commtrace.trace.facts import Facts, Origin
from commtrace.trace.model import Trace
from commtrace.trace.operations import Role
from commtrace.trace.schema import GROUPS, Phase
from commtrace.training.mesh import Mesh, mesh_of

NAME = "DeepSpeed log"
_LAYOUT_FACTS = ("gpus", "tp", "pp", "cp", "ep", "dp")


def build(records: pl.DataFrame, sources: Sequence[Source], options: ReadOptions) -> Trace | None:
    log = log_of(in_order(records))
    if not log.is_deepspeed:
        return None
    facts = stated_facts(log, options.assumed, options.stated)
    known = facts.overlay(options.assumed)
    training = log.calls.filter(pl.col("at").cast(pl.Int64) > log.startup.end_at)
    steps = steps_of(log.others, training, _micro_batches(log, known), known.global_batch)
    step_count, reasons = _steps_summarised(log, steps)
    warnings = [] if options.assumed.steps else reasons
    facts = facts.learn(Origin.DERIVED, steps=step_count)
    calls = _all_calls(log, steps, options.assumed.steps or step_count or int(steps.ends["steps"].sum()) or None, known)
    step_table = steps.table(log.startup, log.others)
    trace = Trace.of(facts, steps=step_table, timers=timers_of(log.others, steps), warnings=warnings)
    if not calls.is_empty():
        trace = _with_events(trace, calls, log, options)
    known = trace.facts.overlay(options.assumed)
    return trace.hint(*remarks.hints(log, trace, known)).warn(*remarks.warnings(log, steps, trace, known))


def clues(records: pl.DataFrame) -> Clues | None:
    """Only rank 0 logs calls and steps. Other nodes' logs add settings."""
    if not (log := log_of(in_order(records))).is_deepspeed:
        return None
    own, stamps_ms = records.filter(from_rank_0()), records["stamp_ms"]
    claims = fact_claims(stated_facts(log, Facts(), Facts()))
    if own.is_empty() and not log.startup.seen:
        began = span_of(stamps_ms, 1e3)
        return Clues(claims, span=began and Span(began.first_s))
    claims[ENGINE] = "deepspeed"
    if log.startup.seen or not records.filter(is_record(Record.LAUNCH, Record.OPENING)).is_empty():
        claims["deepspeed", "start"] = (stamps_ms.min(), records["file"][0])
    seats: dict[Hashable, Span | None] = {NAME: span_of(own["stamp_ms"], 1e3)} if len(own) else {}
    # The weights are broadcast before any step, so calls alone do not show that training began.
    trained = own.filter(pl.col("line") > (records["line"][log.startup.end_at] if log.startup.end_at >= 0 else 0))
    return Clues(claims, seats=seats, span=span_of(stamps_ms, 1e3), begins=log.startup.seen, has_steps=len(trained) > 0)


def _micro_batches(log: Log, known: Facts) -> int | None:
    if log.micro_batches:
        return log.micro_batches
    if known.global_batch and known.micro_batch and known.gpus:
        replicas = max(1, known.gpus // ((known.tp or 1) * (known.pp or 1) * (known.cp or 1)))
        return known.global_batch // (known.micro_batch * replicas) or None
    return None


def _steps_summarised(log: Log, steps: Steps) -> tuple[int | None, list[str]]:
    """The steps that the calls were made in, if a summary makes them other than those that the markers show."""
    if log.summary is None:
        return None, []
    before, marked = pl.col("at") < log.summary.rows["at"].max(), int(steps.ends["steps"].sum())
    timed = log.others.filter(before, is_record(Record.STEP_TIMERS))["repeats"].sum()
    shown = max(int(timed), int(steps.ends.filter(before)["steps"].sum()))
    later = 0 if log.calls.is_empty() else int(steps.ends.filter(~before)["steps"].sum())
    if counted := log.steps_beyond_excerpt(shown):
        return counted + later, [
            f"The log shows {shown:,} steps before its summary, whose counts are those of about {counted:,}, so it "
            "was taken for a part of a longer one; if the number is wrong, add --assume steps=N."
        ]
    return (shown if log.calls.is_empty() and shown not in (0, marked) else None), []


def _all_calls(log: Log, steps: Steps, step_count: int | None, known: Facts) -> pl.DataFrame:
    calls = log.calls if log.running_totals else log.calls.with_columns(time_ms=refined_ms(known.gpus))
    calls = placed_lines(calls, log.startup, steps, log.summary).cast({"repeats": pl.Int64})
    if log.summary is None:
        return calls
    rows = calls_only_in(log.summary, log.calls)
    if log.summary_holds_totals:
        rows = rows.with_columns(time_ms=pl.lit(None, pl.Float64))
    return pl.concat([calls, placed_rows(rows, step_count, known.dp or known.gpus)], how="diagonal")


def _with_events(trace: Trace, calls: pl.DataFrame, log: Log, options: ReadOptions) -> Trace:
    named, assumed = named_groups(calls), options.assumed
    facts, roles = _with_named_groups(trace.facts, named, assumed) if named else (trace.facts, {})
    facts = with_traffic_facts(facts, calls)
    known = options.stated.overlay(facts).overlay(assumed)
    logs_tp = count(log.settings, "autotp_size") is not None or ("stage" not in log.settings and bool(assumed.tp))
    inference = Inference(_layout(known, assumed), known, logs_tp, _micro_batches(log, known))
    calls, groups = _with_groups(with_inferred_roles(calls, inference), named, roles, inference)
    trace = trace.replace(facts=facts, events=events_of(calls, known), groups=groups)
    replicas = trace.events.filter(
        pl.col("phase") == Phase.TRAINING, pl.col("group").is_in(groups.filter(name=Role.DP)["group"].implode())
    )
    return trace.replace(
        facts=facts.fill(Origin.DERIVED, params=params_of(replicas, trace, inference, log.settings)),
        ranks=pl.DataFrame({"rank": [0], "recorded": [True]}),
    )


def _with_named_groups(facts: Facts, named: dict[str, NamedGroup], assumed: Facts) -> tuple[Facts, dict[str, str]]:
    """Printed members outrank what was guessed from the config dump."""
    gpus = least_world_size(named)
    if facts.gpus is None or facts.origins["gpus"] == Origin.ASSUMED or gpus > facts.gpus:
        facts = facts.learn(Origin.DERIVED, gpus=gpus)
    if any(1 < len(group.ranks) < (facts.gpus or gpus) for group in named.values()):
        facts = facts.forget(*(name for name in ("tp", "pp") if facts.origins.get(name) != Origin.MEASURED))
    known = facts.overlay(assumed)
    roles = roles_of(named, known)
    return facts.fill(Origin.DERIVED, **sizes_of(named, roles, known.gpus or gpus)), roles


def _layout(known: Facts, assumed: Facts) -> Mesh | None:
    if known.lacks("gpus", "dp") == ["gpus", "dp"]:
        return None
    try:
        return mesh_of(known)
    except InputError:
        if len(assumed.lacks(*_LAYOUT_FACTS)) < len(_LAYOUT_FACTS):
            raise
        return None


def _with_groups(
    calls: pl.DataFrame, named: dict[str, NamedGroup], roles: dict[str, str], inference: Inference
) -> tuple[pl.DataFrame, pl.DataFrame]:
    members = pl.col("members").cast(pl.String)
    calls = calls.with_columns(role=pl.when(members.is_in(list(named))).then(members).otherwise("role"))
    keys = calls["role"].unique(maintain_order=True)
    rows = [named_group(named[key], roles[key]) if key in named else inferred_group(key, inference) for key in keys]
    groups = pl.DataFrame([row | {"group": number} for number, row in enumerate(rows)], schema=dict(GROUPS))
    by_key = groups.select("group", role=keys, group_name="name", group_size="size")
    return calls.join(by_key, on="role", how="left", maintain_order="left"), groups
