"""One quick check of each family of kernels against the CPU. It needs only NumPy.

python tests/gpu/smoke.py [FAMILY ...]
"""

import sys

import numpy as np

import tensortach as tt
from tensortach import nn
from tensortach.base.cuda_driver import visible_gpu

FLOAT32, FLOAT16 = 1e-4, 4e-3


def rows(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def tensor(device, *shape):
    return tt.Tensor(rows(*shape), requires_grad=True, device=device)


def with_gradient(y, x):
    """Return the output and x's gradient, of a loss that gives each output another weight."""
    (y * tt.Tensor(rows(*y.shape), device=y.device)).sum().backward()
    return [y.detach(), x.grad]


def arrays(device):
    x = tt.Tensor(rows(9, 7), device=device)
    return [x[x > 0], x.argmax(1), x[::-2].clone()]


def maps(device):
    x = tensor(device, 9, 7)
    return with_gradient(nn.GELU()(x * x + x).sum(0), x)


def row_kernels(device):
    x = tensor(device, 9, 40)
    return with_gradient(nn.LayerNorm(40).to(device)(x).softmax(), x)


def products(device):
    x = tensor(device, 9, 24)
    return with_gradient(nn.Linear(24, 16).to(device)(x).relu(), x)


def embedding(device):
    table = nn.Embedding(5, 8).to(device)
    return with_gradient(table(tt.Tensor(np.array([4, 0, 4]), device=device)), table.weight)


def attention(device):
    x = tensor(device, 2, 5, 8)
    return with_gradient(nn.MultiheadAttention(8, 2).to(device)(x)[0], x)


def losses(device):
    """This also takes a step of each optimizer."""
    x, labels = tensor(device, 4, 6), tt.Tensor(np.array([0, 5, 2, 2]), device=device)
    for optimizer in (nn.SGD([x], lr=0.1), nn.AdamW([x], lr=0.1)):
        (nn.cross_entropy(x, labels) + nn.mse_loss(x, 0 * x.detach())).backward()
        optimizer.step()
    return [x.detach()]


def forward(device, sizes, batch_size):
    mlp = tt.MLP(sizes, ["relu"] * (len(sizes) - 2) + ["identity"]).to(device)
    return [mlp(rows(batch_size, sizes[0]), "float16")]


def mlp_large_batch(device):
    """There is a model for each of the three kernels."""
    batch_size = 131 if visible_gpu().name == "GPU emulator" else 20_003
    models = [32, 64, 16], [9, 67, 5], [8, 24, 130]
    return [y for sizes in models for y in forward(device, sizes, batch_size)]


def mlp_layers(device):
    """cuBLASLt applies the ReLU, and our own kernel the tanh."""
    mlp = tt.MLP([16, 136, 136, 136], ["relu", "tanh", "identity"]).to(device)
    return [mlp(rows(8, 16), "float16")]


def fit(device, sizes):
    mlp, x = tt.MLP(sizes).to(device), rows(40, sizes[0])
    precision = "float16" if device == "cuda" else "float32"
    history = mlp.fit(x, (x[:, 0] > 0).astype(int), 2, precision=precision)
    return [np.array(history["loss"]), mlp.weights[0]]


FAMILIES = {
    "arrays": (arrays, 0),
    "maps": (maps, FLOAT32),
    "rows": (row_kernels, FLOAT32),
    "products": (products, FLOAT32),
    "embedding": (embedding, FLOAT32),
    "attention": (attention, FLOAT32),
    "losses": (losses, FLOAT32),
    "mlp_small_batch": (lambda device: forward(device, [32, 64, 16], 3), FLOAT16),
    "mlp_large_batch": (mlp_large_batch, FLOAT16),
    "mlp_layers": (mlp_layers, FLOAT16),
    "train_fused": (lambda device: fit(device, [8, 16, 2]), FLOAT16),
    "train_layered": (lambda device: fit(device, [8, 136, 2]), FLOAT16),
}


def check(family):
    compute, tolerance = FAMILIES[family]

    def results(device):
        nn.manual_seed(0)
        return [y.cpu().numpy() if isinstance(y, tt.Tensor) else y for y in compute(device)]

    for found, expected in zip(results("cuda"), results("cpu"), strict=True):
        atol = tolerance * np.abs(expected).max()
        np.testing.assert_allclose(found, expected, 0, atol, equal_nan=False, err_msg=family)


if __name__ == "__main__":
    for name in sys.argv[1:] or FAMILIES:
        check(name)
        print(f"{name} agrees with the CPU")
