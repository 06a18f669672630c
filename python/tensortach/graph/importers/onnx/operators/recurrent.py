"""LSTM, GRU and RNN: one product for all steps' inputs, and a recurrent node for each direction."""

from collections.abc import Sequence

import numpy as np

from tensortach.base.errors import InputError, UnsupportedModelError
from tensortach.graph.importers.onnx.node import Entry, Node
from tensortach.graph.ir import Value

_GATES = {"LSTM": 4, "GRU": 3, "RNN": 1}
_CELL_OF_ACTIVATIONS: dict[str, dict[tuple[str, ...], str]] = {
    "LSTM": {("sigmoid", "tanh", "tanh"): "lstm"},
    "GRU": {("sigmoid", "tanh"): "gru"},
    "RNN": {("tanh",): "rnn_tanh", ("relu",): "rnn_relu"},
}


def _layer(n: Node) -> Sequence[Value]:
    b, is_batch_first = n.b, n.flag("layout")
    direction = n.choice("direction", "forward", "reverse", "bidirectional")
    reversals = [False, True] if direction == "bidirectional" else [direction == "reverse"]
    w, r = n.constant(1, "weight"), n.constant(2, "recurrent weight")
    width, count = r.shape[-1], len(reversals)
    n.choice("hidden_size", width)
    rows = _GATES[n.op] * width
    biases = n.constant(3, "bias") if n.optional(3) else np.zeros((count, 2 * rows), np.float32)
    if (w.shape[:2], r.shape, biases.shape) != (
        (count, rows),
        (count, rows, width),
        (count, 2 * rows),
    ):
        raise InputError(f"it is malformed: its weights have the shapes {w.shape} and {r.shape}")
    if n.optional(7) and n.constant(7, "peephole weight").any():
        raise UnsupportedModelError("the engine's LSTM has no peepholes")
    if n[0].rank != 3:
        raise InputError(f"its input has the shape {list(n[0].shape)}, and needs three axes")
    x = n[0] if is_batch_first else b.transpose(n[0], [1, 0, 2])
    results = []
    for side, (reverse, cell) in enumerate(zip(reversals, _cells(n, count), strict=True)):
        bias, hidden_bias = biases[side, :rows] + biases[side, rows:], None
        if cell == "gru":
            # The reset gate multiplies this part of the bias.
            bias[-width:], hidden_bias = biases[side, rows - width : rows], biases[side, -width:]
        zeros = b.broadcast(b.constant(np.zeros(width, np.float32)), (x.shape[0], width))
        states = [
            _of_direction(n, n[index], side, count, is_batch_first) if n.optional(index) else zeros
            for index in ((5, 6) if cell == "lstm" else (5,))
        ]
        gates = b.dense(x, w[side].T, bias)
        lengths = n.optional(4) and b.cast(n[4], "int32")
        results.append(b.recurrent(cell, gates, states, r[side].T, hidden_bias, lengths, reverse))
    # The directions are joined beside the units, where models merge the two next.
    y, *last = (
        b.concat([b.transpose(v, [*range(v.rank - 1), None, v.rank - 1]) for v in values], -2)
        for values in zip(*results, strict=True)
    )
    if is_batch_first:
        return [y, *last]
    return [b.transpose(y, [1, 2, 0, 3]), *(b.transpose(state, [1, 0, 2]) for state in last)]


def _of_direction(n: Node, state: Value, side: int, count: int, is_batch_first: bool) -> Value:
    state = n.b.move_axis(state, int(is_batch_first), 0)
    state = n.b.with_shape(state, (count, *state.shape[1:]), "the numbers of directions")
    return n.b.transpose(n.b.slice(state, 0, side, 1), range(1, state.rank))


def _cells(n: Node, count: int) -> list[str]:
    """The cell of each direction."""
    # Sigmoid, tanh and ReLU have no parameters.
    n.ignore("activation_alpha", "activation_beta")
    n.choice("input_forget", 0)
    known = _CELL_OF_ACTIVATIONS[n.op]
    default = next(iter(known))
    names = [name.lower() for name in n.attribute("activations", default * count)]
    cells = [known.get(tuple(names[i * len(default) :][: len(default)])) for i in range(count)]
    if None in cells:
        raise UnsupportedModelError(f"the engine has no {n.op} with the activations {names}")
    if n.op == "GRU" and not n.flag("linear_before_reset"):
        return ["gru_reset_first"] * count
    return [cell for cell in cells if cell]


OPERATORS: dict[str, Entry] = dict.fromkeys(_GATES, _layer)
