"""`tensortach gate`."""

import functools
from typing import Annotated

import typer

from tensortach.base.errors import InputError
from tensortach.cli import model_options, output
from tensortach.cli import regression_options as options
from tensortach.cli.flags import argument, option, refuse

_FOR_SUITES = ("pattern", "timeout")
_FOR_MODELS = (
    *("max_drift", "runtime", "precision", "batch_size"),
    *("shape", "value", "state", "pooling", "data", "tokenizer"),
)


def gate_command(
    context: typer.Context,
    paths: Annotated[
        list[str], argument("PATH...", "pytest files, folders or node ids; or a model file.")
    ],
    base: Annotated[str, option("REV", "The commit to compare with.")],
    setup: options.Setup = None,
    pattern: options.Filter = None,
    threshold: options.Threshold = options.DEFAULT_THRESHOLD,
    strict: options.Strict = False,
    accept: Annotated[
        str | None, option("REGEX", "Show, but do not fail on, regressions of these names.")
    ] = None,
    threads: options.Threads = 1,
    timeout: options.Timeout = options.DEFAULT_TIMEOUT,
    max_drift: Annotated[str, option("SHARE", "How far a model's outputs may move.")] = "1%",
    runtime: Annotated[
        str | None, option("NAME", "What runs a model. Default: its own runtime.")
    ] = None,
    precision: Annotated[str, option("NAME", f"{model_options.PRECISION_HELP}.")] = "float32",
    batch_size: Annotated[
        int | None, option("N", "A model's samples per call. Default: 1.")
    ] = None,
    shape: model_options.Shapes = None,
    value: model_options.Values = None,
    state: model_options.State = None,
    pooling: model_options.Pooling = None,
    data: model_options.Data = None,
    tokenizer: model_options.Tokenizer = None,
    as_json: output.AsJson = False,
    as_markdown: output.AsMarkdown = False,
    save: output.Save = None,
    unit: output.Unit = None,
    html: output.Html = None,
) -> None:
    """Time a commit and the working tree; exit 1 on a regression."""
    from tensortach.regression.gate import gate
    from tensortach.regression.model_versions import names_model
    from tensortach.report.comparison import print_comparison, to_markdown
    from tensortach.report.sections.regressions import comparison_section
    from tensortach.results.comparison import accept_regressions, exit_status
    from tensortach.results.units import parse_pattern, parse_share, parse_threshold

    out = output.Output([data], save, html, as_json, as_markdown, unit)
    fraction, accepted = parse_threshold(threshold), parse_pattern(accept, "--accept")
    if any(map(names_model, paths)):
        from tensortach.models.loading import load_model
        from tensortach.regression.model_gate import ModelRequest, gate_model

        if len(paths) > 1:
            raise InputError("a model is gated alone: run the gate once for each model or suite")
        refuse(context, _FOR_SUITES, "a pytest suite, and not for a model")
        load = functools.partial(
            load_model,
            data=data,
            shapes=shape,
            values=model_options.parse_values(value),
            batch_size=batch_size,
            state=model_options.parse_state(state),
            pooling=pooling,
            tokenizer=tokenizer,
        )
        limit = parse_share(max_drift, "--max-drift")
        request = ModelRequest(paths[0], load, runtime, precision, batch_size, threads, limit)
        with output.model_prints_to_stderr():
            comparison = gate_model(request, base, fraction, setup)
    else:
        suite = options.request(paths, pattern, threads, timeout)
        refuse(context, _FOR_MODELS, "a model file, and not for a pytest suite")
        comparison = gate(suite, base, fraction, setup)
    if accepted:
        accept_regressions(comparison, accepted)
    out.deliver(comparison, print_comparison, comparison_section, to_markdown)
    raise typer.Exit(exit_status(comparison, strict))
