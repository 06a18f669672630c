"""`tensortach race`."""

from typing import Annotated

import typer

from tensortach.cli import output
from tensortach.cli.flags import if_given, option
from tensortach.cli.race_options import RaceArguments, files_named, with_race_options


@with_race_options
def race_command(
    arguments: RaceArguments,
    idle: Annotated[
        str | None, option("TIME", "Also time calls after a pause, such as 50ms.")
    ] = None,
    max_latency: Annotated[
        str | None, option("TIME", "The budget for p99 latency, such as 5ms.")
    ] = None,
    as_json: output.AsJson = False,
    save: output.Save = None,
    html: output.Html = None,
) -> None:
    """Time a model on each runtime and precision; say which to ship."""
    from tensortach.bench import race
    from tensortach.report.race import print_race
    from tensortach.report.sections.race import race_section
    from tensortach.results.units import parse_duration
    from tensortach.results.what_to_ship import misses_budget

    out = output.Output(files_named(arguments), save, html, as_json)
    with output.model_prints_to_stderr():
        record = race(
            **arguments,
            idle_s=if_given(parse_duration, idle, "--idle"),
            max_latency_s=if_given(parse_duration, max_latency, "--max-latency"),
        )
    out.deliver(record, print_race, race_section)
    has_failed = any(row["status"] == "failed" for row in record["measurements"])
    is_unwritten = arguments["export"] and not all(
        verdict["exported"] for verdict in record["verdicts"]
    )
    if has_failed or is_unwritten or any(map(misses_budget, record["verdicts"])):
        raise typer.Exit(1)
