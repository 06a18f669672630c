"""A progress bar on stderr, shown only on a terminal."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from tensortach.base.text import printable
from tensortach.measure.schedule import Progress


@contextmanager
def progress_on_terminal() -> Iterator[Progress]:
    if sys.stderr is None or not sys.stderr.isatty():
        yield lambda activity, fraction: None
        return
    from rich import console, progress

    # No refresh thread: it would draw while a worker is being timed.
    with progress.Progress(
        progress.BarColumn(),
        progress.TextColumn("{task.description}", markup=False),
        console=console.Console(stderr=True),
        auto_refresh=False,
        transient=True,
        redirect_stdout=False,
    ) as bar:
        task = bar.add_task("preparing", total=1)
        yield lambda activity, fraction: bar.update(
            task, description=printable(activity), completed=fraction, refresh=True
        )
