"""`tensortach compare`."""

from typing import Annotated

import typer

from tensortach.cli import regression_options as options
from tensortach.cli.report import Html, check_html, save_html

_SIDE = "A result file, or a commit that has a run in the history."


def compare_command(
    base: Annotated[str, typer.Argument(metavar="A", help=f"The base. {_SIDE}")],
    new: Annotated[str, typer.Argument(metavar="B", help=f"What is judged. {_SIDE}")],
    threshold: options.Threshold = "5",
    strict: options.Strict = False,
    as_json: options.AsJson = False,
    as_markdown: options.AsMarkdown = False,
    unit: options.Unit = None,
    html: Html = None,
) -> None:
    """Compare two saved runs or commits; exit 1 on a regression."""
    from tensortach.report.comparison import print_comparison, to_markdown
    from tensortach.report.sections.regressions import comparison_section
    from tensortach.results.comparison import exit_status
    from tensortach.results.sides import compare_named
    from tensortach.results.units import parse_threshold

    view = options.View(as_json, as_markdown, unit)
    check_html(html, [base, new])
    comparison = compare_named(base, new, parse_threshold(threshold))
    view.show(comparison, print_comparison, to_markdown)
    if html:
        save_html([comparison_section(comparison, unit)], html)
    raise typer.Exit(exit_status(comparison, strict))
