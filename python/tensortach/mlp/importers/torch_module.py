"""A torch module, read through a quiet export of a copy to ONNX."""

import copy
import io
import warnings
from functools import partial
from typing import Any

import numpy as np
import numpy.typing as npt

from tensortach.base.arrays import FloatArray
from tensortach.base.errors import UnsupportedModelError, one_line
from tensortach.base.optional import require
from tensortach.mlp.importers.check import Draft
from tensortach.mlp.importers.onnx_graph import read_graph

_TRACED_ROWS = 3
_OPSET = 17
_VALUE_READS = ("__bool__", "__float__", "__int__", "item", "numpy", "tolist")


def draft_from_torch(source: Any) -> Draft:
    onnx = require("onnx")
    try:
        module = _inference_copy(source)
        exported = _export(module, _example_input(module))
    except UnsupportedModelError:
        raise
    except Exception as error:  # The module's own code runs here, and may raise anything.
        raise UnsupportedModelError(
            f"cannot import {type(source).__name__}: torch cannot trace it: {one_line(error)}"
        ) from error
    graph = read_graph(onnx.load_model_from_string(exported))
    if graph.readout is not None:
        raise UnsupportedModelError(
            f"cannot import {type(source).__name__}: it returns classes; return the scores alone"
        )
    return Draft(graph.network, None, partial(_run, module))


def _inference_copy(source: Any) -> Any:
    """On the CPU, in float32 and in eval mode, which leaves the caller's module as it is."""
    original = getattr(source, "_orig_mod", source)  # What torch.compile wraps.
    return copy.deepcopy(original).cpu().float().eval()


def _example_input(module: Any) -> Any:
    """Flat rows that the module takes. Its first layer need not be the first that it declares."""
    torch = require("torch")
    tensors = [*module.parameters(), *module.buffers()]
    cause = "it has no linear layer"
    for width in dict.fromkeys(tensor.shape[1] for tensor in tensors if tensor.ndim == 2):
        rows = torch.zeros(_TRACED_ROWS, width, dtype=torch.float32, device="cpu")
        try:
            with torch.no_grad(), _refusing_value_reads(module):
                module(rows)
        except UnsupportedModelError:
            raise
        except Exception as error:
            cause = f"it does not take one tensor of flat rows: {one_line(error)}"
        else:
            return rows
    for name, part in module.named_modules():
        if any(weights.ndim > 2 for weights in part.parameters(recurse=False)):
            raise UnsupportedModelError(
                f"cannot import module {name!r} ({type(part).__name__}): it is no part of an MLP"
            )
    raise UnsupportedModelError(f"cannot import {type(module).__name__}: {cause}")


def _refusing_value_reads(module: Any) -> Any:
    """A trace would silently keep only the branch that the example took."""

    class Guard(require("torch.overrides").TorchFunctionMode):  # type: ignore[misc]
        def __torch_function__(
            self, function: Any, types: Any, args: Any = (), kwargs: Any = None
        ) -> Any:
            if getattr(function, "__name__", "") in _VALUE_READS:
                raise UnsupportedModelError(
                    f"cannot import {type(module).__name__}: its forward reads a tensor's value "
                    f"in Python ({function.__name__}), so it may branch on the data"
                )
            return function(*args, **(kwargs or {}))

    return Guard()


def _export(module: Any, rows: Any) -> bytes:
    stream = io.BytesIO()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        # The tracing exporter takes milliseconds; the dynamo one takes seconds, and logs.
        require("torch.onnx").export(module, (rows,), stream, dynamo=False, opset_version=_OPSET)
    return stream.getvalue()


def _run(module: Any, rows: FloatArray) -> npt.NDArray[Any]:
    torch = require("torch")
    try:
        with torch.no_grad():
            # A copy, because a first step that works in place would change the samples.
            outputs = module(torch.from_numpy(rows.copy()))
        return np.asarray(outputs)
    except Exception as error:
        raise UnsupportedModelError(
            f"cannot import {type(module).__name__}: it does not give one tensor for "
            f"{len(rows)} sample rows: {one_line(error)}"
        ) from error
