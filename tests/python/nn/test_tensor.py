"""Tensors: PyTorch's habits, shared memory, and the life of a graph."""

import copy
import gc
import pickle
import threading
import tracemalloc
import weakref

import numpy as np
import pytest
import torch

from tensortach import nn
from tensortach.nn import Tensor, no_grad

X = np.arange(24, dtype=np.float32).reshape(2, 3, 4) / 7 - 1


@pytest.mark.parametrize(
    "expression",
    [
        "x.sum((0, -1), keepdim=True)",
        "x.mean(1) - x.mean()",
        "x.max(1).values + x.min(-2)[0] + x.max() - x.min()",
        "x.max(-1, keepdim=True).indices",
        "x.argmax(1) + x.argmin()",
        "(x > 0).sum() + (x == x).sum(0)",
        "(x <= 0).float().mean()",
        "~((x > 0) & (x < 1) | (x != x))",
        "(x * 3).long() * 2 - 1",
        "x.long() / 2",
        "x.flatten(1).T.unsqueeze(-1).squeeze()",
        "x.view(-1, 4)[1:, None, ::2]",
        "x[x > 0]",
        "x[[1, 0, 1], :, x.argmax(2)[0]]",
        "x[1, 2, 3]",
        "x.var(1) + x.std()",
        "x.clamp(-0.5, 0.5).masked_fill(x > 2, 9)",
        "x[0] @ x[0, 0] + x[0, 0] @ x[0, 0]",
        "x[:0].sum(0)",
        "sum(x)",
    ],
)
def test_expressions_mean_what_they_do_in_pytorch(expression, device):
    ours = eval(expression, {"x": Tensor(X, device=device)})
    assert ours.device == device
    ours = ours.cpu()
    expected = eval(expression, {"x": torch.from_numpy(X)}).numpy()
    assert isinstance(ours.data, np.ndarray)
    assert (ours.shape, ours.dtype) == (expected.shape, expected.dtype)
    np.testing.assert_allclose(ours.data, expected, rtol=1e-5, atol=1e-6)


def test_factories():
    assert Tensor.zeros((2, 3)).tolist() == Tensor.zeros(2, 3).tolist() == [[0] * 3] * 2
    assert Tensor.ones(2).tolist() == Tensor.full((2,), 1).tolist() == [1, 1]
    assert Tensor.eye(2).tolist() == [[1, 0], [0, 1]]
    assert Tensor.arange(1, 6, 2).tolist() == [1, 3, 5]
    assert set(Tensor.randint(2, 5, (99,)).tolist()) == {2, 3, 4}
    assert [Tensor(x).dtype for x in ([1], np.ones(1), np.ones(1, "i4"), [True])] == [*"ffl?"]
    nn.manual_seed(3)
    normal, uniform = Tensor.randn((100, 100)), Tensor.rand(10000)
    assert (normal.mean().item(), normal.std().item()) == pytest.approx((0, 1), abs=0.05)
    assert float(uniform.mean()) == pytest.approx(0.5, abs=0.02)
    nn.manual_seed(3)
    assert (Tensor.randn((100, 100)) == normal).all()


def test_python_and_numpy_operands():
    x = Tensor([1, 2], requires_grad=True)
    y = np.float32(2) * x + np.ones((2, 2)) @ x + (1 - x) + 2 / x + [1, 1]
    y.sum().backward()
    assert x.grad.tolist() == [1, 2.5]
    assert f"{y.sum():.1f}" == "16.0"
    assert repr(x) == "Tensor([1., 2.], requires_grad=True)"


def test_memory_is_shared_with_numpy_and_pytorch():
    array, foreign = np.zeros((2, 3), np.float32), torch.zeros(2, 3, requires_grad=True)
    x = Tensor(array).T
    for view in (x.data, x.numpy(), np.asarray(x), np.from_dlpack(x), torch.from_dlpack(x)):
        view[2, 0] += 1
    assert array[0, 2] == 5
    assert not np.shares_memory(np.array(x), array)
    for ours in (Tensor(foreign), Tensor.from_dlpack(foreign.detach())):
        ours[0, 0] += 1
    assert foreign[0, 0] == 2
    assert torch.from_dlpack(Tensor([1, 2])[::-1]).tolist() == [2, 1]


def test_gradients_add_up_and_belong_to_their_leaf(device):
    a, b = (Tensor.ones(3, requires_grad=True, device=device) for _ in range(2))
    given = np.ones(3, np.float32)
    for _ in range(2):
        (a + b).backward(given)
    a.grad *= 5
    assert (a.grad.tolist(), b.grad.tolist(), given.tolist()) == ([10] * 3, [2] * 3, [1] * 3)


def test_a_graph_runs_once_unless_it_is_retained(device):
    x = Tensor([3.0], requires_grad=True, device=device)
    loss = nn.mse_loss(x, [0.0])
    for retain in (True, True, False):
        loss.backward(retain_graph=retain)
    with pytest.raises(RuntimeError, match="retain_graph"):
        loss.backward()
    assert x.grad.item() == 18


def test_no_grad_and_detach():
    x, seen = Tensor.ones(2, requires_grad=True), []

    @no_grad()
    def doubles():
        yield x * 2

    with no_grad():
        thread = threading.Thread(target=lambda: seen.append((x * 2).requires_grad))
        thread.start()
        thread.join()
        assert not (x * 2).requires_grad
    assert seen == [True]
    assert [(y.requires_grad, (x * 2).requires_grad) for y in doubles()] == [(False, True)]
    assert not no_grad()(lambda: x * 2)().requires_grad
    (x * x.detach()).sum().backward()
    assert x.grad.tolist() == [1, 1]


def test_hand_written_descent():
    w = same = Tensor([4.0], requires_grad=True)
    total = Tensor(0)
    total += (w * w).sum()
    total *= 0.5
    total.backward()
    with no_grad():
        w -= 0.25 * w.grad
    w.data -= 0.25 * w.grad.data
    w.data -= 0.25 * w.grad
    assert (w is same, w.item()) == (True, 1)
    with pytest.raises(RuntimeError, match="no_grad"):
        w -= 1


@pytest.mark.parametrize(
    "change", ["x += 1", "x[0] = 5", "x.data -= 1", "x.detach().zero_()", "x.T[0].fill_(2)"]
)
def test_a_change_that_backward_would_see_is_refused(change):
    x, w = Tensor.ones(2, 2), Tensor.ones(2, 2, requires_grad=True)
    product, total = (x * w).sum() + w.sum(), (x + w).sum()
    exec(change, {"x": x})
    with pytest.raises(RuntimeError, match="multiply needs was changed in place"):
        product.backward()
    assert w.grad is None
    total.backward()
    assert w.grad.sum().item() == 4


def test_a_deep_graph_overflows_no_stack():
    found = []

    def run():
        x = Tensor([1.0], requires_grad=True)
        for runs_backward in (False, True):
            y = x
            for _ in range(10_000):
                y = y + x
            if runs_backward:
                y.backward()
        found.append(x.grad.item())

    usual = threading.stack_size(512 * 1024)
    try:
        thread = threading.Thread(target=run)
        thread.start()
    finally:
        threading.stack_size(usual)
    thread.join()
    assert found == [10_001]


@pytest.fixture
def no_collector():
    gc.disable()
    yield
    gc.enable()


@pytest.mark.usefixtures("no_collector")
def test_arrays_live_only_while_backward_needs_them():
    x = Tensor.ones(9, requires_grad=True)
    unneeded = x + 1
    needed = unneeded * 2
    loss = needed.log().sum()
    references = [weakref.ref(unneeded.data), weakref.ref(needed.data)]
    del unneeded, needed
    assert [reference() is None for reference in references] == [True, False]
    loss.backward()
    assert references[1]() is None


@pytest.mark.usefixtures("no_collector")
def test_a_loop_has_flat_memory():
    model, tokens = nn.Transformer(50, 32, 2, 1, 64, 32), Tensor.randint(0, 50, (16, 32))
    optimizer, sizes = nn.AdamW(model.parameters()), []
    tracemalloc.start()
    try:
        for _ in range(12):
            model(tokens).softmax().exp()  # A graph that is dropped without a backward pass.
            optimizer.zero_grad()
            nn.cross_entropy(model(tokens), tokens).backward()
            optimizer.step()
            sizes.append(tracemalloc.get_traced_memory()[0])
    finally:
        tracemalloc.stop()
    assert sizes[-1] - sizes[2] < 16 * 32 * 32 * 4  # One activation.


def test_copies_are_independent():
    x = Tensor([1, 2], requires_grad=True)
    for twin in (copy.deepcopy(x), pickle.loads(pickle.dumps(x)), x.clone()):
        twin.data[0] = 9
        assert (twin.requires_grad, twin.tolist(), x.tolist()) == (True, [9, 2], [1, 2])


@pytest.mark.parametrize(
    ("statement", "error", "message"),
    [
        ("x + x[..., :3]", ValueError, r"add: shapes \(2, 3, 4\) and \(2, 3, 3\)"),
        ("x @ x", ValueError, r"matmul: shapes \(2, 3, 4\) and \(2, 3, 4\)"),
        ("x @ Tensor.ones(3, 4, 1).to(x)", ValueError, "matmul of .* do not broadcast"),
        ("x.reshape(5, -1)", ValueError, r"reshape: shape \(2, 3, 4\) cannot become \(5, -1\)"),
        ("x.sum(3)", ValueError, "sum: dim 3"),
        ("x[:0].max()", ValueError, "max: .* no values"),
        ("x.permute(0, 0, 1)", ValueError, "permute"),
        ("x.expand(3, 3, 4)", ValueError, "expand"),
        ("x[2]", IndexError, "index 2 is out of bounds"),
        ("x.detach()[2] = 0", IndexError, "index 2 is out of bounds"),
        ("x.item()", ValueError, "not one value"),
        ("x.backward()", RuntimeError, "not one value"),
        ("x.detach().sum().backward()", RuntimeError, "no graph"),
        ("x.log().sum().backward()", ValueError, "the loss is nan"),
        ("(x * 2)[0] = 1", RuntimeError, "cannot be differentiated"),
        ("x.grad = [1]", ValueError, "grad: shape"),
        ("x.data = [1]", ValueError, "data: shape"),
        ("y = x.long(); y += 0.5", ValueError, "int64 cannot hold float32"),
        ("nn.cat([x, x[0]])", ValueError, "cat: shapes"),
        ("Tensor(['a'])", ValueError, "real numbers"),
        ("Tensor([[1], [1, 2]])", ValueError, "not an array"),
        ("Tensor.zeros(-1)", ValueError, "zeros: .* negative"),
    ],
)
def test_bad_input_names_the_operation(statement, error, message, device):
    x = Tensor(X, requires_grad=True, device=device)
    with pytest.raises(error, match=message):
        exec(statement, {"x": x, "nn": nn, "Tensor": Tensor})
    assert x.grad is None
