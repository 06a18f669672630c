"""Expressions that PyTorch's users write give PyTorch's values, types and gradients."""

import asyncio
import operator

import numpy as np
import pytest
import torch

from tensortach import Tensor, nn

pytestmark = pytest.mark.usefixtures("each_backend")

FLOATS = np.random.default_rng(0).standard_normal((3, 4, 5)).astype(np.float32)
INTEGERS = np.array([[3, -1, 2, 0], [1, 1, 0, 2], [2**24 + 1, 0, -7, 2]])

HABITS = {
    "var's second argument": lambda x, i: x.var(0, False),
    "var's lone flag": lambda x, i: x.var(False),
    "var by keywords": lambda x, i: x.var(-1, keepdim=True, unbiased=False),
    "std's third argument": lambda x, i: x.std(1, True, True),
    "std's correction": lambda x, i: x.std((0, 2), correction=2),
    "std of equal values": lambda x, i: (x * 0).std(1),
    "an integer apart from a list": lambda x, i: x[0, :, [0, 1, 1]],
    "an integer apart from a tensor": lambda x, i: x[i[1, 0], ..., i[1]],
    "an integer after a mask": lambda x, i: x[None][i[None] > 0, -1],
    "an integer, a new axis and a mask": lambda x, i: x[1, None, i[0] > 0],
    "two lists apart": lambda x, i: x[[0, 1], :, [2, 3]],
    "a tensor as a bound": lambda x, i: x[: i[0, 2]],
    "integer power": lambda x, i: i**2,
    "integer abs": lambda x, i: i.abs(),
    "integer relu": lambda x, i: i.relu(),
    "integer product": lambda x, i: i @ i.t(),
    "integer quotient": lambda x, i: i // 2,
    "integer remainder": lambda x, i: i % 3,
    "quotient": lambda x, i: x.detach() // 0.3,
    "remainder": lambda x, i: x % (x[0].abs() + 0.3),
    "a number over a tensor": lambda x, i: 7 // (i.abs() + 1) + 7 % (i.abs() + 1),
    "an empty list of dims": lambda x, i: x.sum(()) + (+x).mean([]) + x.amax(()),
    "masked_fill of a mask": lambda x, i: ~(i > 0).masked_fill(i > 1, 0),
    "masked_fill of integers": lambda x, i: i.masked_fill(i < 0, 9.0),
    "squeeze of several dims": lambda x, i: x[:1, :1, :1].squeeze((0, 2)),
    "all along an axis": lambda x, i: (i >= 0).all(1),
    "any along an axis": lambda x, i: (i > 2).any(0, keepdim=True),
    "logic": lambda x, i: True & ((i > 0) ^ (i > 1)),
    "split": lambda x, i: x.split(2, -1)[2],
    "split by sizes": lambda x, i: x.split([1, 3], dim=1)[1],
    "chunk": lambda x, i: x.cpu().to(x.device).chunk(2, 2)[1],
}


@pytest.mark.parametrize("habit", HABITS.values(), ids=HABITS)
def test_a_habit_gives_what_it_gives_in_pytorch(habit, device):
    def outcome(make, place):
        x = make(FLOATS).to(place).requires_grad_()
        y = habit(x, make(INTEGERS).to(place))
        if y.requires_grad:
            y.backward(make(np.random.default_rng(1).random(tuple(y.shape), np.float32)).to(place))
        assert str(y.device) == place
        return y.detach().cpu().numpy(), np.float32(0) if x.grad is None else x.grad.cpu().numpy()

    for ours, theirs in zip(outcome(Tensor, device), outcome(torch.tensor, "cpu"), strict=True):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        if ours.dtype == np.float32:
            np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=1e-6)
        else:
            np.testing.assert_array_equal(ours, theirs)


def test_assignment_takes_integers_first(device):
    values = np.arange(8, dtype=np.float32).reshape(4, 2)
    ours, theirs = Tensor(FLOATS.copy(), device=device), torch.tensor(FLOATS)
    ours[1, :, [0, 3]] = values
    theirs[1, :, [0, 3]] = torch.tensor(values)
    np.testing.assert_array_equal(ours.cpu().data, theirs.numpy())


@pytest.mark.parametrize("name", ["ifloordiv", "imod", "ipow", "iand", "ior", "ixor"])
def test_augmented_assignment_writes_through_a_view(name, device):
    ours, theirs = Tensor(INTEGERS.copy(), device=device), torch.tensor(INTEGERS)
    for tensor in (ours, theirs):
        getattr(operator, name)(tensor[0], 2)
    assert ours.tolist() == theirs.tolist()


def test_a_write_through_view_arrives_or_is_refused(device):
    a = Tensor.zeros(2, 3, device=device)
    a.view(6)[1] = 1
    copied = a.T.view(6)
    assert copied.tolist() == [0, 0, 1, 0, 0, 0]
    for target in (copied, copied[1:]):
        with pytest.raises(ValueError, match=r"view\(\) that had to copy"):
            target[0] = 5
    nn.Parameter(copied).detach().zero_()
    assert a.tolist() == [[0, 1, 0], [0, 0, 0]]


def test_large_integers_are_kept_or_refused():
    unsigned = np.array([1, 2**63 + 5], np.uint64)
    assert Tensor(unsigned[:1]).tolist() == [1]
    assert Tensor([2**63]).item() == Tensor(unsigned, dtype=np.float32)[1].item() == 2.0**63
    assert Tensor(np.array([2.0**24 + 1]), dtype=np.int64).item() == 2**24 + 1
    for mistake in (
        lambda: Tensor(unsigned),
        lambda: Tensor(unsigned.astype(">u8"), dtype=np.uint64),
        lambda: Tensor([float("nan")], dtype=np.int64),
        lambda: Tensor(INTEGERS) + 2**63,
    ):
        with pytest.raises(ValueError, match="does not fit in int64"):
            mistake()


def test_an_integer_tensor_indexes_a_list_and_an_array():
    scores = Tensor([0.1, 0.7, 0.2])
    assert ["cat", "dog", "eel"][scores.argmax()] == "dog"
    assert FLOATS[scores.argmax(keepdim=True)].shape == (1, 4, 5)
    assert -7 in Tensor(INTEGERS)
    assert 9 not in Tensor(INTEGERS)
    with pytest.raises(TypeError, match="not an index"):
        range(scores[0])


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: Tensor(INTEGERS) % 0, "remainder: an integer cannot be divided by 0"),
        (lambda: Tensor(FLOATS).split([1, 1]), "do not add up to the length, 3"),
        (lambda: Tensor(FLOATS).chunk(0), "chunk: chunks must be"),
        (lambda: Tensor(FLOATS).t(), "use transpose"),
        (lambda: Tensor(FLOATS).flatten(1, 0), "comes after end_dim"),
        (lambda: Tensor(2, 3), "values, not a shape"),
    ],
)
def test_a_mistake_is_named(mistake, message):
    with pytest.raises(ValueError, match=message):
        mistake()


def test_a_computed_weight_is_not_silently_cut_from_its_graph():
    layer = nn.Linear(4, 2)
    weight = layer.weight
    with pytest.raises(ValueError, match="weight: a computed tensor"):
        layer.weight = Tensor.randn(2, 4, requires_grad=True) * 2
    assert layer.weight is weight


def test_no_grad_covers_a_coroutines_body():
    @nn.no_grad()
    async def doubled(x):
        await asyncio.sleep(0)
        return x * 2

    assert not asyncio.run(doubled(Tensor.ones(1, requires_grad=True))).requires_grad
