"""What PyTorch makes of the same computation."""

import numpy as np
import torch
from torch.nn import functional

TORCH_ACTIVATIONS = {
    "identity": torch.clone,
    "relu": torch.relu,
    "sigmoid": torch.sigmoid,
    "tanh": torch.tanh,
    "gelu": functional.gelu,
    "gelu_tanh": lambda x: functional.gelu(x, approximate="tanh"),
    "silu": functional.silu,
    "softmax": lambda x: x.softmax(-1),
    "elu": functional.elu,
    "leaky_relu": functional.leaky_relu,
}


def float64_tensor(array, requires_grad=False):
    return torch.from_numpy(np.array(array, np.float64, order="C")).requires_grad_(requires_grad)


def float64_gradients(function, arrays, grad):
    """The function's value, and its inputs' gradients given `grad` for the value."""
    inputs = [float64_tensor(array, requires_grad=True) for array in arrays]
    output = function(*inputs)
    grads = torch.autograd.grad(output, inputs, float64_tensor(grad))
    return output.detach().numpy(), [grad.numpy() for grad in grads]


class TorchTransformer(torch.nn.Module):
    """Our Transformer from PyTorch's own layers. The two share the names of their parameters."""

    def __init__(self, vocab_size, dim, num_heads, num_layers, ffn_dim, max_seq_len, causal=False):
        super().__init__()
        self.causal = causal
        self.token_embedding = torch.nn.Embedding(vocab_size, dim)
        self.position_embedding = torch.nn.Embedding(max_seq_len, dim)
        self.layers = torch.nn.ModuleList(
            torch.nn.TransformerEncoderLayer(
                dim, num_heads, ffn_dim, 0.0, "gelu", batch_first=True, norm_first=True
            )
            for _ in range(num_layers)
        )
        self.norm = torch.nn.LayerNorm(dim)
        self.head = torch.nn.Linear(dim, vocab_size)

    def forward(self, tokens, padding_mask=None):
        length = tokens.shape[1]
        future = torch.ones(length, length, dtype=torch.bool).triu(1) if self.causal else None
        x = self.token_embedding(tokens) + self.position_embedding.weight[:length]
        for layer in self.layers:
            x = layer(x, future, padding_mask, self.causal)
        return self.head(self.norm(x))


def torch_state(module):
    """One of our modules' parameters, for PyTorch's `load_state_dict`."""
    return {name: torch.from_dlpack(tensor.cpu()) for name, tensor in module.state_dict().items()}


def relative_error(actual, expected):
    actual, expected = (x.cpu() if hasattr(x, "cpu") else x for x in (actual, expected))
    actual, expected = np.asarray(actual, np.float64), np.asarray(expected, np.float64)
    assert actual.shape == expected.shape
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)
