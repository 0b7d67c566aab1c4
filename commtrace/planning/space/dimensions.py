"""The space of a question: its dimensions and their values, by mode."""

import dataclasses
import itertools
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from commtrace.planning.question import Question
from commtrace.planning.recorded import Recorded
from commtrace.planning.space.automatic import automatic_values, balanced_layout, default_dimensions, gpu_counts
from commtrace.planning.space.candidate import LAYOUT, SCHEDULER, Candidate, fleet_of, pairs_of
from commtrace.planning.space.choices import AUTO, dimension_name, is_auto, key_name, value_of, values_of
from commtrace.runtime.errors import InputError, UsageError, blaming
from commtrace.runtime.files import parse_csv, read_text
from commtrace.runtime.values import Marks
from commtrace.trace.vocabulary import fact_value, terms

# Outermost first: what rules out most comes early, and what no rule reads comes last.
_FIRST = (
    "gpus",
    "global_batch",
    "tp",
    "cp",
    "pp",
    "etp",
    "ep",
    "micro_batch",
    "overlap_ep",
    "pipeline_schedule",
    "vpp",
    "zero",
)
_LAST = (
    "precision",
    "gpu",
    "recompute",
    "recompute_layers",
    "fabric",
    "node_gbps",
    "oversubscription",
    "nodes_per_rack",
    SCHEDULER,
)
# Columns of a shortlist that are for people.
_NOTES = ("#", "name", "note", "notes", "comment", "comments", "remarks")
_GRID_REACH = 4  # The GPU count goes this many times below and above the one that the question points to.
_SCALE_REACH = 16
_MAX_GPUS = 131_072


@dataclasses.dataclass(frozen=True)
class Space:
    dimensions: dict[str, list[Any]]
    chosen: frozenset[str]  # The dimensions whose values the user listed.

    @property
    def size(self) -> int:
        return math.prod(map(len, self.dimensions.values()))

    def with_recorded_layout(self, recorded: Recorded) -> Iterator[Candidate]:
        """The recorded layout on each GPU type and count. It is known to run, so it is always worth a trial."""
        held = {name: value for name, value in (recorded.values | recorded.layout).items() if name in self.dimensions}
        free = ("gpus", "gpu")
        fixed = {
            name: held[name] if name in held and (name not in self.chosen or held[name] in values) else values[0]
            for name, values in self.dimensions.items()
            if name not in free and (name in held or name not in LAYOUT)
        }
        if fixed.get("recompute") == "full" and "recompute_layers" in recorded.layout:
            fixed.setdefault("recompute_layers", recorded.layout["recompute_layers"])
        if all(fixed.get(name, value) == value for name, value in recorded.layout.items()):
            for hardware in itertools.product(*(self.dimensions[name] for name in free)):
                yield dict(zip(free, hardware, strict=True)) | fixed


def space_of(question: Question, recorded: Recorded, speed_up: float = 1.0) -> Space:
    """`speed_up` is how many times faster than the recorded setup the deadline asks for."""
    given = {dimension_name(name): choice for name, choice in question.space.items()}
    dimensions = {}
    for name, choice in (_defaults(question, recorded, given) | given).items():
        if not is_auto(choice):
            dimensions[name] = values_of(name, choice, recorded.catalog)
        elif name == "gpus":
            dimensions[name] = _automatic_counts(question, recorded, speed_up)
        else:
            dimensions[name] = automatic_values(name, recorded)
    if question.mix:
        single = [gpu for gpu in dimensions["gpu"] if not fleet_of(gpu).across]
        dimensions["gpu"] = list(dict.fromkeys(dimensions["gpu"] + pairs_of(single, question.mix)))
    order = [*_FIRST, *(name for name in dimensions if name not in _FIRST + _LAST), *_LAST]
    chosen = frozenset(name for name, choice in given.items() if not is_auto(choice))
    return Space({name: dimensions[name] for name in order if name in dimensions}, chosen)


def _defaults(question: Question, recorded: Recorded, given: dict[str, Any]) -> dict[str, Any]:
    fixed = {name: value for name, value in recorded.candidate.items() if name not in LAYOUT}
    fixed["gpu"] = recorded.offered_gpu
    if question.mode == "shortlist":
        if given:
            raise UsageError(f"a shortlist has no dimensions; make {next(iter(given))} one of its columns")
        return fixed
    if question.mode == "scale":
        return {"gpu": fixed["gpu"], "gpus": AUTO}
    if question.mode == "batch":
        unplaced = recorded.job and len(recorded.facts.lacks("tp", "pp", "step_s")) == 3
        layout = balanced_layout(fixed["gpus"]) if unplaced else {}
        return fixed | layout | {"global_batch": AUTO} | ({"micro_batch": AUTO} if recorded.job else {})
    partial = {"recompute": "full"} if "recompute_layers" in given else {}
    names = default_dimensions(recorded)
    if all(name in given for name in names if name in LAYOUT):  # A layout that is given whole keeps its settings too.
        names = [name for name in names if name in (*LAYOUT, "gpu", "gpus")]
    return fixed | dict.fromkeys(names, AUTO) | partial


def _automatic_counts(question: Question, recorded: Recorded, speed_up: float) -> list[int]:
    gpus = recorded.values["gpus"]
    if question.mode == "scale":
        return gpu_counts(recorded, gpus, min(_MAX_GPUS, gpus * _SCALE_REACH) if gpus < _MAX_GPUS else gpus)
    aim = min(gpus * speed_up, _MAX_GPUS)
    low, high = aim / _GRID_REACH, aim * _GRID_REACH
    if not recorded.is_real:
        # Speed is bought until every GPU has one sequence of the batch.
        wants_speed = question.objective == "time" or (question.budget and not question.objective)
        most = min(_MAX_GPUS, recorded.values["global_batch"]) if wants_speed else 0
        return gpu_counts(recorded, max(gpus / 2, aim / _GRID_REACH), max(aim * 2, most))
    if question.deadline:
        low /= 2  # Of the newest GPUs, far fewer meet it.
    elif question.budget:
        high *= _GRID_REACH  # A budget buys speed until the batch no longer divides.
    # The batch may not stretch to the aim, or the model not shrink to it, so the nearest that works stays in reach.
    most = recorded.facts.global_batch and recorded.facts.global_batch * gpus // recorded.complete({})["dp"]
    return gpu_counts(recorded, min(low, (most or low) / 2), max(high, gpus))


def read_shortlist(path: Path, recorded: Recorded) -> list[Candidate]:
    """One candidate per row. An empty cell keeps the recorded value."""
    sheet = parse_csv(read_text(path), str(path), lambda column: key_name(column) in (*terms(), SCHEDULER))
    candidates = []
    for line, row in sheet.rows:
        with blaming(f"{path}, line {line}"):
            candidates.append(_row_candidate(row, sheet.marks, recorded))
    if not candidates:
        raise InputError(f"{path}: there is no row under the header; add one for each plan")
    return candidates


def _row_candidate(row: dict[str, str], marks: Marks, recorded: Recorded) -> Candidate:
    cells = {dimension_name(column): text for column, text in row.items() if column not in ("dp", *_NOTES)}
    own = {name: value_of(name, text, recorded.catalog, marks) for name, text in cells.items()}
    values = recorded.candidate | own
    if "dp" in row:
        gpus = fact_value("dp", row["dp"], marks) * values["tp"] * values["cp"] * values["pp"]
        if own.setdefault("gpus", gpus) != gpus:
            raise UsageError(f"dp x tp x cp x pp is {gpus}, not gpus={own['gpus']}; leave one of them out")
    held = {name: values[name] for name in ("gpus", "global_batch") if name in values}
    return {"gpu": recorded.offered_gpu} | held | own
