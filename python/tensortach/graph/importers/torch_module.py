"""A torch module as a source: a copy that takes and gives flat lists of tensors, and its export."""

from __future__ import annotations

import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from tensortach.base.arrays import Array
from tensortach.base.errors import InputError, UnsupportedModelError, one_line
from tensortach.base.optional import require
from tensortach.graph.importers.calls import SampleCall
from tensortach.graph.importers.free_axes import FreeAxes
from tensortach.onnx_io import torch_export
from tensortach.onnx_io.reading import read_onnx
from tensortach.onnx_io.torch_export import Exporter

if TYPE_CHECKING:
    import onnx


class TorchSource:
    """`sample` is the arguments of one call, as `SampleCall` takes them.

    Without one, the module must take one tensor of flat rows. `value_read` says why the module
    cannot be traced, if it reads a tensor's value in Python.
    """

    def __init__(self, module: Any, sample: Any = None) -> None:
        self.name = type(module).__name__
        self.value_read: UnsupportedModelError | None = None
        try:
            self.module = torch_export.inference_copy(module)
        except Exception as error:
            raise self.refusal(f"it cannot be copied: {one_line(error)}") from error
        self._form = SampleCall(
            self.module.forward, self._flat_rows() if sample is None else sample
        )
        self.sample = self._form.feed
        self.output_names = self._first_run()

    def refusal(self, cause: str) -> UnsupportedModelError:
        return UnsupportedModelError(f"cannot import {self.name}: {cause}")

    def run(self, feed: Mapping[str, Array]) -> list[Array]:
        with require("torch").no_grad():
            return [tensor.numpy() for tensor in self._call(_tensors(feed)).values()]

    def export(
        self, feed: Mapping[str, Array], exporter: Exporter, free_axes: FreeAxes | None = None
    ) -> onnx.ModelProto:
        """The model for the shapes of `feed`, with an input for each of its arrays."""
        if exporter == "tracing" and self.value_read:
            raise self.value_read
        call, names = self._call, list(feed)

        class Flat(require("torch.nn").Module):  # type: ignore[misc]
            def forward(self, *values: Any) -> tuple[Any, ...]:
                return tuple(call(dict(zip(names, values, strict=True))).values())

        flat = Flat().eval()
        flat.model = self.module
        with tempfile.TemporaryDirectory() as folder:
            values, path = list(_tensors(feed).values()), Path(folder, "model.onnx")
            options: Any = {"output_names": self.output_names, "free_axes": free_axes}
            try:
                torch_export.export(flat, values, path, names, [exporter], **options)
            except UnsupportedModelError as error:
                raise self.refusal(str(error)) from error
            model = read_onnx(path)
        for node in model.graph.node:
            node.name = _without_wrapper(node.name)
        _restore_unused_inputs(model, feed, free_axes or {})
        return model

    def _call(self, tensors: Mapping[str, Any]) -> dict[str, Any]:
        return self._form.outputs(self.module, tensors)

    def _first_run(self) -> list[str]:
        torch = require("torch")
        before = {name: buffer.clone() for name, buffer in self.module.named_buffers()}
        try:
            with torch.no_grad():
                names = list(self._call(_tensors(self.sample)))
        except Exception as error:  # The module's own code may raise anything.
            raise InputError(
                f"{self.name} does not run on the sample: {one_line(error)}"
            ) from error
        if not names:
            raise self.refusal("it returns no tensor")
        for name, buffer in self.module.named_buffers():
            if name in before and not _is_same(buffer, before[name]):
                raise self.refusal(
                    f"it keeps state in its buffer {name!r}: take the state as an argument, "
                    "return the new one, and pair the two with state="
                )
        try:
            with torch.no_grad(), torch_export.refusing_value_reads(self.module):
                self._call(_tensors(self.sample))
        except UnsupportedModelError as error:
            self.value_read = error
        return names

    def _flat_rows(self) -> Any:
        """Rows, or one row, that the module takes. Its first layer need not be declared first."""
        torch, module = require("torch"), self.module
        matrices = [t for t in (*module.parameters(), *module.buffers()) if t.ndim == 2]
        widths = list(dict.fromkeys(matrix.shape[1] for matrix in matrices))
        # Never a square, which a product from the left would take as columns.
        shapes = [(3 if width != 3 else 4, width) for width in widths]
        causes = []
        for shape in (*shapes, *((width,) for width in widths)):
            try:
                with torch.no_grad():
                    module(torch.zeros(shape, dtype=torch.float32, device="cpu"))
            except Exception as error:
                causes.append(f"it does not take one tensor of flat rows: {one_line(error)}")
            else:
                return np.zeros(shape, np.float32)
        raise NeedsSampleError(
            f"cannot import {self.name}: {[*causes, 'it has no linear layer'][0]}"
        )


class NeedsSampleError(UnsupportedModelError):
    """A module's inputs cannot be guessed."""


def _tensors(feed: Mapping[str, Array]) -> dict[str, Any]:
    """Copies, because a first step that works in place would change the feed."""
    return {name: require("torch").from_numpy(np.array(array)) for name, array in feed.items()}


def _without_wrapper(name: str) -> str:
    """A node's name as in the module's own export. A Sequential's name is part of its layers'."""
    inner = name.removeprefix("/model") if name.startswith("/model/") else name
    return inner.replace("/model.", "/") if inner.startswith("/model.") else inner


def _is_same(a: Any, b: Any) -> bool:
    return bool(a.shape == b.shape and ((a == b) | (a != a)).all())


def _restore_unused_inputs(
    model: onnx.ModelProto, feed: Mapping[str, Array], free_axes: FreeAxes
) -> None:
    """Tracing leaves out an input that no output depends on, but callers will pass it."""
    helper = require("onnx.helper")
    present = {value.name for value in model.graph.input}
    for position, (name, array) in enumerate(feed.items()):
        if name not in present:
            free = free_axes.get(name, {})
            shape: Sequence[int | str] = [free.get(axis, n) for axis, n in enumerate(array.shape)]
            kind = helper.np_dtype_to_tensor_dtype(array.dtype)
            model.graph.input.insert(position, helper.make_tensor_value_info(name, kind, shape))
