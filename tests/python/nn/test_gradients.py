"""Every operation's gradient against central differences, on every backend."""

import numpy as np
import pytest

from tensortach import nn
from tensortach.nn import Tensor

pytestmark = pytest.mark.usefixtures("each_backend")
STEP = 2**-7
PADDING = np.array([[False, False, True], [False, False, False]])


def check_gradients(function, tensors):
    """Up to 24 values of each tensor. The tolerance is what float32 differences allow."""
    generator = np.random.default_rng(1)
    output = function()
    weights = generator.standard_normal(output.shape)
    output.backward(weights)
    for tensor in tensors:
        places = generator.permutation(tensor.numel())[:24]
        slopes = []
        for place in places:
            values, key = tensor.detach(), np.unravel_index(place, tensor.shape)
            value, sides = values[key].item(), []
            for step in (STEP, -STEP):
                values[key] = value + step
                with nn.no_grad():
                    sides.append((function().cpu().data * weights).sum())
            values[key] = value
            slopes.append((sides[0] - sides[1]) / (2 * STEP))
        assert (tensor.grad.shape, tensor.grad.device) == (tensor.shape, output.device)
        assert np.abs(slopes).max() > 0.005
        found = tensor.grad.cpu().data.flat[places]
        np.testing.assert_allclose(found, slopes, rtol=2e-3, atol=5e-4)


def spaced(shape, device):
    """Values apart from each other and from zero, so that no step crosses a kink."""
    size = int(np.prod(shape))
    values = (0.5 + np.arange(size) / 25) * (-1) ** np.arange(size)
    return Tensor(
        np.random.default_rng(size).permutation(values).reshape(shape), True, device=device
    )


def dropped(x):
    nn.manual_seed(0)
    return nn.Dropout(0.3)(x)


EXPRESSIONS = """
x + row; column - x; x * column * row; x / row / scalar; 2 / x - x; -x; x * x
x ** 3; x ** 1 + x ** 0; x.abs() ** column; 2 ** x; x.abs(); x.exp(); x.abs().log(); x.abs().sqrt()
x @ matrix; x @ row; row @ matrix; row @ row; x @ x.transpose(1, 2); matrix.T @ x.transpose()
x[:, None] @ x.permute(0, 2, 1); x.sum(); x.sum((0, 2)); x.mean(1, keepdim=True); x.amax((0, 1))
x.max(); x.min(); x.max(1).values; x.min(-1).values; x.var(1); x.std()
x.relu(); x.sigmoid(); x.tanh(); scalar.tanh(); x.softmax(); x.softmax(0); x.log_softmax(1)
nn.GELU()(x); nn.GELU('tanh')(x); nn.SiLU()(x); dropped(x)
x.permute(2, 0, 1).reshape(8, 3); column.expand(2, 3, 5); x.T.contiguous(); x.flatten(1)
x[1, ::-1, 1:]; x[[0, 0, 1]]; x[x > 0]; x.clamp(-0.25, 0.25) + x; x.masked_fill(x > 0, 3)
nn.where(x > 0, row, x); nn.cat([x, x[:, :1] * 2], 1); nn.stack([row, x[0, 0]], -1)
3 * nn.cross_entropy(x, [[0, 3, 1], [2, -100, 2]]); nn.cross_entropy(x, np.full(x.shape, 0.25))
nn.cross_entropy(x[0, 0], row.softmax()); nn.mse_loss(x, np.ones(x.shape))
nn.mse_loss(x[0, 0], row)
"""


@pytest.mark.parametrize("expression", EXPRESSIONS.strip().replace("\n", "; ").split("; "))
def test_operation(expression, device):
    shapes = {"x": (2, 3, 4), "row": (4,), "column": (3, 1), "matrix": (4, 2), "scalar": ()}
    code = compile(expression, "expression", "eval")
    tensors = {
        name: spaced(shape, device) for name, shape in shapes.items() if name in code.co_names
    }
    check_gradients(lambda: eval(code, globals(), tensors), tensors.values())


@pytest.mark.parametrize(
    ("layer", "call"),
    [
        ("nn.Linear(4, 5)", "layer(x)"),
        ("nn.Linear(4, 5, bias=False)", "layer(x[0, 0]) + layer(x)"),
        ("nn.Sequential(nn.Linear(4, 5), nn.Tanh(), nn.Linear(5, 3), nn.Softmax())", "layer(x)"),
        ("nn.Sequential(nn.Linear(4, 5), nn.GELU())", "layer(x)"),
        ("nn.Sequential(nn.Linear(4, 5), nn.Sigmoid()).freeze()", "layer(x)"),
        ("nn.LayerNorm(4)", "layer(x)"),
        ("nn.Embedding(3, 4)", "layer([[0, 2, 2], [-1, 1, 0]]) * x"),
        ("nn.MultiheadAttention(4, 2)", "layer(x, is_causal=True)[0]"),
        ("nn.MultiheadAttention(4, 1)", "layer(x[:, 1:], x, x * x, PADDING)[0]"),
    ],
)
def test_layer(layer, call, device):
    nn.manual_seed(0)
    names = {"layer": eval(layer).to(device), "x": spaced((2, 3, 4), device)}
    trained = [tensor for tensor in names["layer"].parameters() if tensor.requires_grad]
    check_gradients(lambda: eval(call, globals(), names), [names["x"], *trained])
