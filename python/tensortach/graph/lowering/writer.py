"""Numbers the sizes, tensors and constants of a program, and gives each region its strides."""

from collections.abc import Hashable, Sequence

import numpy as np

from tensortach.backend.program import Entry, Formula, Node, Size, Tensor, View
from tensortach.base.arrays import Array
from tensortach.base.errors import UnsupportedModelError
from tensortach.graph import sizes
from tensortach.graph.lowering.buffers import Buffer, Region
from tensortach.graph.lowering.placement import PlacedNode
from tensortach.graph.sizes import Atom, Dim

_MAX_TEXT_BYTES = 1024
_MAX_SIZE = 2**40
_MAX_RANK = 12


class Writer:
    def __init__(self, axes: Sequence[str]) -> None:
        self.axes = tuple(axes)
        self.formulas: dict[Formula, Entry] = {}
        self.tensors: list[Tensor] = []
        self.constants: dict[int, Array] = {}
        self._sizes: dict[Dim, Size] = {}
        self._numbers: dict[Hashable, int] = {}

    def size(self, size: Dim) -> Size:
        """The size as the program states it. Equal sizes get the same entry."""
        if isinstance(size, int):
            if abs(size) > _MAX_SIZE:
                raise UnsupportedModelError(f"the model has a size of {size}; the limit is 2^40")
            return size
        if size not in self._sizes:
            total: Size = 0
            for monomial, factor in size.terms.items():
                term = self.size(factor)
                for atom in monomial:
                    term = (
                        self._atom(atom)
                        if term == 1
                        else self._entry("mul", term, self._atom(atom))
                    )
                total = term if total == 0 else self._entry("add", total, term)
            self._sizes[size] = total
        return self._sizes[size]

    def tensor(self, buffer: Buffer) -> int:
        if buffer not in self._numbers:
            order = buffer.layouts[0].order
            if buffer.data is not None:
                units = [axis for axis in range(buffer.data.ndim) if axis not in order]
                self._numbers[buffer] = self._constant(buffer.data.transpose([*units, *order]))
            else:
                shape = tuple(map(self.size, _declared_shape(buffer)))
                self._numbers[buffer] = len(self.tensors)
                self.tensors.append(Tensor(buffer.role, buffer.dtype, shape))
        return self._numbers[buffer]

    def view(self, region: Region) -> View:
        buffer, index = region.resolved()
        if len(index.shape) > _MAX_RANK:
            raise UnsupportedModelError(
                f"the model needs a view of {len(index.shape)} axes; the limit is {_MAX_RANK}"
            )
        layout = buffer.layouts[0]
        strides = [layout.distance(step) for step in index.steps]
        if index.shape[-1:] == (1,):
            strides[-1] = 1
        if buffer.role == "temporary" and index.shape[:1] == _declared_shape(buffer)[:1] == (1,):
            strides[0] = sizes.product(buffer.shape)
        start = self.size(layout.distance(index.start))
        shape = tuple(map(self.size, index.shape))
        return View(self.tensor(buffer), start, shape, tuple(map(self.size, strides)))

    def node(self, node: PlacedNode) -> Node:
        inputs, outputs = node.inputs, node.outputs
        if node.kind in ("copy", "elementwise") and outputs[0]:
            order = _loop_order(outputs[0])
            inputs = [region and region.permuted(order) for region in inputs]
            outputs = [outputs[0].permuted(order)]
        arrays = [value and value.data for value in node.weights]
        return Node(
            node.kind,
            shortened(node.name),
            tuple(region and self.view(region) for region in inputs),
            tuple(region and self.view(region) for region in outputs),
            tuple(
                self._constant(data) if isinstance(data, np.ndarray) else None for data in arrays
            ),
            tuple(word if isinstance(word, str) else self.size(word) for word in node.options),
        )

    def _constant(self, data: Array) -> int:
        key = (data.ctypes.data, data.dtype, data.shape, data.strides)
        if key not in self._numbers:
            self._numbers[key] = len(self.tensors)
            self.constants[len(self.tensors)] = np.asarray(data, order="C")
            self.tensors.append(Tensor("constant", data.dtype.name, data.shape))
        return self._numbers[key]

    def _atom(self, atom: Atom) -> Size:
        if atom.name:
            return Entry(self.axes.index(atom.name))
        return self._entry(atom.operation, self.size(atom.left), self.size(atom.right))

    def _entry(self, operation: str, left: Size, right: Size) -> Entry:
        entry = Entry(len(self.axes) + len(self.formulas))
        return self.formulas.setdefault(Formula(operation, left, right), entry)


def shortened(text: str) -> str:
    """A name or a message within the file's limit."""
    return text.encode(errors="replace")[:_MAX_TEXT_BYTES].decode(errors="ignore")


def _declared_shape(buffer: Buffer) -> tuple[Dim, ...]:
    """A temporary is declared as rows, which lets the executor take a few through several nodes."""
    if buffer.role in ("input", "output"):
        return buffer.shape
    if buffer.role == "state":
        return (sizes.product(buffer.shape),)
    layout = buffer.layouts[0]
    if not layout.order or buffer.shape[0] == 1:
        return (1, sizes.product(buffer.shape))
    return (buffer.shape[layout.order[0]], layout.strides[layout.order[0]])


def _loop_order(output: Region) -> list[int]:
    """The output's axes by falling stride. The first stays first unless it is the innermost."""
    buffer, index = output.resolved()
    order = buffer.layouts[0].by_falling_stride(index)
    return order if order[-1:] == [0] else [0, *(axis for axis in order if axis)]
