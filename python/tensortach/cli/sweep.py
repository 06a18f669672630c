"""`tensortach sweep`."""

import sys
from typing import Annotated, Any

import typer

from tensortach.base.errors import InputError
from tensortach.cli.report import Html, check_html, save_html

_SHOWN = {
    "layer_sizes": "model",
    "batch_size": "batch",
    "precision_mode": "precision",
    "train_time_per_epoch_s": "s/epoch",
    "batch_throughput_samples_per_s": "samples/s",
    "peak_memory_mb": "MiB",
    "final_train_accuracy": "accuracy",
}


def _several(name: str, metavar: str, text: str) -> Any:
    return typer.Option(name, f"{name}s", metavar=metavar, help=f"{text}; repeat, or use commas.")


def sweep_command(
    seed: Annotated[int, typer.Option(metavar="N", help="For the data and the weights.")] = 42,
    output_csv: Annotated[
        str, typer.Option(metavar="FILE", help="Under benchmarks/, unless it is absolute.")
    ] = "benchmark_results.csv",
    model_size: Annotated[
        list[str] | None, _several("--model-size", "AxBxC", "Default: 16x32x4,16x64x4")
    ] = None,
    batch_size: Annotated[list[str] | None, _several("--batch-size", "N", "Default: 16,32")] = None,
    precision: Annotated[
        list[str] | None, _several("--precision", "NAME", "Default: float32,float16,int8")
    ] = None,
    activation: Annotated[
        list[str] | None,
        _several("--activation", "NAME", "One a layer. Default: relu, softmax last"),
    ] = None,
    n_samples: Annotated[int, typer.Option(metavar="N", help="Rows of synthetic data.")] = 256,
    epochs: Annotated[int, typer.Option(metavar="N", help="Epochs of training.")] = 1,
    enable_profiling: Annotated[
        bool, typer.Option("--enable-profiling", help="Also save a profile for each row.")
    ] = False,
    scheduler: Annotated[
        str | None,
        typer.Option(metavar="ADDRESS", help="Measure on this Dask cluster, as tcp://HOST:8786."),
    ] = None,
    html: Html = None,
) -> None:
    """Train and time MLPs over sizes, batches and precisions, and save a CSV file."""
    from tensortach.bench._sweep import Sweep
    from tensortach.report.terminal import printable
    from tensortach.results.sweep_csv import cell

    sweep = Sweep(
        [_number(text, "--batch-size") for text in _split(batch_size or ["16,32"])],
        _split(precision or ["float32,float16,int8"]),
        [_layer_sizes(text) for text in _split(model_size or ["16x32x4,16x64x4"])],
        _split(activation) if activation else None,
        output_csv,
        n_samples,
        epochs,
        seed,
        scheduler,
    )
    check_html(html, output=sweep.path)
    try:
        sweep.run(enable_profiling, show_progress=True)
    finally:
        if sweep.rows:
            shown = _SHOWN | ({"machine": "machine"} if scheduler else {})
            rows = [
                [printable(cell(column, row[column])) for column in shown] for row in sweep.rows
            ]
            rows.insert(0, list(shown.values()))
            widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
            for row in rows:
                print(*map(str.rjust, row, widths), sep="  ")
            print(f"Saved {len(sweep.rows)} rows to {sweep.path}")
    for failure in sweep.failures:
        print("tensortach:", printable(failure), file=sys.stderr)
    if html:
        save_html([sweep.section()], html)
    if sweep.failures:
        raise typer.Exit(1)


def _split(values: list[str]) -> list[str]:
    return [part.strip() for value in values for part in value.split(",")]


def _layer_sizes(text: str) -> list[int]:
    if len(sizes := text.lower().split("x")) < 2:
        raise InputError(f"--model-size takes sizes joined by x, as in 784x64x10, not {text!r}")
    return [_number(size, "--model-size") for size in sizes]


def _number(text: str, flag: str) -> int:
    try:
        return int(text)
    except ValueError:
        raise InputError(f"{flag} takes whole numbers, not {text!r}") from None
