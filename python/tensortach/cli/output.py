"""The options that say where a command's result goes, and the code that sends it there."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from tensortach.base import file_kinds
from tensortach.base.errors import InputError
from tensortach.base.files import check_writable, expanded, write_atomically
from tensortach.base.optional import require
from tensortach.cli.flags import option, switch

if TYPE_CHECKING:
    from tensortach.report.page import Section

HTML_SUFFIXES = (".html", ".htm")

AsJson = Annotated[bool, switch("--json", "Print JSON in place of the table.")]
AsMarkdown = Annotated[bool, switch("--markdown", "Print Markdown, for a pull request.")]
Save = Annotated[str | None, option("FILE", "Also write the JSON to this file.", "--save")]
Html = Annotated[str | None, option("FILE", "Also write a report with charts.", "--html")]
Unit = Annotated[
    str | None, option("UNIT", "s, ms, us or ns. Default: what suits each time.", "--unit")
]


@dataclass(frozen=True)
class Output:
    """A command's output options. Making one checks them, so make it before the long work.

    `inputs` are the files that the command reads, which no output may replace.
    """

    inputs: Sequence[str | None] = ()
    save: str | None = None
    html: str | None = None
    as_json: bool = False
    as_markdown: bool = False
    unit: str | None = None

    def __post_init__(self) -> None:
        from tensortach.results.units import check_unit

        if self.as_json and self.as_markdown:
            raise InputError("give --json or --markdown, not both")
        check_unit(self.unit)
        if self.save is not None:
            check_writable(self.save, [*filter(None, self.inputs)])
        check_html(self.html, self.inputs, self.save)

    def deliver(
        self,
        record: Mapping[str, object],
        print_text: Callable[..., None],
        to_sections: Callable[..., Section | list[Section]] | None = None,
        to_markdown: Callable[..., str] | None = None,
    ) -> None:
        """Save the record, print it and write its page. If one of these fails, the others run.

        Each view is called with the record, and with `unit` if one was given.
        """
        from tensortach.results import storage

        in_unit: dict[str, Any] = {"unit": self.unit} if self.unit else {}
        with contextlib.ExitStack() as steps:  # They run from the last to the first.
            if (html := self.html) and to_sections:
                steps.callback(lambda: save_html(to_sections(record, **in_unit), html))
            if self.as_json:
                steps.callback(sys.stdout.write, storage.to_json(record))
            elif self.as_markdown and to_markdown:
                steps.callback(sys.stdout.write, to_markdown(record, **in_unit))
            else:
                steps.callback(print_text, record, **in_unit)
            if self.save is not None:
                storage.save(record, self.save)


def model_prints_to_stderr() -> contextlib.AbstractContextManager[object]:
    """Keep what a user's model prints from mixing with the result."""
    return contextlib.redirect_stdout(sys.stderr)


def check_html(
    html: str | None, inputs: Sequence[str | None] = (), other_output: str | Path | None = None
) -> None:
    """Refuse, before the long work, a page that could not be written after it."""
    if html is None:
        return
    if Path(html).suffix.lower() not in HTML_SUFFIXES:
        raise InputError(f"--html must end in .html, and {html!r} does not")
    check_writable(html, [*filter(None, inputs)], file_kinds.HTML_REPORT)
    if other_output and expanded(other_output).resolve() == expanded(html).resolve():
        raise InputError(f"cannot write {html}: the results go there too")
    require("matplotlib")


def save_html(sections: Section | list[Section], path: str) -> None:
    from tensortach.report.rendering import to_html

    write_atomically(path, to_html(sections if isinstance(sections, list) else [sections]).encode())
