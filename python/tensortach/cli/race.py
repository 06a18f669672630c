"""`tensortach race`."""

import sys
from typing import Annotated

import typer


def race_command(
    model: Annotated[
        str | None,
        typer.Argument(metavar="MODEL", help="An ONNX file. Default: a built-in random MLP."),
    ] = None,
    batch_size: Annotated[
        list[int] | None, typer.Option(metavar="N", help="Rows a call; repeatable. Default: 1.")
    ] = None,
    threads: Annotated[int, typer.Option(metavar="N", help="Threads for each runtime.")] = 1,
    runtime: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME",
            help="tensortach, onnxruntime, openvino, torch or numpy; repeatable. "
            "Default: the first three.",
        ),
    ] = None,
    precision: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="float32, float16 or int8; repeatable. Default: all."),
    ] = None,
    data: Annotated[
        str | None,
        typer.Option(metavar="FILE", help="Real inputs, .npy or .npz. Default: random ones."),
    ] = None,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print the record in place of the table.")
    ] = False,
    save: Annotated[
        str | None, typer.Option(metavar="FILE", help="Also write the record to this file.")
    ] = None,
) -> None:
    """Race a model on each runtime and precision, and say what to ship."""
    from tensortach.bench import race
    from tensortach.report.terminal import print_race
    from tensortach.results import storage

    if save is not None:
        storage.check_writable(save, inputs=[path for path in (model, data) if path])
    record = race(
        model,
        data,
        batch_sizes=batch_size or [1],
        threads=threads,
        runtimes=runtime or None,
        precisions=precision or None,
    )
    # Neither a closed pipe nor a full disk may cost the other copy of the result.
    try:
        if save is not None:
            storage.save(record, save)
    finally:
        if as_json:
            sys.stdout.write(storage.to_json(record))
        else:
            print_race(record)
    if any(row["status"] == "failed" for row in record["measurements"]):
        raise typer.Exit(1)
