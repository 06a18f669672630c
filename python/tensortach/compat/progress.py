"""Shows progress as a bar on a terminal, and as a few lines in a log."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tensortach.report.progress import progress_on_terminal

# Drawing is rare, because it evicts the timed code from the caches.
_BAR_GAP_S, _LINE_GAP_S = 0.1, 5.0


@contextmanager
def counting_steps(label: str, total: int | None, shown: bool) -> Iterator[Callable[[], None]]:
    """Yields the function to call after each step."""
    if not shown or sys.stderr is None:
        yield lambda: None
        return
    on_terminal, done, due = sys.stderr.isatty(), 0, 0.0
    with progress_on_terminal() as draw:

        def step() -> None:
            nonlocal done, due
            done += 1
            if time.monotonic() < due and done != total:
                return
            due = time.monotonic() + (_BAR_GAP_S if on_terminal else _LINE_GAP_S)
            text = f"{label}: {done}/{total}" if total else f"{label}: {done}"
            if on_terminal:
                draw(text, done / total if total else 0)
            else:
                print(text, file=sys.stderr, flush=True)

        yield step
