"""The options of the commands that judge regressions, and how their results leave."""

import io
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Annotated

import typer

from tensortach.base.errors import InputError

Threshold = Annotated[
    str,
    typer.Option(
        "--threshold", metavar="PERCENT", help="The smallest change that counts, in percent."
    ),
]
Strict = Annotated[
    bool, typer.Option("--strict", help="Exit 3 if a benchmark is inconclusive or not comparable.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON in place of the table.")]
AsMarkdown = Annotated[bool, typer.Option("--markdown", help="Print Markdown, for a pull request.")]
Unit = Annotated[
    str | None,
    typer.Option("--unit", metavar="UNIT", help="s, ms, us or ns. Default: what suits each time."),
]


@dataclass(frozen=True)
class View:
    """Making one checks the options, so do it before the work."""

    as_json: bool
    as_markdown: bool
    unit: str | None

    def __post_init__(self) -> None:
        from tensortach.results.units import check_unit

        if self.as_json and self.as_markdown:
            raise InputError("give --json or --markdown, not both")
        check_unit(self.unit)

    def show(
        self,
        document: Mapping[str, object],
        print_text: Callable[..., None],
        to_markdown: Callable[..., str],
    ) -> None:
        from tensortach.results.storage import to_json

        if isinstance(sys.stdout, io.TextIOWrapper):
            # A name that the terminal cannot encode must not cost the result.
            sys.stdout.reconfigure(errors="backslashreplace")
        if self.as_json:
            sys.stdout.write(to_json(document))
        elif self.as_markdown:
            sys.stdout.write(to_markdown(document, unit=self.unit))
        else:
            print_text(document, unit=self.unit)
