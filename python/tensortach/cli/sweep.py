"""`tensortach sweep`."""

import sys
from typing import Annotated

import typer

from tensortach.base.errors import InputError
from tensortach.base.text import printable
from tensortach.cli import output
from tensortach.cli.flags import option, several, split, switch, whole_number

_MODELS, _BATCHES, _PRECISIONS = "16x32x4,16x64x4", "16,32", "float32,float16,int8"


def sweep_command(
    seed: Annotated[int, option("N", "Seeds the data and the weights.")] = 42,
    output_csv: Annotated[
        str, option("FILE", "Where to save; a relative path is under benchmarks/.")
    ] = "benchmark_results.csv",
    model_size: Annotated[
        list[str] | None, several("--model-size", "AxBxC", "Layer widths", _MODELS)
    ] = None,
    batch_size: Annotated[
        list[str] | None, several("--batch-size", "N", "Samples per training step", _BATCHES)
    ] = None,
    precision: Annotated[
        list[str] | None, several("--precision", "NAME", "The precision of inference", _PRECISIONS)
    ] = None,
    activation: Annotated[
        list[str] | None,
        several("--activation", "NAME", "One for each layer", "relu, and softmax last"),
    ] = None,
    n_samples: Annotated[int, option("N", "Samples of synthetic data.")] = 256,
    epochs: Annotated[int, option("N", "Epochs of training.")] = 1,
    enable_profiling: Annotated[
        bool, switch("--enable-profiling", "Also save a profile for each row.")
    ] = False,
    scheduler: Annotated[
        str | None, option("ADDRESS", "Measure on this Dask cluster, such as tcp://HOST:8786.")
    ] = None,
    html: output.Html = None,
) -> None:
    """Train and time MLPs of several sizes, and save a CSV file."""
    from tensortach.compat.sweep.sweep import Sweep
    from tensortach.report.sweep import print_sweep

    sweep = Sweep(
        [whole_number(text, "--batch-size") for text in split(batch_size or [_BATCHES])],
        split(precision or [_PRECISIONS]),
        [_layer_sizes(text) for text in split(model_size or [_MODELS])],
        split(activation) if activation else None,
        output_csv,
        n_samples,
        epochs,
        seed,
        scheduler,
    )
    output.check_html(html, other_output=sweep.path)
    try:
        sweep.run(enable_profiling, show_progress=True)
    finally:
        if sweep.rows:
            print_sweep(sweep.rows, sweep.saved_rows, sweep.path)
    for failure in sweep.failures:
        print("tensortach:", printable(failure), file=sys.stderr)
    if html:
        output.save_html(sweep.section(), html)
    if sweep.failures:
        raise typer.Exit(1)


def _layer_sizes(text: str) -> list[int]:
    if len(sizes := text.lower().split("x")) < 2:
        raise InputError(f"--model-size takes sizes joined by x, as in 784x64x10, not {text!r}")
    return [whole_number(size, "--model-size") for size in sizes]
