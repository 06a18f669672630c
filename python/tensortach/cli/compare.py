"""`tensortach compare`."""

import gc
from typing import Annotated

import typer

from tensortach.cli import output
from tensortach.cli import regression_options as options
from tensortach.cli.flags import argument

_SIDE = "A result file, or a commit that has a run in the history."


def compare_command(
    base: Annotated[str, argument("A", f"The base. {_SIDE}")],
    new: Annotated[str, argument("B", f"The new run. {_SIDE}")],
    threshold: options.Threshold = options.DEFAULT_THRESHOLD,
    strict: options.Strict = False,
    as_json: output.AsJson = False,
    as_markdown: output.AsMarkdown = False,
    unit: output.Unit = None,
    html: output.Html = None,
) -> None:
    """Compare two saved runs or commits; exit 1 on a regression."""
    from tensortach.report.comparison import print_comparison, to_markdown
    from tensortach.report.sections.regressions import comparison_section
    from tensortach.results.compare_arguments import compare_named
    from tensortach.results.comparison import exit_status
    from tensortach.results.units import parse_threshold

    out = output.Output([base, new], html=html, as_json=as_json, as_markdown=as_markdown, unit=unit)
    # A large file becomes millions of objects with no cycles. Scanning them is a third of the time.
    gc.disable()
    try:
        comparison = compare_named(base, new, parse_threshold(threshold))
        out.deliver(comparison, print_comparison, comparison_section, to_markdown)
    finally:
        gc.enable()
    raise typer.Exit(exit_status(comparison, strict))
