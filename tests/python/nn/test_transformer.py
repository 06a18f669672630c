"""Attention and the Transformer, against PyTorch with equal weights."""

import json
import tracemalloc

import numpy as np
import pytest
import torch
from torch.nn import functional

import tensortach as tt
from tensortach import backend, bench, nn
from torch_reference import TorchTransformer, relative_error, torch_state

SMALL, TUTORIAL = (37, 24, 3, 2, 50, 70), (500, 256, 4, 4, 1024, 64)


def twins(sizes, causal, device="cpu"):
    nn.manual_seed(0)
    ours, theirs = nn.Transformer(*sizes, causal), TorchTransformer(*sizes, causal)
    theirs.load_state_dict(torch_state(ours))
    return ours.to(device), theirs


def without_key_bias(name, values):
    """Softmax ignores it, so its gradient is rounding noise, which Adam scales to whole steps."""
    return values.reshape(3, -1)[::2] if name.endswith("in_proj_bias") else values


# On a busy machine the peers' spinning threads make this ten times slower.
def check_training(sizes, shape, causal, padded, device, steps=10):
    ours, theirs = twins(sizes, causal, device)
    optimizers = nn.AdamW(ours.parameters()), torch.optim.AdamW(theirs.parameters())
    generator = np.random.default_rng(0)
    for step in range(steps):
        tokens, labels = generator.integers(0, sizes[0], (2, *shape))
        mask = np.arange(shape[1]) > generator.integers(1, shape[1], (shape[0], 1))
        output = ours(tokens, mask if padded else None)
        expected = theirs(torch.from_numpy(tokens), torch.from_numpy(mask) if padded else None)
        assert relative_error(output, expected.detach()) < 1e-4
        nn.cross_entropy(output, labels).backward()
        functional.cross_entropy(expected.mT, torch.from_numpy(labels)).backward()
        for name, parameter in ours.named_parameters() if step == 0 else ():
            assert relative_error(parameter.grad, theirs.get_parameter(name).grad) < 1e-4, name
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
    for name, parameter in ours.named_parameters():
        pair = (parameter, theirs.get_parameter(name).detach())
        assert relative_error(*(without_key_bias(name, x) for x in pair)) < 1e-4, name


@pytest.mark.usefixtures("each_backend")
@pytest.mark.parametrize(("causal", "padded"), [(False, False), (True, False), (True, True)])
def test_output_gradients_and_ten_adamw_steps_match_pytorch(causal, padded):
    check_training(SMALL, (3, 67), causal, padded, "cpu")


def test_the_tutorials_model_matches_pytorch_too(device):
    assert sum(x.numel() for x in nn.Transformer(*TUTORIAL).parameters()) == 3_432_436
    check_training(TUTORIAL, (2, 64), False, False, device)


@pytest.mark.usefixtures("each_backend")
def test_inference_is_the_same_without_gradients_and_frozen(device):
    model, tokens = twins(SMALL, True, device)[0], nn.Tensor.randint(0, 37, (2, 9), device=device)
    expected = model(tokens)
    with nn.no_grad():
        assert relative_error(model(tokens), expected) < 1e-5
    assert relative_error(model.freeze()(tokens), expected) < 1e-5
    assert model(tokens[:0]).shape == (0, 9, 37)


@pytest.mark.usefixtures("each_backend")
def test_a_frozen_model_still_runs_a_replaced_norm_and_trains_a_thawed_one():
    class Doubled(nn.LayerNorm):
        def forward(self, x):
            return 2 * super().forward(x)

    model, tokens = twins(SMALL, True)[0], nn.Tensor.randint(0, 37, (2, 9))
    model.layers[0].norm1 = Doubled(SMALL[1])
    expected = model(tokens)
    expected.sum().backward()
    expected_grad = np.array(model.norm.weight.grad)
    model.zero_grad()
    assert relative_error(model.freeze()(tokens), expected) < 1e-5
    model.norm.unfreeze()
    model(tokens).sum().backward()
    assert relative_error(model.norm.weight.grad, expected_grad) < 1e-5


def halved(layer):
    forward = layer.forward
    layer.forward = lambda *arguments: forward(*arguments) / 2


class HalvedNorm(nn.LayerNorm):
    def __call__(self, x):
        return super().__call__(x) / 2


def borrow_forward(block):
    other = nn.LayerNorm(SMALL[1])
    other.weight = np.full(SMALL[1], 3, np.float32)
    block.norm2.forward = other.forward


CHANGES = {
    "call": lambda block: setattr(block, "norm1", HalvedNorm(SMALL[1])),
    "borrowed forward": borrow_forward,
    "none": lambda block: None,
    "block": halved,
    "norm": lambda block: halved(block.norm2),
    "projection": lambda block: halved(block.self_attn.out_proj),
    "linear": lambda block: halved(block.linear2),
    "no norm": lambda block: setattr(block, "norm1", nn.Identity()),
    "no bias": lambda block: setattr(block.linear1, "bias", None),
    "dropout": lambda block: setattr(block, "dropout", nn.Dropout(1)),
}


@pytest.mark.usefixtures("each_backend")
@pytest.mark.parametrize("change", CHANGES)
def test_freezing_changes_no_result_whatever_was_changed_in_a_block(change):
    model, tokens = twins(SMALL, True)[0], nn.Tensor.randint(0, 37, (9, 70))
    mask = np.random.default_rng(0).random((9, 70)) < 0.3
    CHANGES[change](model.layers[1])
    expected = model(tokens, mask)
    assert relative_error(model.freeze()(tokens, mask), expected) < 1e-5


@pytest.mark.usefixtures("each_backend")
def test_frozen_blocks_are_one_graph_until_their_class_is_patched(monkeypatch):
    model, calls = twins(SMALL, True)[0].freeze(), []
    engine_of, block = backend.active.graph_engine, type(model.layers[0])
    forward = block.forward
    monkeypatch.setattr(
        backend.active, "graph_engine", lambda program: calls.append("graph") or engine_of(program)
    )
    model([[1, 2]])
    model([[1, 2, 3], [4, 5, 6]])
    monkeypatch.setattr(block, "forward", lambda *a: calls.append("patched") or forward(*a))
    model([[1, 2]])
    assert calls == ["graph", "patched", "patched"]


@pytest.mark.usefixtures("each_backend")
def test_a_frozen_model_follows_new_weights_and_settings():
    model, other = twins(SMALL, True)[0].freeze(), nn.Transformer(*SMALL, causal=True)
    tokens = nn.Tensor.randint(0, 37, (2, 9))
    model(tokens)
    model.load_state_dict(other.state_dict())
    assert relative_error(model(tokens), other(tokens)) < 1e-5
    for each in (model, other):
        each.causal, each.layers[0].norm1.eps = False, 0.5
    assert relative_error(model(tokens), other(tokens)) < 1e-5
    assert model(np.zeros((0, 3))).shape == (0, 3, 37)
    assert model(np.zeros((2, 0))).shape == (2, 0, 37)
    assert bench.count(model, tokens.data).macs == bench.count(other, tokens.data).macs


@pytest.mark.usefixtures("each_backend")
@pytest.mark.parametrize("part", ["token_embedding", "layers.1.norm2", "layers.0.linear1"])
def test_a_thawed_part_of_a_frozen_model_gets_its_gradient(part):
    model, tokens = twins(SMALL, True)[0], nn.Tensor.randint(0, 37, (2, 9))
    weight = dict(model.named_parameters())[f"{part}.weight"]
    model(tokens).sum().backward()
    expected = np.array(weight.grad)
    model.zero_grad()
    model.freeze()
    next(each for each in model.modules() if getattr(each, "weight", None) is weight).unfreeze()
    model(tokens).sum().backward()
    assert relative_error(weight.grad, expected) < 1e-5


def test_a_frozen_model_names_a_bad_mask_and_a_layer_of_another_width():
    model = twins(SMALL, True)[0].freeze()
    with pytest.raises(ValueError, match=r"padding mask must be bool of shape \(1, 2\)"):
        model([[1, 2]], [[1, 0]])
    model.layers[1].linear1 = nn.Linear(SMALL[1], SMALL[4], bias=False)
    model.layers[1].linear1.bias = nn.Parameter(np.ones(5, np.float32))
    with pytest.raises(ValueError, match=r"cannot add shape \(5,\)"):
        model.freeze()([[1, 2]])
    model.layers[0].linear2 = nn.Linear(7, SMALL[1]).freeze()
    with pytest.raises(ValueError, match=r"must be \(\.\.\., 7\)"):
        model([[1, 2]])


def test_float_and_negative_tokens(device):
    model = twins(SMALL, False, device)[0]
    assert (model([[-1.9, -0.5, 2.7, -37.2]]) == model(np.array([[36, 0, 2, 0]]))).all()


def test_dropout_acts_only_in_training(device):
    model, tokens = nn.Transformer(*SMALL, dropout=0.5).to(device), [[1, 2, 3]]
    assert (model(tokens) != model(tokens)).any()
    assert (model.eval()(tokens) == model(tokens)).all()


@pytest.mark.parametrize("batch_first", [True, False])
def test_cross_attention_matches_pytorch(batch_first, device):
    nn.manual_seed(0)
    ours = nn.MultiheadAttention(12, 3, batch_first=batch_first).to(device)
    theirs = torch.nn.MultiheadAttention(12, 3, batch_first=batch_first)
    ours.load_state_dict(theirs.state_dict())
    inputs = [torch.from_dlpack(nn.Tensor.randn(2, length, 12)) for length in (5, 7, 7)]
    inputs = [x if batch_first else x.transpose(0, 1) for x in inputs]
    mask = torch.arange(7) > torch.tensor([[2], [5]])
    output, _ = ours(*(nn.Tensor(x, device=device) for x in (*inputs, mask)))
    assert relative_error(output, theirs(*inputs, mask)[0].detach()) < 1e-5


@pytest.mark.usefixtures("each_backend")
def test_attention_never_holds_all_scores():
    layer, x = nn.MultiheadAttention(4, 1), nn.Tensor.randn(1, 2048, 4)
    tracemalloc.start()
    try:
        layer(x)[0].sum().backward()
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 2048 * 2048 * 4 / 3


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("model([[0, 37]])", r"embedding: id 37 at \[0, 1\] is outside the table of 37"),
        ("model([[-38]])", "embedding: id -38"),
        ("model([[1, np.nan]])", "embedding: id nan"),
        ("model(np.zeros((1, 71)))", "71 tokens is longer than max_seq_len, 70"),
        ("model([1, 2])", r"\(batch, length\), not \(2,\)"),
        ("model([[1, 2]], np.ones((1, 2), int))", "mask must be bool"),
        ("model([[1, 2]], [[True]])", r"mask must be bool of shape \(1, 2\)"),
        ("model.layers[0].self_attn(np.ones((1, 2, 5)))", r"attention: .*\(1, 2, 5\)"),
        ("nn.Transformer(9, 10, 4, 1, 8, 8)", "4 heads do not divide the width, 10"),
        ("nn.Transformer(9, 8, 4, 0, 8, 8)", "num_layers"),
    ],
)
def test_bad_input_leaves_the_model_usable(statement, message, device):
    model = twins(SMALL, False, device)[0]
    before = model([[1, 2]])
    with pytest.raises(ValueError, match=message):
        exec(statement, globals(), {"model": model})
    assert (model([[1, 2]]) == before).all()


@pytest.mark.usefixtures("each_backend")
def test_both_passes_report_their_flops(device):
    model, tokens, profiler = twins(SMALL, False, device)[0], np.zeros((2, 10), int), tt.Profiler()
    with tt.Timer(profiler, "step"):
        nn.cross_entropy(model(tokens), tokens).backward()
        nn.AdamW(model.parameters()).step()
    prefix = "gpu: " if device == "cuda" else ""
    rows = {
        row["name"].removeprefix(prefix): row for row in json.loads(profiler.to_json())["profiler"]
    }
    weights = 2 * (4 * 24 * 24 + 2 * 24 * 50) + 24 * 37
    assert rows["linear"]["flops"] == 2 * 20 * weights
    assert rows["matmul"]["flops"] == 4 * 20 * weights
    assert rows["attention"]["flops"] == 2 * 4 * 20 * 10 * 24
    for kernel in ("attention", "layer_norm", "embedding", "gelu"):
        assert rows[kernel]["calls"] == rows[f"{kernel}_backward"]["calls"]
    assert rows["adamw_update"]["calls"] == len(list(model.parameters()))
