"""Each backend's tensor operations against float64."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp
from torch.nn import functional

from float64_reference import ACTIVATIONS, assert_close
from tensortach import backend
from tensortach.backend.ops_protocol import AdamWStep, Attention, SgdStep
from tensortach.backend.protocol import SAVES_INPUT
from torch_reference import TORCH_ACTIVATIONS, float64_gradients

# Every tail of a 16-lane vector, then the edges of unrolled loops.
WIDTHS = [*range(1, 35), 63, 64, 65, 129, 1031]
LAYOUTS = ("plain", "transposed", "sliced", "strided", "reversed")
each_activation = pytest.mark.parametrize("name", backend.ACTIVATIONS)
layouts = st.sampled_from(LAYOUTS)


@pytest.fixture
def ops(each_backend):
    return backend.active.ops


def random(shape, seed=0, layout="plain", scale=1.0):
    """Read-only normal values. Any gaps between them hold NaN, so that a stray read shows."""
    values = np.asarray(np.random.default_rng(seed).standard_normal(shape) * scale, np.float32)
    if values.ndim and layout != "plain":
        if layout == "transposed":
            order = (*range(values.ndim - 2), -1, -2) if values.ndim > 1 else (0,)
            view = values.transpose(order).copy().transpose(order)
        elif layout == "reversed":
            view = np.flip(values.copy())
        else:
            step = 2 if layout == "strided" else 1
            room = np.full([step * size + 3 for size in shape], np.nan, np.float32)
            view = room[tuple(slice(1, 1 + step * size, step) for size in shape)]
        view[...] = values
        values = view
    values.flags.writeable = False
    return values


def check(actual, expected):
    assert isinstance(actual, np.ndarray)
    assert actual.flags.c_contiguous
    assert actual.flags.writeable
    assert_close(actual, np.asarray(expected))


@pytest.mark.parametrize("op", ["add", "subtract", "multiply", "divide"])
def test_binary_at_every_width(ops, op):
    for width in WIDTHS:
        for first, second in [((3, width),) * 2, ((3, width), (width,)), ((3, 1), (3, width))]:
            a, b = random(first, 1), random(second, 2)
            check(ops.binary(op, a, b), getattr(np, op)(a, b, dtype=np.float64))


@given(
    hnp.mutually_broadcastable_shapes(num_shapes=2, max_dims=6, min_side=0, max_side=5),
    layouts,
    layouts,
)
def test_binary_broadcasts_any_layout(ops, shapes, first, second):
    a, b = random(shapes.input_shapes[0], 1, first), random(shapes.input_shapes[1], 2, second)
    check(ops.binary("subtract", a, b), a - b)
    check(ops.binary("divide", np.broadcast_to(a, shapes.result_shape), b), a / b)


def test_unary_and_power(ops):
    for width in [0, *WIDTHS]:
        x = random((3, width), layout=LAYOUTS[width % 5], scale=3)
        wide = x.astype(np.float64)
        check(ops.unary("abs", x), np.abs(wide))
        check(ops.unary("exp", x), np.exp(wide))
        check(ops.unary("log", np.abs(x)), np.log(np.abs(wide)))
        check(ops.unary("sqrt", np.abs(x)), np.sqrt(np.abs(wide)))
        for exponent in (0, 1, 2, 3, -1, -2):
            check(ops.power(x, exponent), wide**exponent)
        for exponent in (0.5, -0.5, 1.7):
            check(ops.power(np.abs(x), exponent), np.abs(wide) ** exponent)
    check(ops.unary("exp", random(())), np.exp(random(())))


@pytest.mark.parametrize("op", ["abs", "exp", "log", "sqrt"])
def test_unary_at_the_edges_of_float32(ops, op):
    x = np.array([0, -1, 1, 1e-40, 1e-30, 88, 100, -80, -200, 3e38, np.inf, -np.inf, np.nan], "f")
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(ops.unary(op, x), getattr(np, op)(x), rtol=1e-5)


@given(hnp.array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=9), layouts, st.data())
def test_reduce_over_any_axes(ops, shape, layout, data):
    axes = tuple(axis for axis in range(len(shape)) if data.draw(st.booleans()))
    x = random(shape, layout=layout)
    check(ops.reduce("sum", x, axes), x.sum(axes, np.float64, keepdims=True))
    if all(shape[axis] for axis in axes):
        check(ops.reduce("max", x, axes), x.max(axes, keepdims=True))


def test_reduce_at_every_width(ops):
    for width in WIDTHS:
        x = random((37, width), scale=0.1) - 1
        for axes in [(0,), (1,), (0, 1)]:
            check(ops.reduce("sum", x, axes), x.sum(axes, np.float64, keepdims=True))
            check(ops.reduce("max", x, axes), x.max(axes, keepdims=True))
            spoiled = x.copy()
            spoiled[5, width // 2] = np.nan
            expected = spoiled.max(axes, keepdims=True)
            np.testing.assert_array_equal(ops.reduce("max", spoiled, axes), expected)


@pytest.mark.parametrize(("shape", "axes"), [((2_000_000,), (0,)), ((500_000, 3), (0,))])
def test_a_long_sum_keeps_its_precision(ops, shape, axes):
    x = np.full(shape, 0.1, np.float32)
    check(ops.reduce("sum", x, axes), x.sum(axes, np.float64, keepdims=True))


def check_matmul(ops, a_shape, b_shape, first="plain", second="plain"):
    a, b = random(a_shape, 1, first), random(b_shape, 2, second, max(a_shape[-1], 1) ** -0.5)
    check(ops.matmul(a, b), a.astype(np.float64) @ b)


@pytest.mark.parametrize("first", LAYOUTS[:2])
@pytest.mark.parametrize("second", LAYOUTS[:2])
def test_matmul_at_every_edge(ops, first, second):
    sizes = [(1031, 70, 45), (45, 1031, 70), (70, 45, 1031), (300, 530, 290), (1, 2100, 1100)]
    for size in [0, *WIDTHS]:
        sizes += [(size, 9, 35), (13, size, 35), (13, 9, size), (1, size, 7), (1, 7, size)]
    for m, k, n in sizes:
        check_matmul(ops, (m, k), (k, n), first, second)


@given(
    hnp.mutually_broadcastable_shapes(num_shapes=2, max_dims=3, min_side=0, max_side=3),
    st.tuples(*[st.integers(1, 40)] * 3),
    layouts,
    layouts,
)
def test_matmul_broadcasts_any_layout(ops, leading, sizes, first, second):
    (a_leading, b_leading), (m, k, n) = leading.input_shapes, sizes
    check_matmul(ops, (*a_leading, m, k), (*b_leading, k, n), first, second)


def test_matmul_of_repeated_values(ops):
    a, b = np.broadcast_to(np.float32(0.5), (9, 20)), np.broadcast_to(random((33,)), (20, 33))
    check(ops.matmul(a, b), a.astype(np.float64) @ b)


@each_activation
def test_linear_plain_and_packed(ops, name):
    sizes = [(0, 4, 5), (1, 1, 1), (1, 70, 130), (7, 1031, 33), (140, 9, 1031), (1031, 17, 10)]
    sizes += [(width % 15 + 1, 11, width) for width in WIDTHS]
    for case, (rows, inputs, outputs) in enumerate(sizes):
        x = random((rows, inputs), 1, LAYOUTS[case % 5])
        weight = random((outputs, inputs), 2, LAYOUTS[case // 5 % 5], inputs**-0.5)
        bias = random((outputs,), 3, LAYOUTS[case // 2 % 5]) if case % 3 else None
        residual = random((rows, outputs), 4, LAYOUTS[case // 2 % 5]) if case % 2 else None
        expected = x.astype(np.float64) @ weight.T + (0 if bias is None else bias)
        expected = ACTIVATIONS[name](expected) + (0 if residual is None else residual)
        check(ops.linear(x, weight, bias, name, residual), expected)
        check(ops.pack_linear(weight, bias).forward(x, name, residual), expected)


def test_a_packed_layer_is_a_copy(ops):
    weight, bias = np.ones((3, 2), np.float32), np.ones(3, np.float32)
    packed = ops.pack_linear(weight, bias)
    weight[:] = bias[:] = 0
    check(packed.forward(np.ones((1, 2), np.float32), "identity", None), [[3, 3, 3]])


@each_activation
def test_activation_and_its_gradient(ops, name):
    for case, shape in enumerate([(0, 4), (5,), (2, 3, 7), *((3, width) for width in WIDTHS)]):
        x, grad = random(shape, 1, LAYOUTS[case % 5], 4), random(shape, 2, LAYOUTS[case // 5 % 5])
        expected, (expected_grad,) = float64_gradients(TORCH_ACTIVATIONS[name], [x], grad)
        y = ops.activation(name, x)
        check(y, expected)
        result = ops.activation_backward(name, x if name in SAVES_INPUT else y, grad)
        check(result, expected_grad)
        assert not np.shares_memory(y, x)
        assert not np.shares_memory(result, grad)


@each_activation
def test_activation_far_from_zero(ops, name):
    x, grad = np.array([[-1e15, -1000, -90, 0, 90, 1000, 1e15]], "f"), np.ones((1, 7), "f")
    expected, (expected_grad,) = float64_gradients(TORCH_ACTIVATIONS[name], [x], grad)
    y = ops.activation(name, x)
    check(y, expected)
    check(ops.activation_backward(name, x if name in SAVES_INPUT else y, grad), expected_grad)


def test_layer_norm_and_its_gradient(ops):
    shapes = [(0, 4), (5,), (2, 3, 7), (300, 20), *((5, width) for width in WIDTHS)]
    for case, shape in enumerate(shapes):
        x = random(shape, 1, LAYOUTS[case % 5], 2)
        grad = random(shape, 2, LAYOUTS[case // 5 % 5], 0.2)
        weight, bias = (random(shape[-1:], seed, LAYOUTS[case % 4]) for seed in (3, 4))
        expected, expected_grads = float64_gradients(
            lambda x, *affine: functional.layer_norm(x, x.shape[-1:], *affine, 1e-2),
            [x, weight, bias],
            grad,
        )
        check(ops.layer_norm(x, weight, bias, 1e-2), expected)
        grads = ops.layer_norm_backward(x, weight, 1e-2, grad)
        for actual, wanted in zip(grads, expected_grads, strict=True):
            check(actual, wanted)


def test_layer_norm_of_a_large_mean_does_not_cancel(ops):
    x = np.tile(np.array([9999, 10001], np.float32), (1, 32))
    check(ops.layer_norm(x, np.ones(64, "f"), np.zeros(64, "f"), 1e-12), x - 10000)


@pytest.mark.parametrize("count", [0, 1, 40])
def test_embedding_and_its_gradient(ops, count):
    ids = np.random.default_rng(0).integers(0, 11, 2 * count)[::2]
    for width in WIDTHS:
        table = random((11, width), 1, LAYOUTS[width % 5])
        grad = random((count, width), 2, LAYOUTS[width // 5 % 5])
        check(ops.embedding(table, ids), table[ids])
        check(ops.embedding_backward(ids, grad, 11), np.eye(11)[ids].T @ grad)


def check_attention(ops, sizes, causal, padded, layout):
    batch, queries, keys, heads, head_width = sizes
    shapes = [(batch, length, heads * head_width) for length in (queries, keys, keys)]
    arrays = [random(shape, seed, layout) for seed, shape in enumerate(shapes)]
    grad = random(shapes[0], 3, layout, 0.25)
    padding = random((keys, batch), 4).T > 0.3 if padded else None
    hidden = np.zeros((batch, heads, queries, keys), bool)
    if padded:
        padding[:1, : keys * 3 // 4] = True  # Whole blocks of keys, and all that some queries have.
        padding[2:] = True
        hidden |= padding[:, None, None, :]
    if causal:
        hidden |= np.arange(keys) > np.arange(queries)[:, None]
    sees, sums = ~hidden.all(axis=-1), []

    def reference(*tensors):
        query, key, value = (x.unflatten(2, (heads, head_width)).transpose(1, 2) for x in tensors)
        powers = (query @ key.mT / math.sqrt(head_width)).exp() * torch.from_numpy(~hidden)
        sums.append(powers.sum(-1).detach().numpy())
        weights = powers / powers.sum(-1, keepdim=True).clamp(min=1e-100)
        return (weights @ value).transpose(1, 2).flatten(2)

    expected, expected_grads = float64_gradients(reference, arrays, grad)
    inputs = Attention(*arrays, heads, causal, padding)
    output, log_sum_exp = ops.attention(inputs)
    check(output, expected)
    check(log_sum_exp[sees], np.log(sums[0][sees]))
    rooms = [np.full((*shape[:2], shape[2] + 2), np.nan, np.float32) for shape in shapes]
    ops.attention_backward(inputs, log_sum_exp, grad, tuple(room[..., 1:-1] for room in rooms))
    for room, wanted in zip(rooms, expected_grads, strict=True):
        assert_close(room[..., 1:-1], wanted)
        assert np.isnan(room[..., [0, -1]]).all()


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("padded", [False, True])
def test_attention_and_its_gradient(ops, causal, padded):
    sizes = [(3, 64, 64, 2, 64), (3, 131, 277, 2, 5), (2, 277, 131, 1, 33), (1, 1, 600, 3, 8)]
    sizes += [(1, 9, 9, 1, 300), (0, 3, 3, 1, 4), (2, 0, 3, 1, 4), (2, 3, 0, 1, 4)]
    sizes += [(3, size % 9 + 1, size, 2, 35 - size) for size in range(1, 35)]
    for case, size in enumerate(sizes):
        check_attention(ops, size, causal, padded, LAYOUTS[(case + causal + 2 * padded) % 5])


def test_attention_with_huge_scores(ops):
    key, value = np.array([[[100], [100], [-100]]], "f"), np.array([[[1], [3], [50]]], "f")
    output, _ = ops.attention(Attention(key, key, value, 1, False, None))
    check(output, [[[2], [2], [50]]])


def check_loss(loss_of, reference, outputs, targets):
    expected, (expected_grad,) = float64_gradients(reference, [outputs], np.ones(()))
    loss, grad = loss_of(outputs, targets, True)
    assert loss == pytest.approx(float(expected), rel=1e-5, abs=1e-7)
    check(grad, expected_grad)
    assert loss_of(outputs, targets, False) == (pytest.approx(loss), None)


def test_losses_and_their_gradients(ops):
    for width in WIDTHS:
        x = random((width % 19 + 1, width), 1, LAYOUTS[width % 5], 5)
        values = random(x.shape, 2, LAYOUTS[width // 5 % 5])
        labels = np.random.default_rng(0).integers(0, width, len(x))
        for loss_of, reference, targets in [
            (ops.squared_error, functional.mse_loss, values),
            (ops.cross_entropy, functional.cross_entropy, labels),
            (ops.cross_entropy, functional.cross_entropy, np.abs(values) / np.float32(width)),
        ]:
            wide = torch.tensor(targets.copy() if targets is labels else targets.astype(float))
            check_loss(loss_of, lambda x, f=reference, t=wide: f(x, t), x, targets)


def test_cross_entropy_of_extreme_logits(ops):
    logits = np.array([[1000, -1000, 0], [0, -np.inf, 0]], np.float32)
    loss, grad = ops.cross_entropy(logits, np.array([1, 0]), True)
    assert loss == pytest.approx((2000 + math.log(2)) / 2)
    check(grad, [[0.5, -0.5, 0], [-0.25, 0, 0.25]])


@pytest.mark.parametrize("rule", ["adamw", "sgd", "momentum"])
def test_updates_follow_pytorch(ops, rule):
    for size in [0, *WIDTHS]:
        parameter = random((size,)).copy()
        mean, square = np.zeros((2, size), np.float32)
        twin = torch.tensor(parameter, dtype=torch.float64)
        momentum = 0.9 if rule == "momentum" else 0.0
        if rule == "adamw":
            optimizer = torch.optim.AdamW([twin], 0.05, (0.8, 0.99), 1e-3, 0.2)
        else:
            optimizer = torch.optim.SGD([twin], 0.05, momentum, weight_decay=0.2)
        for step in range(1, 4):
            grad = random((size,), step)
            twin.grad = torch.tensor(grad, dtype=torch.float64)
            optimizer.step()
            if rule == "adamw":
                settings = AdamWStep(0.05, 0.8, 0.99, 1e-3, 0.2, step)
                ops.adamw_update(parameter, grad, mean, square, settings)
            else:
                velocity = mean if momentum else None
                ops.sgd_update(parameter, grad, velocity, SgdStep(0.05, momentum, 0.2))
        check(parameter, twin.numpy())
