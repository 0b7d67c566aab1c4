"""A running job in a terminal."""

import contextlib
from collections import deque
from collections.abc import Callable, Iterator

from commtrace.analysis.watch import Update
from commtrace.runtime.units import format_percent, format_seconds
from commtrace.runtime.words import joined, printable

_STEPS_SHOWN, _BAR_WIDTH = 12, 30


def line_of(update: Update) -> str:
    parts = (
        update.step is not None and f"step {update.step:,}",
        update.step_s and format_seconds(update.step_s),
        update.comm_share is not None and f"comm {format_percent(update.comm_share)}",
        update.alert and f"{update.alert.upper()}: {update.message}",
    )
    return printable(joined(parts, "  "))


@contextlib.contextmanager
def live_view() -> Iterator[Callable[[Update], None]]:
    """The last steps are redrawn in place, as bars. Alerts stay above them."""
    from rich.live import Live
    from rich.text import Text

    steps: deque[Update] = deque(maxlen=_STEPS_SHOWN)

    def bars() -> Text:
        shown = list(steps)
        longest_s = max((each.step_s or 0 for each in shown), default=0)
        lines = (
            f"{'█' * round(_BAR_WIDTH * (each.step_s or 0) / longest_s):{_BAR_WIDTH}}  {line_of(each)}"
            for each in shown
        )
        return Text("\n".join(lines) or "Waiting for a step.", no_wrap=True, overflow="ellipsis")

    def show(update: Update) -> None:
        if update.alert:
            live.console.print(Text(line_of(update), "bold red"))
        if update.step_s:
            steps.append(update)

    with Live(get_renderable=bars) as live:
        yield show
