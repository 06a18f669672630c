"""What training.py times, for us and for each peer. Workers build these, each on one thread."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

import tensortach as tt
from tensortach import nn
from tensortach.measure import task
from tensortach.runtimes import RUNTIMES
from tensortach.runtimes.adapter import Setup

ROWS, BATCH_SIZE, ALPHA = 4096, 32, 0.1
SIZES: dict[str, Any] = {
    "vocab_size": 500,
    "dim": 256,
    "num_heads": 4,
    "num_layers": 4,
    "ffn_dim": 1024,
    "max_seq_len": 64,
}
TOKENS = (8, 64)


@dataclass
class Workload(task.Workload):
    """`result` must agree among rivals, to show that they do the same work."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    result: Any = None
    peak_bytes: int | None = None

    def inspect(self) -> tuple[Any, int | None]:
        return self.result, self.peak_bytes


def one_thread_torch() -> Any:
    import torch

    torch.set_num_threads(1)
    return torch


def epoch(runtime: str, sizes: list[int]) -> Workload:
    """One shuffled epoch of plain SGD. The result is the first epoch's loss, from equal weights."""
    generator = np.random.default_rng(0)
    x = generator.random((ROWS, sizes[0]), np.float32)
    y = generator.integers(0, sizes[-1], ROWS)
    build = {"tensortach": _our_epoch, "sklearn": _sklearn_epoch, "torch": _torch_epoch}[runtime]
    run = build(tt.MLP(sizes))
    return Workload(run, (x, y), run(x, y))


def _our_epoch(mlp: tt.MLP) -> Callable[..., float]:
    return lambda x, y: mlp.fit(x, y, 1, ALPHA, BATCH_SIZE)["loss"][0]


def _sklearn_epoch(mlp: tt.MLP) -> Callable[..., float]:
    from sklearn.neural_network import MLPClassifier

    inputs, *hidden, classes = mlp.layer_sizes
    model = MLPClassifier(
        hidden,
        solver="sgd",
        alpha=0,
        batch_size=BATCH_SIZE,
        learning_rate_init=ALPHA,
        momentum=0,
        nesterovs_momentum=False,
    )
    labels = np.arange(BATCH_SIZE) % classes
    model.partial_fit(np.zeros((BATCH_SIZE, inputs), np.float32), labels, classes=range(classes))
    for theirs, ours in zip(
        model.coefs_ + model.intercepts_, mlp.weights + mlp.biases, strict=True
    ):
        theirs[...] = ours
    return lambda x, y: model.partial_fit(x, y).loss_


def _torch_epoch(mlp: tt.MLP) -> Callable[..., float]:
    torch = one_thread_torch()
    layers = []
    for shape, weights in zip(pairwise(mlp.layer_sizes), mlp.weights, strict=True):
        layers += [torch.nn.Linear(*shape), torch.nn.ReLU(inplace=True)]
        layers[-2].load_state_dict(
            {"weight": torch.tensor(weights.T), "bias": torch.zeros(shape[1])}
        )
    model = torch.nn.Sequential(*layers[:-1])
    optimizer = torch.optim.SGD(model.parameters(), ALPHA, fused=True)

    def run(x: Any, y: Any) -> float:
        x, y, total = torch.from_numpy(x), torch.from_numpy(y), 0.0
        for rows in torch.randperm(ROWS).split(BATCH_SIZE):
            optimizer.zero_grad()
            loss = torch.nn.functional.cross_entropy(model(x.index_select(0, rows)), y[rows])
            loss.backward()
            optimizer.step()
            total += loss.item()
        return total * BATCH_SIZE / ROWS

    return run


def our_transformer() -> nn.Transformer:
    nn.manual_seed(0)
    return nn.Transformer(**SIZES)


def torch_transformer(runtime: str) -> Any:
    """`torch` is its stock encoder layers; `torch-sdpa` spells them out, with fewer copies."""
    torch = one_thread_torch()
    from torch_reference import TorchTransformer, torch_state

    functional = torch.nn.functional

    class SpelledOut(TorchTransformer):  # type: ignore[misc]
        def forward(self, tokens: Any) -> Any:
            batch, length = tokens.shape
            x = self.token_embedding(tokens) + self.position_embedding.weight
            for layer in self.layers:
                part = layer.self_attn
                joint = functional.linear(layer.norm1(x), part.in_proj_weight, part.in_proj_bias)
                heads = joint.view(batch, length, 3, part.num_heads, -1).permute(2, 0, 3, 1, 4)
                mixed = functional.scaled_dot_product_attention(*heads.unbind())
                x = x + part.out_proj(mixed.transpose(1, 2).reshape(batch, length, -1))
                x = x + layer.linear2(functional.gelu(layer.linear1(layer.norm2(x))))
            return self.head(self.norm(x))

    model = (TorchTransformer if runtime == "torch" else SpelledOut)(**SIZES)
    model.load_state_dict(torch_state(our_transformer()))
    return model


def export_transformer(path: Path) -> None:
    """With fixed shapes, which suit the ONNX runtimes best."""
    torch = one_thread_torch()
    model, tokens = torch_transformer("torch-sdpa").eval(), torch.zeros(TOKENS, dtype=torch.int64)
    torch.onnx.export(model, (tokens,), path, input_names=["x"], dynamo=False, opset_version=17)


def forward(runtime: str, onnx_path: Path) -> Workload:
    """NumPy in and out, without gradients. The result is the logits."""
    tokens = np.random.default_rng(0).integers(0, SIZES["vocab_size"], TOKENS)
    if runtime in ("onnxruntime", "openvino"):
        session = RUNTIMES[runtime].load(onnx_path, Setup("float32", threads=1))
        function, arguments = session.bind({"x": tokens})
        return Workload(function, arguments, session.outputs(function(*arguments))[0].copy())
    if runtime == "tensortach":
        ours = our_transformer().eval().freeze()
        return Workload(lambda x: ours(x).data, (tokens,), ours(tokens).data)
    torch, model = one_thread_torch(), torch_transformer(runtime).eval()
    run = torch.inference_mode()(lambda x: model(torch.from_numpy(x)).numpy())
    return Workload(run, (tokens,), run(tokens))


def step(runtime: str) -> Workload:
    """Forward, cross-entropy, backward and AdamW, on new tokens each time.

    The result is the first three losses. The peak is taken over the second and third steps, above
    the model and the optimizer's state; a first step on one row has made that and loaded the code.
    """
    if runtime == "tensortach":
        model, convert, loss_of = our_transformer(), nn.Tensor, nn.cross_entropy
        optimizer = nn.AdamW(model.parameters())
    else:
        torch, model = one_thread_torch(), torch_transformer(runtime)
        convert, loss_of = torch.from_numpy, torch.nn.functional.cross_entropy
        optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    generator = np.random.default_rng(0)

    def run(shape: tuple[int, int]) -> float:
        tokens, labels = map(convert, generator.integers(0, SIZES["vocab_size"], (2, *shape)))
        loss = loss_of(model(tokens).flatten(0, 1), labels.flatten())
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return float(loss.item())

    losses = [run((1, TOKENS[1]))]
    with tt.MemoryTracker() as tracker:
        losses += [run(TOKENS), run(TOKENS)]
    return Workload(run, (TOKENS,), losses, tracker.peak())
