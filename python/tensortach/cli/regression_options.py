"""The options of the commands that judge regressions."""

from typing import Annotated

import typer

DEFAULT_THRESHOLD = "5"

Threshold = Annotated[
    str,
    typer.Option(
        "--threshold", metavar="PERCENT", help="The smallest change that counts, in percent."
    ),
]
Strict = Annotated[
    bool, typer.Option("--strict", help="Exit 3 if a benchmark is inconclusive or not comparable.")
]
