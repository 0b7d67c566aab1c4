from collections.abc import Callable, Sequence

from commtrace.analysis.compare.results import Comparison, Side
from commtrace.analysis.wording import CAUSE_NAMES, counted
from commtrace.cli.terminal import print_fields, print_heading, print_list, print_table, print_text
from commtrace.runtime.units import format_bandwidth, format_bytes, format_number, format_percent, format_seconds
from commtrace.trace.facts import spell

_ROWS_SHOWN = 6


def show_comparison(comparison: Comparison) -> None:
    for sentence in comparison.verdict:
        print_text(sentence)
    print_heading("The runs")
    changes = ", ".join(f"{name} {_pair(_fact, pair)}" for name, pair in comparison.changed_facts.items())
    print_fields([("A", _side(comparison.a)), ("B", _side(comparison.b)), ("facts", changes or "the same")])
    _show_causes(comparison)
    _show_collectives(comparison)
    for note in comparison.notes:
        print_text(note)
    if predicted := comparison.predicted:
        low, high = format_seconds(predicted.step_low_s), format_seconds(predicted.step_high_s)
        outcome = {True: "; B is inside", False: "; B is outside", None: ""}[predicted.within_range]
        print_list(f"The prediction (likely {low} to {high}{outcome})", predicted.assumptions or ["No assumptions."])


def _fact(value: object) -> str:
    return "?" if value is None else spell(value)


def _pair(show: Callable[..., str], values: Sequence[object]) -> str:
    return " -> ".join(dict.fromkeys(map(show, values)))


def _side(side: Side) -> str:
    steps = f": median {format_seconds(side.steps.median_s)} of {counted(side.steady_steps, 'timed step')}"
    return side.name + steps * bool(side.steady_steps)


def _show_causes(comparison: Comparison) -> None:
    if not (comparison.causes and (step_s := comparison.a.steps.median_s)):
        return
    print_heading("What changed, per step")
    print_table(
        ["<cause", "change", "of A's step", "<"],
        (
            [
                CAUSE_NAMES[cause.name],
                "+" * (cause.change_s > 0) + format_seconds(cause.change_s),
                format_percent(cause.change_s / step_s, signed=True),
                "within the noise" * (cause.beyond_noise is False),
            ]
            for cause in comparison.causes
        ),
    )


def _show_collectives(comparison: Comparison) -> None:
    if comparison.collectives:
        print_heading("The collectives that changed most")
        print_table(
            ["<group", "<op", "calls", "mean size", "algbw", "exposed"],
            (
                [
                    *(call.group, call.op[:24], _pair(format_number, call.calls_per_step)),
                    *(_pair(format_bytes, call.size_bytes), _pair(format_bandwidth, call.algbw_bytes_per_s)),
                    _pair(format_seconds, call.exposed_s),
                ]
                for call in comparison.collectives[:_ROWS_SHOWN]
            ),
        )
    elif comparison.sizes:
        print_heading("The sizes that changed most")
        print_table(
            ["<group", "<op", "size", "median", "change"],
            (
                [
                    *(size.group, size.op, format_bytes(size.size_bytes), _pair(format_seconds, size.median_s)),
                    format_percent(size.median_s[1] / size.median_s[0] - 1, signed=True),
                ]
                for size in comparison.sizes[:_ROWS_SHOWN]
            ),
        )
