"""An MLP in eager PyTorch, through its functions, which cost less a call than its modules."""

from functools import partial

from tensortach.base.optional import require
from tensortach.mlp import MLP
from tensortach.models.inputs import Array, Feed
from tensortach.runtimes.adapter import Call, Runtime, Settings, flat_rows


class TorchSession:
    def __init__(self, mlp: MLP, precision: str, threads: int) -> None:
        self._torch = torch = require("torch")
        torch.set_num_threads(threads)
        functional = torch.nn.functional
        activations = {
            "identity": lambda x: x,
            "relu": torch.relu_,
            "sigmoid": torch.sigmoid_,
            "tanh": torch.tanh_,
            "gelu": functional.gelu,
            "gelu_tanh": partial(functional.gelu, approximate="tanh"),
            "silu": partial(functional.silu, inplace=True),
            "softmax": partial(torch.softmax, dim=1),
        }
        self._width = mlp.layer_sizes[0]
        self._linear = functional.linear
        # Weights are laid out as in nn.Linear. None requires a gradient, so no graph is built.
        self._layers = [
            (torch.tensor(weights.T.copy()), torch.tensor(bias.copy()), activations[name])
            for weights, bias, name in zip(mlp.weights, mlp.biases, mlp.activations, strict=True)
        ]

    def bind(self, feed: Feed) -> Call:
        return Call(self._forward, (flat_rows(feed, self._width),))

    def outputs(self, result: Array) -> list[Array]:
        return [result]

    def read_back(self) -> Settings:
        precision = str(self._layers[0][0].dtype).removeprefix("torch.")
        return Settings(precision, self._torch.get_num_threads(), str(self._torch.__version__))

    def _forward(self, rows: Array) -> Array:
        x = self._torch.from_numpy(rows)
        for weights, bias, activate in self._layers:
            x = activate(self._linear(x, weights, bias))
        result: Array = x.numpy()
        return result


RUNTIME = Runtime("torch", "mlp", ("float32",), ("torch",), TorchSession, races_by_default=False)
