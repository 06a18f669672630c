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
}


def float64_tensor(array, requires_grad=False):
    return torch.from_numpy(np.array(array, np.float64, order="C")).requires_grad_(requires_grad)


def float64_gradients(function, arrays, grad):
    """The function's value, and its inputs' gradients given `grad` for the value."""
    inputs = [float64_tensor(array, requires_grad=True) for array in arrays]
    output = function(*inputs)
    grads = torch.autograd.grad(output, inputs, float64_tensor(grad))
    return output.detach().numpy(), [grad.numpy() for grad in grads]
