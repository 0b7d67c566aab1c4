"""The published training runs and what-if pairs in measurements/, as run facts."""

import csv
from pathlib import Path
from typing import NamedTuple

from commtrace.trace.facts import FACT_NAMES, MODEL_FACTS, Facts
from commtrace.trace.vocabulary import facts_from

MEASUREMENTS = Path(__file__).with_name("measurements")


class Run(NamedTuple):
    name: str
    source: str
    facts: Facts
    row: dict[str, str]

    @property
    def family(self) -> str:
        """One model and one software release."""
        return self.name.partition("/")[0]


class WhatIf(NamedTuple):
    kind: str
    recorded: Run
    target: Run

    @property
    def changes(self) -> Facts:
        """A blank beside a recorded value is the framework's usual setting."""
        recorded, target = self.recorded.facts, self.target.facts
        usual = {name: 1 for name in ("vpp", "zero") if getattr(recorded, name) is not None}
        return facts_from(usual).overlay(target.forget("step_s", *MODEL_FACTS, "framework", "lora_rank"))


def _rows(name: str) -> list[dict[str, str]]:
    with (MEASUREMENTS / name).open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def measured_runs() -> dict[str, Run]:
    """One team's repositories are one source."""
    return {
        row["run"]: Run(
            row["run"],
            row["source_repo"].partition("/")[0].removesuffix("-NeMo"),
            facts_from({name: text for name, text in row.items() if text and name in FACT_NAMES}),
            row,
        )
        for row in _rows("runs.csv")
    }


def measured_what_ifs() -> list[WhatIf]:
    """FSDP runs on a new GPU come twice: also as a ZeRO-3 log shows them, with a parameter count but no shape."""
    runs = measured_runs()
    pairs = [WhatIf(row["kind"], runs[row["recorded"]], runs[row["target"]]) for row in _rows("what_ifs.csv")]
    return pairs + [
        WhatIf("gpu, shape unknown", _without_shape(pair.recorded), pair.target)
        for pair in pairs
        if pair.kind == "dense gpu" and pair.recorded.facts.framework == "composer-fsdp"
    ]


def _without_shape(run: Run) -> Run:
    facts = run.facts
    params = 12 * facts.layers * facts.hidden**2 + facts.vocab * facts.hidden
    return run._replace(facts=facts.forget(*MODEL_FACTS).overlay(facts_from({"params": params})))
