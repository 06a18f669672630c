"""The options of the commands that measure a model."""

from typing import Annotated

from tensortach.base.errors import InputError
from tensortach.cli.flags import option

MODEL_HELP = (
    "An ONNX file, a model file, hf:OWNER/NAME[/FILE], or file.py:attribute for a Python model."
)
RUNTIME_HELP = (
    "tensortach, onnxruntime, tensorrt, openvino, torch, torch.compile, torch.channels_last, "
    "numpy, or file.py:loader"
)
PRECISION_HELP = "float32, bfloat16, float16 or int8"

Threads = Annotated[int, option("N", "Threads for each runtime.", "--threads")]
Device = Annotated[str, option("NAME", "cpu or cuda.", "--device")]
Shapes = Annotated[
    list[str] | None,
    option("[NAME=]1x128", "An input's shape, with the batch; repeatable.", "--shape"),
]
Values = Annotated[
    list[str] | None,
    option("NAME=NUMBER", "Give an input this value in every call; repeatable.", "--constant"),
]
State = Annotated[
    list[str] | None,
    option("OUTPUT=INPUT", "An output that feeds an input; repeatable.", "--state"),
]
Pooling = Annotated[
    str | None,
    option("NAME", "mean or cls: end an encoder in a vector for each text.", "--pooling"),
]
Data = Annotated[
    str | None,
    option(
        "PATH",
        "Real inputs: a .npy, .npz or CSV file; a folder, glob or tar archive with a file "
        "for each sample; or a .txt file of one sentence a line. Default: random ones.",
        "--data",
    ),
]
Tokenizer = Annotated[
    str | None,
    option(
        "PATH",
        "For text: a tokenizer.json, or hf:OWNER/NAME. Default: the model's own.",
        "--tokenizer",
    ),
]


def parse_values(texts: list[str] | None) -> dict[str, float]:
    values = {}
    for text in texts or ():
        name, _, number = text.rpartition("=")
        try:
            values[name.strip()] = float(number)
        except ValueError:
            raise InputError(
                f"--constant takes NAME=NUMBER, such as sr=16000, not {text!r}"
            ) from None
    return values


def parse_state(texts: list[str] | None) -> dict[str, str]:
    state = {}
    for text in texts or ():
        output, _, name = (part.strip() for part in text.partition("="))
        if not (output and name):
            raise InputError(f"--state takes OUTPUT=INPUT, such as stateN=state, not {text!r}")
        if output in state:
            raise InputError(f"--state names the output {output!r} twice")
        state[output] = name
    return state
