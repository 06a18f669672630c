"""`tensortach report`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from tensortach.base import file_kinds
from tensortach.base.errors import InputError
from tensortach.base.files import check_writable, write_atomically
from tensortach.base.text import counted
from tensortach.cli.flags import argument, option
from tensortach.cli.output import HTML_SUFFIXES, check_html, save_html
from tensortach.cli.regression_options import DEFAULT_THRESHOLD, Threshold

if TYPE_CHECKING:
    from tensortach.report.sections.trees import Peak


def report_command(
    files: Annotated[
        list[str], argument("FILE...", "Saved results or profiles, or files that compare reads.")
    ],
    output: Annotated[str, option("OUT", "A .html or .md file to write.", "--output", "-o")],
    threshold: Threshold = DEFAULT_THRESHOLD,
    peak_threads: Annotated[
        int | None,
        option(
            "THREADS",
            "Measure this machine's peak now, for profiles that stored none.",
            "--measure-peak",
        ),
    ] = None,
) -> None:
    """Make one page of saved results: HTML with charts, or Markdown."""
    from tensortach.report.files import sections_of
    from tensortach.report.rendering import to_markdown
    from tensortach.results.units import parse_threshold

    suffix, fraction = Path(output).suffix.lower(), parse_threshold(threshold)
    if suffix in HTML_SUFFIXES:
        check_html(output, files)
    elif suffix in (".md", ".markdown"):
        check_writable(output, files, file_kinds.MARKDOWN_REPORT)
    else:
        raise InputError(f"--output must end in .html or .md, and {output!r} does not")
    sections = sections_of(files, fraction, None if peak_threads is None else _peak(peak_threads))
    if suffix in HTML_SUFFIXES:
        save_html(sections, output)
    else:
        write_atomically(output, to_markdown(sections).encode())


def _peak(threads: int) -> Peak:
    from tensortach.measure.cpus import choose_cpus
    from tensortach.measure.machine import describe_machine
    from tensortach.racing.arguments import checked_threads
    from tensortach.racing.peak import measure_peak
    from tensortach.report.sections.common import describe
    from tensortach.report.sections.trees import Peak

    cpus = choose_cpus(checked_threads(threads))
    where = f"{counted(threads, 'thread')} of {describe(describe_machine(cpus))}"
    return Peak(measure_peak(threads, cpus), f"when this page was made, on {where}")
