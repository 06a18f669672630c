"""`tensortach report`, and the `--html` of other commands."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tensortach.base.errors import InputError
from tensortach.base.files import check_writable, expanded, write_atomically
from tensortach.cli.regression_options import Threshold

if TYPE_CHECKING:
    from tensortach.report.page import Section
    from tensortach.report.sections.profiles import Peak

Html = Annotated[
    str | None, typer.Option("--html", metavar="FILE", help="Also write a report with charts.")
]

_HTML, _MARKDOWN = (".html", ".htm"), (".md", ".markdown")


def report_command(
    files: Annotated[
        list[str],
        typer.Argument(
            metavar="FILE...", help="Saved results or profiles, or files that compare reads."
        ),
    ],
    output: Annotated[
        str, typer.Option("--output", "-o", metavar="OUT", help="A .html or .md file to write.")
    ],
    threshold: Threshold = "5",
    peak_threads: Annotated[
        int | None,
        typer.Option(
            "--measure-peak",
            metavar="THREADS",
            help="Measure this machine's peak now, for profiles that stored none.",
        ),
    ] = None,
) -> None:
    """Make one page of saved results: HTML with charts, or Markdown."""
    from tensortach.report.files import sections_of
    from tensortach.report.rendering import to_markdown
    from tensortach.results.units import parse_threshold

    suffix, fraction = Path(output).suffix.lower(), parse_threshold(threshold)
    if suffix in _HTML:
        check_html(output, files)
    elif suffix in _MARKDOWN:
        check_writable(output, files)
    else:
        raise InputError(f"--output must end in .html or .md, and {output!r} does not")
    sections = sections_of(files, fraction, None if peak_threads is None else _peak(peak_threads))
    if suffix in _HTML:
        save_html(sections, output)
    else:
        write_atomically(output, to_markdown(sections).encode())


def check_html(
    html: str | None, inputs: Sequence[str | None] = (), output: str | Path | None = None
) -> None:
    """Before the long work. `output` is another file that the command is to write."""
    if html is None:
        return
    from tensortach.base.optional import require

    if Path(html).suffix.lower() not in _HTML:
        # So that `--html model.onnx`, with the file's name forgotten, overwrites nothing.
        raise InputError(f"--html must end in .html, and {html!r} does not")
    check_writable(html, [path for path in inputs if path])
    if output and expanded(output).resolve() == expanded(html).resolve():
        raise InputError(f"cannot write {html}: the results go there too")
    require("matplotlib")


def save_html(sections: Sequence[Section], path: str) -> None:
    from tensortach.report.rendering import to_html

    write_atomically(path, to_html(sections).encode())


def _peak(threads: int) -> Peak:
    from tensortach.measure.cpus import choose_cpus
    from tensortach.measure.machine import describe_machine
    from tensortach.racing.arguments import checked_threads
    from tensortach.racing.peak import measure_peak
    from tensortach.report.page import counted
    from tensortach.report.sections.common import describe
    from tensortach.report.sections.profiles import Peak

    cpus = choose_cpus(checked_threads(threads))
    where = f"{counted(threads, 'thread')} of {describe(describe_machine(cpus))}"
    return Peak(measure_peak(threads, cpus), f"when this page was made, on {where}")
