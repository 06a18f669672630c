"""`tensortach profile` of a script or a module."""

from __future__ import annotations

import re
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tensortach.base.errors import InputError
from tensortach.base.files import check_writable, expanded, open_regular, write_atomically
from tensortach.cli import output
from tensortach.cli.flags import option, refuse, switch
from tensortach.cli.help import Command

if TYPE_CHECKING:
    from tensortach.profiling.records import ProgramProfile
    from tensortach.report.page import Section

Module = Annotated[
    str | None, option("NAME", "Run this module, as python -m does.", "--module", "-m")
]
Memory = Annotated[
    bool, switch("--memory", "For a program: also find the lines that held its peak.")
]
Trace = Annotated[
    str | None, option("FILE", "For a program: also write a Chrome trace.", "--trace")
]
_OPTIONS = {"model", "module", "memory", "trace", "as_json", "save", "html"}
_MODULE = re.compile(r"-m|--module\b")
_OWN_ARGUMENTS = "A program's own arguments go after --"


class ProfileCommand(Command):
    """Says where a program's arguments go, when it meets an option that is not ours."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        has_program = any(word.lower().endswith(".py") or _MODULE.match(word) for word in args)
        try:
            return super().parse_args(ctx, args)
        except typer.TyperException as error:
            if not (has_program and hasattr(error, "possibilities")):
                raise
            text = error.format_message()
            raise InputError(f"{text}{'.' * (text[-1] not in '.?')} {_OWN_ARGUMENTS}") from error


def command_of(context: typer.Context, words: Sequence[str], module: str | None) -> list[str]:
    """Return Python's arguments if a program is to be profiled, or none for a model."""
    if not words and module is None:
        context.fail("Missing argument 'MODEL'.")
    if module is None and not words[0].lower().endswith(".py"):
        refuse(context, ("memory", "trace"), "a program: a .py file, or -m MODULE")
        return []
    purpose = f"a model, which is named as FILE.py:NAME. {_OWN_ARGUMENTS}"
    refuse(context, context.params.keys() - _OPTIONS, purpose)
    if module is not None:
        return ["-m", module, *words]
    try:
        open_regular(words[0]).close()
    except OSError as error:
        raise InputError(f"cannot run {words[0]}: {error.strerror or error}") from error
    return [str(expanded(words[0])) if words[0].startswith("~") else words[0], *words[1:]]


def run_profiled(command: list[str], memory: bool, trace: str | None, out: output.Output) -> int:
    """Profile a program, deliver the results, and return the program's exit status."""
    from tensortach.profiling.program.profile import profile_program
    from tensortach.profiling.program.table import program_lines
    from tensortach.profiling.trace import trace_json

    if trace is not None:
        check_writable(trace, command)
        if expanded(trace).resolve() in [expanded(f).resolve() for f in (out.save, out.html) if f]:
            raise InputError(f"cannot write {trace}: the results go there too")
    # With --json our output must be all that stdout holds.
    profile, tracks = profile_program(command, memory, sys.stderr.fileno() if out.as_json else None)
    try:
        out.deliver(profile, lambda found: print(*program_lines(found), sep="\n"), _section)
    finally:
        if trace is not None:
            text = trace_json(tracks, profile["timeline"]["dropped_events"])
            write_atomically(trace, text.encode())
    return profile["exit_status"]


def _section(profile: ProgramProfile) -> Section:
    from tensortach.report.sections.program import program_section

    return program_section(profile)
