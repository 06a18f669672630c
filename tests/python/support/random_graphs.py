"""Random ONNX graphs, with the branches, views and free axes in which fusion could go wrong."""

import math
from typing import NamedTuple

import numpy as np
from onnx import TensorProto, helper, numpy_helper

MAX_VALUES = 3000


class Tensor(NamedTuple):
    """A free size is text. Two are equal when their text is, and each is at least 1."""

    name: str
    shape: tuple

    @property
    def rank(self):
        return len(self.shape)


class RandomGraph:
    """`RandomGraph(seed).model` has inputs whose free axes are named B and T."""

    def __init__(self, seed, steps=14):
        self.rng = np.random.default_rng(seed)
        self.nodes, self.weights = [], []
        batch, length = self.pick(["B", "B", 1, 2]), self.pick(["T", 1, 5])
        width = self.pick([3, 4, 8])
        shapes = [(batch, width), (batch, length, width), (batch, width, length), (batch, 4, 5, 6)]
        self.inputs = [Tensor(f"x{i}", self.pick(shapes)) for i in range(self.between(1, 2))]
        self.tensors = list(self.inputs)
        makers = [getattr(self, name) for name in dir(self) if name.startswith("make_")]
        makers += [self.make_unary, self.make_binary, self.make_dense, self.make_transpose] * 2
        makers += [self.make_conv] * 3 + [self.make_recurrent]
        while len(self.tensors) < len(self.inputs) + steps:
            x = self.tensors[-1] if self.rng.random() < 0.7 else self.pick(self.tensors)
            y = self.pick(makers)(x)
            if y and 0 < y.rank <= 5 and math.prod(map(typical, y.shape)) <= MAX_VALUES:
                self.tensors.append(y)
        results = [self.tensors[-1], *(self.pick(self.tensors) for _ in range(self.between(0, 2)))]
        outputs = [self.node("Identity", [y], y.shape).name for y in results]
        graph = helper.make_graph(
            self.nodes,
            "random",
            [
                helper.make_tensor_value_info(x.name, TensorProto.FLOAT, x.shape)
                for x in self.inputs
            ],
            [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in outputs],
            self.weights,
        )
        self.model = helper.make_model(
            graph, opset_imports=[helper.make_opsetid("", 19)], ir_version=9
        )

    def feed(self, **axes):
        shapes = {x.name: [axes.get(size, size) for size in x.shape] for x in self.inputs}
        return {
            name: self.rng.normal(size=shape).astype("float32") for name, shape in shapes.items()
        }

    def pick(self, options):
        return options[self.rng.integers(len(options))]

    def between(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def constant(self, values):
        name = f"c{len(self.weights)}"
        self.weights.append(numpy_helper.from_array(np.asarray(values), name))
        return Tensor(name, np.shape(values))

    def random(self, *shape, scale=1.0):
        return self.constant(np.asarray(self.rng.normal(size=shape) * scale, "float32"))

    def node(self, op, inputs, shape, outputs=1, chosen=0, **attributes):
        inputs = [x if x is None or isinstance(x, Tensor) else self.constant(x) for x in inputs]
        names = [f"{op}{len(self.nodes)}_{i}" for i in range(outputs)]
        read = [x.name if x else "" for x in inputs]
        self.nodes.append(helper.make_node(op, read, names, **attributes))
        return Tensor(names[chosen], tuple(shape))

    def fixed_axis(self, x):
        axes = [axis for axis, size in enumerate(x.shape) if isinstance(size, int)]
        return self.pick(axes) if axes else None

    def like(self, x):
        return self.pick([y for y in self.tensors if y.shape == x.shape])

    def make_unary(self, x):
        op = self.pick(["Relu", "Tanh", "Sigmoid", "Elu", "LeakyRelu", "Neg", "Abs", "HardSwish"])
        return self.node(op, [x], x.shape)

    def make_silu(self, x):
        return self.node("Mul", [self.node("Sigmoid", [x], x.shape), x], x.shape)

    def make_binary(self, x):
        def fits(y):
            pairs = zip(y.shape[::-1], x.shape[::-1], strict=False)
            return y.rank <= x.rank and all(a in (1, b) for a, b in pairs)

        shape = [n if isinstance(n, int) and self.rng.random() < 0.4 else 1 for n in x.shape]
        other = self.pick([y for y in self.tensors if fits(y)])
        other = self.pick([other, other, self.random(*shape), self.random()])
        op = self.pick(["Add", "Add", "Sub", "Mul", "Max"])
        return self.node(op, self.pick([[x, other], [other, x]]), x.shape)

    def make_dense(self, x):
        if not isinstance(k := x.shape[-1], int):
            return None
        n = self.pick([k, k, 1, 6, 17])
        y = self.node("MatMul", [x, self.random(k, n, scale=k**-0.5)], (*x.shape[:-1], n))
        return self.pick([y, self.node("Add", [y, self.random(n)], y.shape)])

    def make_attention(self, x):
        if x.rank < 2:
            return None
        q = self.node("Tanh", [x], x.shape)
        order = [*range(x.rank - 2), x.rank - 1, x.rank - 2]
        k = self.node("Transpose", [self.like(x)], (), perm=order)
        scores = self.node("Mul", [self.node("MatMul", [q, k], ()), np.float32(0.3)], ())
        return self.node("MatMul", [self.node("Softmax", [scores], ()), self.like(x)], x.shape)

    def make_transpose(self, x):
        order = self.rng.permutation(x.rank).tolist()
        return self.node("Transpose", [x], [x.shape[axis] for axis in order], perm=order)

    def make_merge(self, x):
        if x.rank < 2:
            return None
        axis = self.between(0, x.rank - 2)
        a, b = x.shape[axis : axis + 2]
        size = a * b if isinstance(a, int) and isinstance(b, int) else f"({a})*({b})"
        ends = [self.node("Shape", [x], (), end=axis), self.node("Shape", [x], (), start=axis + 2)]
        shape = self.node("Concat", [ends[0], np.array([-1]), ends[1]], (), axis=0)
        return self.node("Reshape", [x, shape], (*x.shape[:axis], size, *x.shape[axis + 2 :]))

    def make_split_axis(self, x):
        if (axis := self.fixed_axis(x)) is None:
            return None
        size = x.shape[axis]
        parts = [
            first := self.pick([n for n in range(1, size + 1) if size % n == 0]),
            size // first,
        ]
        ends = [self.node("Shape", [x], (), end=axis), self.node("Shape", [x], (), start=axis + 1)]
        shape = self.node("Concat", [ends[0], np.array(parts), ends[1]], (), axis=0)
        return self.node("Reshape", [x, shape], (*x.shape[:axis], *parts, *x.shape[axis + 1 :]))

    def make_slice(self, x):
        axis, step = self.between(0, x.rank - 1), self.pick([1, 1, 2, -1, -2])
        if isinstance(size := x.shape[axis], int):
            start, end = self.between(-size - 1, size + 1), self.between(-size - 1, size + 1)
            length = len(range(size)[start:end:step])
        else:
            ranges = [(0, 2), (-2, 2**63 - 1), (-1, 2**63 - 1)] if step > 0 else [(-1, -(2**63))]
            start, end = self.pick(ranges)
            length = f"({size})[{start}:{end}:{step}]"
        bounds = [np.array([value]) for value in (start, end, axis, step)]
        return length and self.node("Slice", [x, *bounds], resized(x, axis, length))

    def make_split(self, x):
        if (axis := self.fixed_axis(x)) is None or x.shape[axis] < 2:
            return None
        first, chosen = self.between(1, x.shape[axis] - 1), self.between(0, 1)
        parts = [first, x.shape[axis] - first]
        shape = resized(x, axis, parts[chosen])
        return self.node("Split", [x, np.array(parts)], shape, 2, chosen, axis=axis)

    def make_concat(self, x):
        axis = self.between(0, x.rank - 1)
        others = [y for y in self.tensors if resized(y, axis, 0) == resized(x, axis, 0)]
        others = [y for y in others if y.rank == x.rank]
        parts = [self.pick(others) for _ in range(self.between(1, 2))]
        parts.insert(self.between(0, len(parts)), x)
        lengths = [y.shape[axis] for y in parts]
        is_fixed = all(isinstance(size, int) for size in lengths)
        total = sum(lengths) if is_fixed else "+".join(map(str, lengths))
        return self.node("Concat", parts, resized(x, axis, total), axis=axis)

    def make_pad(self, x):
        pads = self.rng.choice([0, 0, 1, 2], (2, x.rank))
        shape = [grown(size, int(extra)) for size, extra in zip(x.shape, pads.sum(0), strict=True)]
        mode = self.pick(["constant", "constant", "edge"])
        return self.node("Pad", [x, pads.ravel(), np.float32(0.5)], shape, mode=mode)

    def make_gather(self, x):
        if (axis := self.fixed_axis(x)) is None:
            return None
        size = x.shape[axis]
        windows = np.arange(max(size - 1, 1)) + np.arange(min(size, 2))[:, None]
        scattered = self.rng.integers(-size, size, self.pick([(), 2, 3]))
        indices = self.pick([windows, np.asarray(scattered)])
        shape = (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :])
        return self.node("Gather", [x, indices], shape, axis=axis)

    def make_scatter(self, x):
        if not isinstance(size := x.shape[0], int):
            return None
        count = self.between(1, size)
        block = np.arange(count) + self.between(0, size - count)
        rows = self.pick([block, block, self.rng.permutation(size)[:count]])
        source = self.node("Neg", [self.like(x)], ())
        updates = self.node("Slice", [source, np.array([0]), np.array([count])], ())
        return self.node("ScatterND", [x, rows[:, None], updates], x.shape)

    def make_expand(self, x):
        axis = self.between(0, x.rank)
        y = self.node("Unsqueeze", [x, np.array([axis])], (*x.shape[:axis], 1, *x.shape[axis:]))
        counts = np.array(resized(Tensor("", (1,) * y.rank), axis, 2))
        return self.pick(
            [y, self.node(self.pick(["Expand", "Tile"]), [y, counts], resized(y, axis, 2))]
        )

    def make_reduce(self, x):
        axes = self.rng.permutation(x.rank)[: self.between(1, 2)]
        keep = self.between(0, 1)
        shape = [1 if a in axes else n for a, n in enumerate(x.shape) if keep or a not in axes]
        return self.node(self.pick(["ReduceMean", "ReduceMax"]), [x, axes], shape, keepdims=keep)

    def make_softmax(self, x):
        op = self.pick(["Softmax", "LogSoftmax"])
        return self.node(op, [x], x.shape, axis=self.between(0, x.rank - 1))

    def make_spelled_out_norm(self, x):
        axes = self.rng.permutation(x.rank)[: self.between(1, 2)]
        centered = self.node("Sub", [x, self.node("ReduceMean", [x, axes], ())], ())
        centered = self.pick([centered, x])
        variance = self.node(
            "ReduceMean", [self.node("Pow", [centered, np.float32(2)], ()), axes], ()
        )
        deviation = self.node("Sqrt", [self.node("Add", [variance, np.float32(0.1)], ())], ())
        return self.node("Div", [centered, deviation], x.shape)

    def make_conv(self, x):
        if x.rank not in (3, 4) or not isinstance(channels := x.shape[1], int):
            return None
        groups = self.pick([1, channels, *(n for n in range(1, channels + 1) if channels % n == 0)])
        width = self.pick([1, 1, 2, 3, 16])
        kernel, strides, dilations = self.rng.integers(1, 4, (3, x.rank - 2))
        extents = (kernel - 1) * dilations
        scale = (channels // groups * kernel.prod()) ** -0.5
        if self.rng.random() < 0.65:
            op, weights = (
                "Conv",
                self.random(groups * width, channels // groups, *kernel, scale=scale),
            )
            before = self.rng.integers(0, extents + 1)
            after = extents - before + self.rng.integers(0, 2, len(kernel))
            formulas = [
                f"(({{}})+{p}-1)//{s}+1"
                for p, s in zip(before + after - extents, strides, strict=True)
            ]
        else:
            op, weights = "ConvTranspose", self.random(channels, width, *kernel, scale=scale)
            before = self.rng.integers(0, extents + 1)
            after = self.rng.integers(0, extents - before + 1)
            formulas = [
                f"(({{}})-1)*{s}+{p}+1"
                for p, s in zip(extents - before - after, strides, strict=True)
            ]
        sizes = [computed(f, size) for f, size in zip(formulas, x.shape[2:], strict=True)]
        lists = {"pads": np.r_[before, after], "strides": strides, "dilations": dilations}
        attributes = {name: values.tolist() for name, values in lists.items()}
        inputs = [x, weights, self.random(groups * width)][: self.between(2, 3)]
        return self.node(
            op, inputs, (x.shape[0], groups * width, *sizes), group=groups, **attributes
        )

    def make_pool(self, x):
        if x.rank not in (3, 4):
            return None
        count, stride = x.rank - 2, self.between(1, 2)
        sizes = [computed(f"(({{}})-1)//{stride}+1", size) for size in x.shape[2:]]
        window = {"kernel_shape": [3] * count, "pads": [1] * 2 * count, "strides": [stride] * count}
        return self.node(
            self.pick(["MaxPool", "AveragePool"]), [x], (*x.shape[:2], *sizes), **window
        )

    def make_recurrent(self, x):
        if x.rank != 3 or not isinstance(inputs := x.shape[2], int):
            return None
        op, gates = self.pick([("LSTM", 4), ("GRU", 3), ("RNN", 1)])
        direction, width = self.pick(["forward", "reverse", "bidirectional"]), self.pick([3, 4, 17])
        sides = 1 + (direction == "bidirectional")
        weights = [self.random(sides, gates * width, n, scale=n**-0.5) for n in (inputs, width)]
        extra = {"linear_before_reset": self.between(0, 1)} if op == "GRU" else {}
        chosen = self.between(0, 1 + (op == "LSTM"))
        shape = (x.shape[0],) * (chosen == 0) + (sides, x.shape[1], width)
        arguments = [x, *weights, self.random(sides, 2 * gates * width)]
        return self.node(
            op,
            arguments,
            shape,
            chosen + 1,
            chosen,
            direction=direction,
            hidden_size=width,
            **extra,
        )


def typical(size):
    return size if isinstance(size, int) else 3 + len(size) // 4


def resized(x, axis, size):
    return (*x.shape[:axis], size, *x.shape[axis + 1 :])


def grown(size, extra):
    return computed(f"({{}})+{extra}", size) if extra else size


def computed(formula, size):
    text = formula.format(size)
    return eval(text) if isinstance(size, int) else text
