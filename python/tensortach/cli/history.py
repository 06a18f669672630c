"""`tensortach history`."""

import re
from typing import Annotated

import typer

from tensortach.base.errors import InputError
from tensortach.cli import regression_options as options
from tensortach.cli.report import Html, check_html, save_html
from tensortach.cli.suite_options import Filter


def history_command(
    pattern: Filter = None,
    machine: Annotated[
        str, typer.Option(metavar="TEXT", help="Only machines whose description has this text.")
    ] = "",
    every_project: Annotated[
        bool, typer.Option("--all", help="Every project, not just the current folder's.")
    ] = False,
    limit: Annotated[
        int, typer.Option(metavar="N", min=1, help="How many of the newest commits.")
    ] = 20,
    threshold: options.Threshold = "5",
    as_json: options.AsJson = False,
    as_markdown: options.AsMarkdown = False,
    unit: options.Unit = None,
    html: Html = None,
) -> None:
    """List the stored runs by commit, with trends and regressions."""
    from tensortach.base import git
    from tensortach.report.history import print_history, to_markdown
    from tensortach.report.sections.regressions import history_sections
    from tensortach.results.trends import trends
    from tensortach.results.units import parse_threshold

    view, fraction = options.View(as_json, as_markdown, unit), parse_threshold(threshold)
    check_html(html)
    try:
        names = re.compile(pattern) if pattern else None
    except (re.error, OverflowError, RecursionError) as error:
        raise InputError(f"--filter takes a regular expression: {error}") from error
    project = None if every_project else git.project()
    history = trends(project, names=names, machine=machine, limit=limit, threshold=fraction)
    view.show(history, print_history, to_markdown)
    if html:
        save_html(history_sections(history, unit), html)
