"""A PyTorch module: inputs that it accepts, and its export to ONNX. It is left as it was found."""

import contextlib
import copy
import dataclasses
import io
import logging
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tensortach.base.errors import InputError, UnsupportedModelError, one_line
from tensortach.base.optional import require
from tensortach.data.inputs import Feed, InputSpec, generate_rows
from tensortach.models.eager import Eager, leaves
from tensortach.models.modules import evaluating, sized


def placement(module: Any) -> tuple[Any, Any]:
    """The device and the float type of a module's weights."""
    torch = require("torch")
    tensors = [t for t in (*module.parameters(), *module.buffers()) if t.is_floating_point()]
    if not tensors:
        return torch.device("cpu"), torch.float32
    largest = max(sized(tensors), key=lambda tensor: tensor.numel(), default=tensors[0])
    return largest.device, largest.dtype


def tensors_for(module: Any, feed: Feed) -> list[Any]:
    device, dtype = placement(module)
    tensors = [require("torch").tensor(array, device=device) for array in feed.values()]
    return [tensor.to(dtype) if tensor.is_floating_point() else tensor for tensor in tensors]


def first_accepted(eager: Eager, readings: Sequence[list[InputSpec]], name: str) -> list[InputSpec]:
    """The first of these that the module runs on, with the sizes of the tables that it indexes."""
    causes = []
    for specs in readings:
        feed = generate_rows(specs, most=2).batch(1)
        feed = {
            key: array * (array.dtype.kind != "i" or "mask" in key) for key, array in feed.items()
        }
        try:
            limits = _id_limits(eager, feed)
        except Exception as error:  # It is the user's code.
            shapes = ", ".join(f"{key} {a.dtype} {a.shape}" for key, a in feed.items())
            causes.append(f"{name} does not run on {shapes}: {one_line(error, 200)}")
        else:
            return [dataclasses.replace(spec, id_limit=limits.get(spec.name)) for spec in specs]
    raise InputError(f"{causes[0]}. Give the right --shape or --data")


def _id_limits(eager: Eager, feed: Feed) -> dict[str, int]:
    module: Any = eager.function
    tensors = tensors_for(module, feed)
    inputs = {tensor.data_ptr(): name for name, tensor in zip(feed, tensors, strict=True)}
    limits: dict[str, int] = {}

    def note(table: Any, arguments: tuple[Any, ...]) -> None:
        if arguments and (name := inputs.get(arguments[0].data_ptr())):
            limits[name] = min(table.num_embeddings, limits.get(name, table.num_embeddings))

    nn = require("torch").nn
    with contextlib.ExitStack() as hooks, evaluating(module):
        for part in module.modules():
            if isinstance(part, nn.Embedding | nn.EmbeddingBag):
                hooks.callback(part.register_forward_pre_hook(note).remove)
        eager(*tensors)
    return limits


def export(eager: Eager, feed: Feed, path: Path) -> None:
    """For exactly the shapes of `feed`, by the torch.export exporter or else by the tracing one."""
    torch = require("torch")
    module: Any = eager.function
    if placement(module) != (torch.device("cpu"), torch.float32):
        module = copy.deepcopy(module).to("cpu", torch.float32)

    class Flat(torch.nn.Module):  # type: ignore[misc, name-defined]
        def __init__(self) -> None:
            super().__init__()
            self.model = module

        def forward(self, *values: Any) -> tuple[Any, ...]:
            result = dataclasses.replace(eager, function=self.model)(*values)
            return tuple(leaf for leaf in leaves(result) if isinstance(leaf, torch.Tensor))

    flat, causes = Flat(), []
    values = tuple(torch.from_numpy(np.array(array)) for array in feed.values())
    for dynamo in (True, False):
        try:
            # With gradients on, attention layers take the path that both exporters can follow.
            with evaluating(flat), torch.enable_grad(), silenced():
                torch.onnx.export(flat, values, str(path), input_names=list(feed), dynamo=dynamo)
            return
        except Exception as error:
            causes.append(one_line(error.__cause__ or error, 200))
    raise UnsupportedModelError(f"torch.onnx.export fails: {causes[0]}")


@contextlib.contextmanager
def silenced() -> Iterator[None]:
    """Exporters and quantizers print, log and warn of their own affairs."""
    level, sink = logging.root.manager.disable, io.StringIO()
    logging.disable(logging.CRITICAL)
    # Without a handler, their logging.warning() would install one that writes to the sink for good.
    logging.root.addHandler(handler := logging.NullHandler())
    try:
        with (
            warnings.catch_warnings(),
            contextlib.redirect_stdout(sink),
            contextlib.redirect_stderr(sink),
        ):
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.root.removeHandler(handler)
        logging.disable(level)
