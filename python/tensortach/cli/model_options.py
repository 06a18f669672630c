"""The options of the commands that measure a model, and how their results leave."""

from __future__ import annotations

import io
import sys
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tensortach.base.files import check_writable

if TYPE_CHECKING:
    from tensortach.results.record import Profile, Run

MODEL_HELP = (
    "An ONNX file, a model file, hf:OWNER/NAME[/FILE], or file.py:attribute for a Python model."
)
RUNTIME_HELP = "tensortach, onnxruntime, tensorrt, openvino, torch, numpy, or file.py:loader"
PRECISION_HELP = "float32, bfloat16, float16 or int8"

Threads = Annotated[int, typer.Option("--threads", metavar="N", help="Threads for each runtime.")]
Device = Annotated[str, typer.Option("--device", metavar="NAME", help="cpu or cuda.")]
Shapes = Annotated[
    list[str] | None,
    typer.Option(
        "--shape", metavar="[NAME=]1x128", help="An input's shape, with the batch; repeatable."
    ),
]
Data = Annotated[
    str | None,
    typer.Option(
        "--data",
        metavar="PATH",
        help="Real inputs: a .npy, .npz or CSV file, or a folder, glob or tar archive with a file "
        "for each sample. Default: random ones.",
    ),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print the record in place of the table.")]
Save = Annotated[
    str | None, typer.Option("--save", metavar="FILE", help="Also write the record to this file.")
]


def check_save(save: str | None, inputs: Sequence[str | None]) -> None:
    if save is not None:
        check_writable(save, [path for path in inputs if path])


def deliver(
    record: Run | Profile, save: str | None, as_json: bool, show: Callable[[Any], None]
) -> None:
    from tensortach.results import storage

    if isinstance(sys.stdout, io.TextIOWrapper):
        # A name that the terminal cannot encode must not cost the result.
        sys.stdout.reconfigure(errors="backslashreplace")
    # Neither a closed pipe nor a full disk may cost the other copy of the result.
    try:
        if save is not None:
            storage.save(record, save)
    finally:
        if as_json:
            sys.stdout.write(storage.to_json(record))
        else:
            show(record)
