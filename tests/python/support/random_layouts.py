"""Programs whose tensors lie in memory at random: permuted, reversed, repeated or with gaps."""

import numpy as np

from programs import Draft
from tensortach.backend.program import Entry, Node, View
from tensortach.backend.sizes import Sizes

BATCH, LENGTH = Entry(0), Entry(1)


class RandomDraft(Draft):
    """A node's operands are inputs and outputs, or temporaries that are copied from and to them."""

    def __init__(self, chance, takes_negative_strides):
        super().__init__("batch", "length")
        self.chance, self._may_reverse = chance, takes_negative_strides
        self.rng = np.random.default_rng(chance.getrandbits(32))
        # For each input, the least and the greatest of its values.
        self._ranges = [(0, 1)]
        self.input("sizes", (BATCH, LENGTH), "bool")
        self.before, self.after = [], []

    def plus(self, left, right):
        is_fixed = isinstance(left, int) and isinstance(right, int)
        return left + right if is_fixed else self.size("add", left, right)

    def laid_out(self, shape, dtype, role, *, is_contiguous=False, may_reverse=True):
        """A view of a new tensor. With `is_contiguous`, its last axis has a stride of 1."""
        chance, order = self.chance, list(range(len(shape)))
        is_plain = chance.random() < 0.4
        # The first axis of a matrix stays outermost, which lets the tensor be local to a stage.
        is_matrix = chance.random() < 0.6 and not (is_contiguous and len(shape) == 1)
        movable = order[is_matrix : len(order) - is_contiguous]
        if not is_plain:
            order[is_matrix : len(order) - is_contiguous] = chance.sample(movable, len(movable))
        start, strides = 0, [0] * len(shape)
        step = 1 if is_plain or is_contiguous else chance.choice([1, 1, 2])
        for axis in reversed(order[is_matrix:]):
            strides[axis] = step
            if may_reverse and not is_plain and axis in movable and chance.random() < 0.25:
                start = self.plus(start, self.times(self.plus(shape[axis], -1), step))
                strides[axis] = self.times(step, -1)
            step = self.times(shape[axis], step)
            if not is_plain and chance.random() < 0.3:
                start, step = self.plus(start, 1), self.plus(step, 3)
        if is_matrix:
            strides[0] = step
        whole = (shape[0], step) if is_matrix else (step,)
        add = {"input": self.input, "output": self.output}.get(role)
        tensor = add(f"t{len(self.tensors)}", whole, dtype) if add else self.tensor(whole, dtype)
        return View(tensor.tensor, start, tuple(shape), tuple(strides))

    def operand(self, shape, dtype="float32", *, is_contiguous=False, within=(-3, 3)):
        layout = {"is_contiguous": is_contiguous, "may_reverse": self._may_reverse}
        self._ranges.append(within)
        if self.chance.random() < 0.6:
            view = self.laid_out(shape, dtype, "input", **layout)
        else:
            source = self.laid_out(shape, dtype, "input")
            view = self.laid_out(shape, dtype, "temporary", **layout)
            self.before.append(copying(source, view))
        strides = list(view.strides)
        for axis in range(len(shape) - is_contiguous):
            strides[axis] = 0 if self.chance.random() < 0.1 else strides[axis]
        return view._replace(strides=tuple(strides))

    def result(self, shape, dtype="float32", *, is_contiguous=False):
        layout = {"is_contiguous": is_contiguous, "may_reverse": self._may_reverse}
        if self.chance.random() < 0.6:
            return self.laid_out(shape, dtype, "output", **layout)
        view = self.laid_out(shape, dtype, "temporary", **layout)
        self.after.append(copying(view, self.laid_out(shape, dtype, "output")))
        return view

    def weight(self, *shape):
        return self.rng.standard_normal(shape) / np.sqrt(shape[0])

    def feed(self, program, axes):
        """Inputs at these sizes. Floats are multiples of 1/4, so that ties and zeros occur."""
        sizes, arrays = Sizes(program, axes), []
        for (_, index), bounds in zip(program.inputs, self._ranges, strict=True):
            _, dtype, shape = program.tensors[index]
            steps = 4 if dtype.startswith("float") else 1
            low, high = (0, 1) if dtype == "bool" else (steps * sizes.of(end) for end in bounds)
            values = self.rng.integers(0 if dtype == "uint8" else low, high + 1, sizes.shape(shape))
            arrays.append((values / steps).astype(dtype))
        return arrays


def copying(source, target):
    return Node("copy", "copy", (source,), (target,))
