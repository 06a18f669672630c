"""`tensortach bench`."""

from typing import Annotated, Any

from tensortach.base.errors import InputError
from tensortach.cli import model_options as options
from tensortach.cli.flags import argument, option
from tensortach.cli.help import Command

_PROGRESS = "--show-progress"
_SWITCH = dict.fromkeys(("true", "1", "yes", "on"), True)
_SWITCH |= dict.fromkeys(("false", "0", "no", "off", ""), False)


class BenchCommand(Command):
    """Lets --show-progress stand bare or take a value, which typer cannot declare."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        filled = [
            f"{word}=true" if word == _PROGRESS and following.startswith("-") else word
            for word, following in zip(args, [*args[1:], "-"], strict=False)
        ]
        return super().parse_args(ctx, filled)


def bench_command(
    model: Annotated[str | None, argument("MODEL", f"{options.MODEL_HELP} Or its folder.")] = None,
    named_model: Annotated[
        str | None, option("MODEL", "MODEL, given as an option.", "--model")
    ] = None,
    data: options.Data = None,
    batch_size: Annotated[int, option("N", "Samples per call.")] = 1,
    iterations: Annotated[int, option("N", "Timed batches; 0 is one pass over the data.")] = 0,
    warmup_iterations: Annotated[
        int, option("N", "Untimed batches.", "--warmup", "--warmup-iterations")
    ] = 0,
    framework: Annotated[
        str | None,
        option("NAME", "onnx, pytorch, openvino or tensortach. Default: the model's own."),
    ] = None,
    provider: Annotated[
        str | None,
        option("NAME", "A runtime, as for race; or cpu or cuda.", "--runtime", "--provider"),
    ] = None,
    device: Annotated[
        str | None, option("NAME", "cpu or cuda. Default: the runtime's, else cpu.")
    ] = None,
    precision: Annotated[
        str | None, option("NAME", f"{options.PRECISION_HELP}. Default: float32.")
    ] = None,
    threads: Annotated[
        int | None, option("N", "Threads for the runtime. Default: its own choice.")
    ] = None,
    shape: options.Shapes = None,
    save_path: Annotated[
        str | None, option("FILE", "Write the JSON here, not to stdout.", "--save", "--save-path")
    ] = None,
    show_progress: Annotated[
        str, option("[true|false]", "Show progress on stderr.", _PROGRESS)
    ] = "false",
) -> None:
    """Time a model on one runtime over a data set, and print JSON."""
    from tensortach.compat.sparseml.files import save_benchmark_results

    if (model is None) == (named_model is None):
        raise InputError("give one model, as MODEL or with --model")
    if show_progress.lower() not in _SWITCH:
        raise InputError(f"{_PROGRESS} takes true or false, not {show_progress!r}")
    arguments = {"precision": precision, "threads": threads, "shapes": shape or None}
    save_benchmark_results(
        model or named_model,
        data,
        batch_size,
        iterations,
        warmup_iterations,
        framework,
        provider,
        device,
        save_path,
        {key: value for key, value in arguments.items() if value is not None},
        _SWITCH[show_progress.lower()],
    )
