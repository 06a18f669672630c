"""`tensortach bisect`."""

import functools
import sys
from typing import Annotated

import typer

from tensortach.cli import output
from tensortach.cli import regression_options as options
from tensortach.cli.flags import option


def bisect_command(
    paths: options.Paths,
    good: Annotated[str, option("REV", "A commit from before the slowdown.")],
    bad: Annotated[
        str | None, option("REV", "A commit from after it. Default: the working tree.")
    ] = None,
    setup: options.Setup = None,
    pattern: options.Filter = None,
    threshold: options.Threshold = options.DEFAULT_THRESHOLD,
    threads: options.Threads = 1,
    timeout: options.Timeout = options.DEFAULT_TIMEOUT,
    as_json: output.AsJson = False,
    save: output.Save = None,
    unit: output.Unit = None,
    html: output.Html = None,
) -> None:
    """Find the commit that slowed a benchmark; exit 3 if none is found."""
    from tensortach.regression.bisect import bisect
    from tensortach.report.bisection import bisection_section, print_bisection
    from tensortach.results.bisection import exit_status
    from tensortach.results.units import parse_threshold

    out = output.Output(save=save, html=html, as_json=as_json, unit=unit)
    request = options.request(paths, pattern, threads, timeout)
    announce = functools.partial(print, file=sys.stderr)
    found = bisect(request, good, bad, parse_threshold(threshold), setup, announce)
    out.deliver(found, print_bisection, bisection_section)
    raise typer.Exit(exit_status(found))
