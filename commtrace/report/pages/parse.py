from commtrace.report.document import Document, Figure, Notes, section
from commtrace.report.sections.assumptions import facts_fields, inputs_table
from commtrace.report.sections.collectives import collectives_section, group_label
from commtrace.report.sections.run import run_text, step_figure, title_of
from commtrace.runtime.words import joined, listed
from commtrace.trace.facts import Origin
from commtrace.trace.parsed import Parsed


def lay_out(parsed: Parsed) -> Document:
    trace, rows = parsed.trace, parsed.rows
    named = set(trace.groups.filter(trace.groups["origin"] != Origin.ASSUMED)["name"])
    figures = [step_figure(parsed.step_stats, trace.facts.origins), Figure("run", run_text(parsed.run)), _input(parsed)]
    return Document(
        command="parse",
        title=title_of(trace.inputs),
        subtitle=run_text(parsed.run),
        answer=[_answer(parsed)],
        figures=[figure for figure in figures if figure and figure.value],
        sections=[
            collectives_section(rows, assumed_groups=set(trace.groups["name"]) - named),
            section(
                "The run",
                facts_fields("Its facts", parsed.run, trace.facts.origins),
                inputs_table(trace.inputs),
                Notes(trace.hints, "To learn more"),
            ),
        ],
        warnings=trace.warnings,
    )


def _answer(parsed: Parsed) -> str:
    if not (rows := parsed.rows):
        return "The input holds no collectives."
    groups = listed(list(dict.fromkeys(group_label(row.group, row.group_size) for row in rows)))
    operations = listed(list(dict.fromkeys(str(row.op) for row in rows)))
    derived = {row.source != Origin.MEASURED for row in rows}
    how = f", {'some' if False in derived else 'all'} derived from its settings" if True in derived else ""
    return f"The run's collectives are {operations} on {groups}{how}."


def _input(parsed: Parsed) -> Figure:
    files = parsed.trace.inputs
    used, skipped = sum(file.used or 0 for file in files), sum(file.skipped or 0 for file in files)
    formats = joined(dict.fromkeys(format for file in files for format in file.formats))
    return Figure(
        "input",
        title_of(files),
        joined((formats, used and f"{used:,} lines or records used, {skipped:,} skipped"), "; "),
    )
