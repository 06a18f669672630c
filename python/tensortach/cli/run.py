"""`tensortach run`."""

from typing import Annotated

import typer

from tensortach.cli import output
from tensortach.cli import regression_options as options
from tensortach.cli.flags import option


def run_command(
    paths: options.Paths,
    repeat: Annotated[
        int | None, option("N", "Timings in each process. Default: 20; fewer if slow.")
    ] = None,
    warmup: Annotated[
        int | None, option("N", "Untimed calls in each process. Default: for 10 ms.")
    ] = None,
    pattern: options.Filter = None,
    save: output.Save = None,
    unit: output.Unit = None,
    threads: options.Threads = 1,
    timeout: options.Timeout = options.DEFAULT_TIMEOUT,
    as_json: output.AsJson = False,
) -> None:
    """Time the tests of a pytest suite, and add the run to the history."""
    from tensortach.regression.run import run_suite
    from tensortach.report.suite import print_suite
    from tensortach.results import history

    request = options.request(paths, pattern, threads, timeout)
    files = [str(file) for file, _ in request.places()]
    out = output.Output(files, save, as_json=as_json, unit=unit)
    history.check()
    root = request.root(needs_git=False)
    record = run_suite(request, root, repeat, warmup)
    try:
        history.store(record, root)
    finally:
        out.deliver(record, print_suite)
    if any(row["status"] == "failed" for row in record["measurements"]):
        raise typer.Exit(1)
