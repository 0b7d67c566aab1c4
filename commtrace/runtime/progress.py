"""Progress on standard error, shown only on a terminal and only for work that turns out to be long."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterator

_QUIET_S = 0.7


@contextlib.contextmanager
def progress(description: str, total: float | None) -> Iterator[Callable[[float], None]]:
    """Yields a function that takes the amount of work done since its last call."""
    if not sys.stderr.isatty():
        yield lambda amount: None
        return
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress

    bar = Progress(console=Console(stderr=True), transient=True)
    task = bar.add_task(escape(description), total=total)
    show_at_s = time.monotonic() + _QUIET_S

    def advance(amount: float) -> None:
        bar.advance(task, amount)
        if time.monotonic() > show_at_s:
            bar.start()

    try:
        yield advance
    finally:
        if bar.live.is_started:
            bar.stop()
