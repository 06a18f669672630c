"""`tensortach loadtest`."""

from typing import Annotated

import typer

from tensortach.cli import output
from tensortach.cli.flags import if_given, option
from tensortach.cli.race_options import RaceArguments, files_named, with_race_options


@with_race_options
def loadtest_command(
    arguments: RaceArguments,
    rate: Annotated[str | None, option("RATE", "Calls a second, such as 200 or 1kHz.")] = None,
    deadline: Annotated[
        str | None,
        option(
            "TIME",
            "The time by which each call must be answered, such as 500us. Default: misses are "
            "counted against --max-p99 or the period, and allowed.",
        ),
    ] = None,
    max_missed: Annotated[
        str | None, option("SHARE", "The deadlines that may be missed. Default: 0%.")
    ] = None,
    max_p99: Annotated[
        str | None,
        option(
            "TIME",
            "The budget for p99 latency, such as 50ms. Without --rate, search for the highest "
            "rate that holds it.",
            "--max-p99",
            "--max-latency",
        ),
    ] = None,
    duration: Annotated[
        str | None,
        option(
            "TIME",
            "How long each candidate is called. Default: 10s; in a search, 2s to 20s a rate.",
        ),
    ] = None,
    arrivals: Annotated[
        str | None, option("NAME", "periodic or poisson. Default: periodic; in a search, poisson.")
    ] = None,
    workers: Annotated[int, option("N", "Processes that take calls from one queue.")] = 1,
    max_batch: Annotated[
        int, option("N", "The most waiting calls that a worker runs together.")
    ] = 1,
    wait: Annotated[str, option("HOW", "sleep or spin, until the next call.")] = "sleep",
    as_json: output.AsJson = False,
    as_markdown: output.AsMarkdown = False,
    save: output.Save = None,
    html: output.Html = None,
) -> None:
    """Call a model on a schedule; count missed deadlines."""
    from tensortach.bench import loadtest
    from tensortach.report.load_test import print_load_test
    from tensortach.report.rendering import to_markdown
    from tensortach.report.sections.load_test import load_test_section
    from tensortach.results.load_verdict import exit_status
    from tensortach.results.units import parse_duration, parse_rate, parse_share

    out = output.Output(files_named(arguments), save, html, as_json, as_markdown)
    with output.model_prints_to_stderr():
        record = loadtest(
            **arguments,
            rate_per_s=if_given(parse_rate, rate, "--rate"),
            duration_s=if_given(parse_duration, duration, "--duration"),
            deadline_s=if_given(parse_duration, deadline, "--deadline"),
            max_missed=if_given(parse_share, max_missed, "--max-missed"),
            max_p99_s=if_given(parse_duration, max_p99, "--max-p99"),
            arrivals=arrivals,
            workers=workers,
            max_batch=max_batch,
            wait=wait,
        )
    out.deliver(
        record,
        print_load_test,
        load_test_section,
        lambda record: to_markdown([load_test_section(record)]),
    )
    raise typer.Exit(exit_status(record))
