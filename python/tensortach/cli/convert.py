"""`tensortach convert`."""

import sys
from typing import Annotated

from tensortach.base import file_kinds
from tensortach.base.files import check_writable
from tensortach.base.text import printable
from tensortach.cli import model_options as options
from tensortach.cli import output
from tensortach.cli.flags import argument, option

# Such a file is the user's source or trained model, which a slip must not replace.
_OTHER_KINDS = {
    "onnx": "ONNX",
    "py": "Python",
    **dict.fromkeys(("pt", "pth", "ckpt"), "a PyTorch checkpoint"),
    **dict.fromkeys(("pkl", "pickle", "joblib"), "a pickle"),
}


def convert_command(
    model: Annotated[
        str,
        argument(
            "MODEL",
            "An ONNX file, a model file, hf:OWNER/NAME[/FILE], or file.py:attribute for a "
            "PyTorch, scikit-learn or tensortach model.",
        ),
    ],
    out: Annotated[str, argument("OUT", "Such as model.safetensors.")],
    precision: Annotated[
        str, option("NAME", "Of the stored weights: float32, float16 or int8.")
    ] = "float32",
    shape: options.Shapes = None,
    constant: Annotated[
        list[str] | None, option("NAME=NUMBER", "Turn an input into a constant; repeatable.")
    ] = None,
    state: options.State = None,
    pooling: options.Pooling = None,
) -> None:
    """Write a model as a file for MLP.load or Graph.load, and for the C library."""
    from tensortach.backend.arguments import precision_index
    from tensortach.base.errors import InputError
    from tensortach.models.converting import import_for_file

    precision_index(precision)
    if kind := _OTHER_KINDS.get(out.lower().rpartition(".")[2] if "." in out else ""):
        raise InputError(f"OUT will be safetensors, not {kind}, so it cannot be named {out}")
    constants, pairs = options.parse_values(constant), options.parse_state(state)
    check_writable(out, [model], file_kinds.MODEL)
    with output.model_prints_to_stderr():
        imported, notes = import_for_file(model, shape, constants, pairs, pooling)
    imported.save(out, precision)
    print(printable(f"{out}: {imported!r} at {precision}"))
    for note in notes:
        print(printable(note), file=sys.stderr)
    if precision != "float32":
        print(
            "Rounding can change answers: check with `tensortach race MODEL --data FILE`.",
            file=sys.stderr,
        )
