"""The command line. Commands import what they need when they run, so that --help is quick."""

import signal
import sys
from typing import Annotated

import typer

import tensortach
from tensortach.base.errors import UserError
from tensortach.cli import (
    bench,
    compare,
    convert,
    gate,
    history,
    info,
    profile,
    race,
    report,
    run,
    sweep,
)

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command("race")(race.race_command)
app.command("profile")(profile.profile_command)
app.command("bench", cls=bench.BenchCommand)(bench.bench_command)
app.command("sweep")(sweep.sweep_command)
app.command("run")(run.run_command)
app.command("compare")(compare.compare_command)
app.command("gate")(gate.gate_command)
app.command("history")(history.history_command)
app.command("report")(report.report_command)
app.command("convert")(convert.convert_command)
app.command("info")(info.info_command)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"tensortach {tensortach.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Honest benchmarks for neural networks, and a fast engine for small ones."""


def main() -> None:
    # Unwinding, where the default is to die at once, removes workers and scratch files.
    for name in ("SIGTERM", "SIGHUP"):
        number = getattr(signal, name, None)
        if number and signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, lambda received, frame: sys.exit(128 + received))
    try:
        # Standing alone, typer prints the whole usage above an error. Only a bare command needs it.
        sys.exit(app(prog_name="tensortach", standalone_mode=not sys.argv[1:]) or 0)
    except (UserError, typer.TyperException) as error:
        message = getattr(error, "format_message", error.__str__)()
        print("tensortach:", *message.splitlines(), file=sys.stderr)
        sys.exit(2)
