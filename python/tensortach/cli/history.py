"""`tensortach history`."""

from typing import Annotated

import typer

from tensortach.cli import output
from tensortach.cli import regression_options as options
from tensortach.cli.flags import option, switch


def history_command(
    pattern: options.Filter = None,
    machine: Annotated[str, option("TEXT", "Only machines whose description has this text.")] = "",
    every_project: Annotated[
        bool, switch("--all", "Every project, not just the current folder's.")
    ] = False,
    limit: Annotated[
        int, typer.Option(metavar="N", min=1, help="How many commits to show, from the newest.")
    ] = 20,
    threshold: options.Threshold = options.DEFAULT_THRESHOLD,
    as_json: output.AsJson = False,
    as_markdown: output.AsMarkdown = False,
    unit: output.Unit = None,
    html: output.Html = None,
) -> None:
    """List the stored runs by commit, with trends and regressions."""
    from tensortach.base import git
    from tensortach.report.history import print_history, to_markdown
    from tensortach.report.sections.regressions import history_sections
    from tensortach.results.trends import trends
    from tensortach.results.units import parse_pattern, parse_threshold

    out = output.Output(html=html, as_json=as_json, as_markdown=as_markdown, unit=unit)
    fraction = parse_threshold(threshold)
    names = parse_pattern(pattern, "--filter")
    project = None if every_project else git.project()
    history = trends(project, names=names, machine=machine, limit=limit, threshold=fraction)
    out.deliver(history, print_history, history_sections, to_markdown)
