"""`tensortach profile`."""

from typing import Annotated, Any

import typer

from tensortach.cli import model_options as options
from tensortach.cli import output, profile_program
from tensortach.cli.flags import argument, option


def profile_command(
    context: typer.Context,
    model: Annotated[
        list[str] | None,
        argument(
            "MODEL",
            f"{options.MODEL_HELP} Give two to compare them. A .py file with no :name is a "
            "program to run, and its arguments follow after --.",
        ),
    ] = None,
    runtime: Annotated[
        list[str] | None,
        option(
            "NAME",
            "tensortach, onnxruntime, tensorrt, openvino or torch; give two to compare them. "
            "Default: the model's own.",
        ),
    ] = None,
    precision: Annotated[
        list[str] | None,
        option("NAME", f"{options.PRECISION_HELP}; give two to compare them. Default: float32."),
    ] = None,
    nodes: Annotated[int, option("N", "How many of the costliest nodes or layers to print.")] = 10,
    batch_size: Annotated[int | None, option("N", "Samples per call. Default: 1.")] = None,
    threads: options.Threads = 1,
    device: options.Device = "cpu",
    shape: options.Shapes = None,
    value: options.Values = None,
    state: options.State = None,
    pooling: options.Pooling = None,
    data: options.Data = None,
    tokenizer: options.Tokenizer = None,
    module: profile_program.Module = None,
    memory: profile_program.Memory = False,
    trace: profile_program.Trace = None,
    as_json: output.AsJson = False,
    save: output.Save = None,
    html: output.Html = None,
) -> None:
    """Show where the time goes: in a model by node, or in a program by function."""
    words = model or []
    if command := profile_program.command_of(context, words, module):
        out = output.Output(command, save, html, as_json)
        raise typer.Exit(profile_program.run_profiled(command, memory, trace, out))

    from tensortach.cli.profile_model import profile_models
    from tensortach.models.loading import load_model

    def load(name: str) -> Any:
        values, pairs = options.parse_values(value), options.parse_state(state)
        return load_model(name, data, shape, None, values, batch_size, pairs, pooling, tokenizer)

    out = output.Output([*words, data], save, html, as_json)
    profile_models(words, load, runtime, precision, batch_size, threads, device, nodes, out)
