import json

from commtrace.planning.tuning import Tuning
from commtrace.report.document import PREDICTED, Code, Document, Figure, Notes, Row, Table, change, number, section
from commtrace.report.sections.assumptions import facts_fields
from commtrace.report.sections.run import run_text
from commtrace.runtime.units import format_bytes, format_seconds
from commtrace.runtime.words import counted, joined
from commtrace.trace.facts import spell


def lay_out(tuning: Tuning) -> Document:
    before, after = format_seconds(tuning.baseline_step_s), format_seconds(tuning.step_s)
    likely = f"likely {format_seconds(tuning.step_low_s)} to {format_seconds(tuning.step_high_s)}"
    if tuning.changes:
        answer = (
            f"With {counted(len(tuning.changes), 'change')}, a step would take {after} ({likely}) against {before}."
        )
    else:
        answer = f"None of the {tuning.trials:,} combinations that were tried shortens the step of {before}."
    needed_bytes = tuning.changes[-1].memory_bytes if tuning.changes else tuning.baseline_memory_bytes
    room = f"now {format_bytes(tuning.baseline_memory_bytes)}"
    room = f"of {format_bytes(tuning.usable_bytes)}; {room}" if tuning.usable_bytes else room
    config = (f"{key}: {'remove' if value is None else json.dumps(value)}" for key, value in tuning.config.items())
    return Document(
        command="tune",
        title=f"Settings for {tuning.framework}",
        subtitle=run_text(tuning.run),
        answer=[
            answer,
            *(
                ["That gain is within the error."]
                if tuning.step_s < tuning.baseline_step_s < tuning.step_high_s
                else []
            ),
        ],
        figures=[Figure("memory per GPU", format_bytes(needed_bytes), room, PREDICTED)] if needed_bytes else [],
        sections=[
            section("Changes", _table(tuning), tag=PREDICTED),
            section(
                "What to set",
                Code("In the DeepSpeed config", "\n".join(config)),
                Code("Add", " \\\n".join(tuning.add)),
                Code("Remove", "\n".join(tuning.remove)),
                Code("Environment", "\n".join(f"{name}={value}" for name, value in tuning.environment.items())),
            ),
            section("Assumptions", Notes(tuning.assumptions), facts_fields("The recorded run", tuning.run, {})),
        ],
        warnings=tuning.warnings,
    )


def _table(tuning: Tuning) -> Table:
    def spelled(value: object) -> str:
        values = value if isinstance(value, list) else [value]
        return joined("unset" if each is None else spell(each) for each in values)

    rows: list[Row] = [
        [
            *(one.key.replace("zero_optimization.", ""), spelled(one.before), spelled(one.to)),
            *(number(one.saved_s, format_seconds), change(-one.saved_s / tuning.baseline_step_s)),
            number(one.memory_bytes, format_bytes),
        ]
        for one in tuning.changes
    ]
    note = "Each is on top of those above it." if len(rows) > 1 else ""
    return Table(["<key", "<from", "<to", "saves", "step", "memory?"], rows, note=note)
