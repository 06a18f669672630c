"""`tensortach profile`."""

import contextlib
import sys
from typing import Annotated

import typer

from tensortach.cli import model_options as options
from tensortach.cli import output


def profile_command(
    model: Annotated[str, typer.Argument(metavar="MODEL", help=options.MODEL_HELP)],
    runtime: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="tensortach, onnxruntime, tensorrt, openvino or torch. Default: the model's own.",
        ),
    ] = None,
    precision: Annotated[
        str, typer.Option(metavar="NAME", help=f"{options.PRECISION_HELP}.")
    ] = "float32",
    batch_size: Annotated[
        int | None, typer.Option(metavar="N", help="Samples per call. Default: 1.")
    ] = None,
    threads: options.Threads = 1,
    device: options.Device = "cpu",
    shape: options.Shapes = None,
    value: options.Values = None,
    state: options.State = None,
    pooling: options.Pooling = None,
    data: options.Data = None,
    as_json: output.AsJson = False,
    save: output.Save = None,
    html: output.Html = None,
) -> None:
    """Show where a model's time goes, by operator."""
    from tensortach.models.loading import load_model
    from tensortach.racing.operators import profile_operators
    from tensortach.report.operators import print_profile
    from tensortach.report.sections.profiles import operators_section

    out = output.Output([model, data], save, html, as_json)
    with contextlib.redirect_stdout(sys.stderr):
        values, pairs = options.parse_values(value), options.parse_state(state)
        loaded = load_model(model, data, shape, None, values, batch_size, pairs, pooling)
        profile = profile_operators(loaded, runtime, precision, batch_size, threads, device)
    out.deliver(profile, print_profile, lambda: [operators_section(profile)])
