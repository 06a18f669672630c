"""`tensortach run`."""

from functools import partial
from typing import Annotated

import typer

from tensortach.cli import model_options, regression_options
from tensortach.cli import suite_options as options


def run_command(
    paths: options.Paths,
    repeat: Annotated[
        int | None,
        typer.Option(metavar="N", help="Samples in each process. Default: 20; fewer if slow."),
    ] = None,
    warmup: Annotated[
        int | None,
        typer.Option(metavar="N", help="Untimed calls in each process. Default: for 10 ms."),
    ] = None,
    pattern: options.Filter = None,
    save: model_options.Save = None,
    unit: regression_options.Unit = None,
    threads: options.Threads = 1,
    timeout: options.Timeout = "60s",
    as_json: model_options.AsJson = False,
) -> None:
    """Time the tests of a pytest suite, and add the run to the history."""
    from tensortach.regression.run import run_suite
    from tensortach.report.suite import print_suite
    from tensortach.results import history
    from tensortach.results.units import check_unit

    request = options.request(paths, pattern, threads, timeout)
    check_unit(unit)
    model_options.check_save(save, [str(file) for file, _ in request.places()])
    history.check()
    root = request.root(needs_git=False)
    record = run_suite(request, root, repeat, warmup)
    try:
        history.store(record, root)
    finally:
        model_options.deliver(record, save, as_json, partial(print_suite, unit=unit))
    if any(row["status"] == "failed" for row in record["measurements"]):
        raise typer.Exit(1)
