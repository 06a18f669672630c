"""The options of the commands that time a pytest suite, or judge regressions."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

from tensortach.cli.flags import argument, option, switch

if TYPE_CHECKING:
    from tensortach.regression.request import SuiteRequest

DEFAULT_THRESHOLD, DEFAULT_TIMEOUT = "5", "60s"

Threshold = Annotated[
    str, option("PERCENT", "The smallest change that counts, in percent.", "--threshold")
]
Strict = Annotated[
    bool, switch("--strict", "Exit 3 if a benchmark is inconclusive or not comparable.")
]
Paths = Annotated[list[str], argument("PATH...", "pytest files, folders or node ids.")]
Filter = Annotated[str | None, option("REGEX", "Only benchmarks whose name matches.", "--filter")]
Setup = Annotated[
    str | None, option("COMMAND", "A shell command that builds each side, in a copy.", "--setup")
]
Threads = Annotated[int, option("N", "The CPUs that a benchmark may use.", "--threads")]
Timeout = Annotated[str, option("TIME", "The limit for set-up and the first call.", "--timeout")]


def request(paths: list[str], pattern: str | None, threads: int, timeout: str) -> SuiteRequest:
    from tensortach.regression.request import SuiteRequest
    from tensortach.results.units import parse_duration

    asked = SuiteRequest(paths, pattern, threads, parse_duration(timeout, "--timeout"))
    asked.check()
    return asked
