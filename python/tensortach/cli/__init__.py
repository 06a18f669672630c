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
from tensortach.cli.help import Command

app = typer.Typer(
    add_completion=False,
    context_settings={"help_option_names": ["-h", "--help"]},
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command("race", cls=Command)(race.race_command)
app.command("profile", cls=Command)(profile.profile_command)
app.command("bench", cls=bench.BenchCommand)(bench.bench_command)
app.command("sweep", cls=Command)(sweep.sweep_command)
app.command("run", cls=Command)(run.run_command)
app.command("compare", cls=Command)(compare.compare_command)
app.command("gate", cls=Command)(gate.gate_command)
app.command("history", cls=Command)(history.history_command)
app.command("report", cls=Command)(report.report_command)
app.command("convert", cls=Command)(convert.convert_command)
app.command("info", cls=Command)(info.info_command)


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
        if context := getattr(error, "ctx", None):
            message += f"{'.' * (message[-1] not in '.?')} See `{context.command_path} -h`."
        print("tensortach:", *message.splitlines(), file=sys.stderr)
        sys.exit(2)
