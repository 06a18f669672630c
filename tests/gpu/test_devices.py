"""Tensors and modules between the devices: moves, mistakes, and memory."""

import copy
import gc
import pickle

import numpy as np
import pytest
import torch

import tensortach as tt
from tensortach import Tensor, nn
from tensortach.backend.cuda.array import CudaArray
from tensortach.base.errors import DeviceError, InputError
from test_transformer import TUTORIAL
from torch_reference import relative_error

X = np.random.default_rng(0).standard_normal((5, 4), np.float32)
TINY = (11, 8, 2, 1, 12, 6)


def network():
    nn.manual_seed(0)
    return nn.Sequential(nn.Linear(4, 6), nn.Tanh(), nn.LayerNorm(6), nn.Linear(6, 4))


def step(model, optimizer, x, target, loss_of=nn.mse_loss):
    optimizer.zero_grad()
    loss = loss_of(model(x), target)
    loss.backward()
    optimizer.step()
    return loss.item()


def test_a_tensor_goes_there_and_back():
    x = Tensor(X)
    for device in ("cuda", "cuda:0", torch.device("cuda"), Tensor.eye(1, device="cuda")):
        there = x.to(device, non_blocking=True)
        assert (there.device, there.cuda() is there, there.to(x).device) == ("cuda", True, "cpu")
        np.testing.assert_array_equal(there.T[::-1].cpu().data, X.T[::-1])
    assert repr(Tensor([1, 2], True, device="cuda")) == (
        "Tensor([1., 2.], device='cuda', requires_grad=True)"
    )
    assert x.clone().copy_(there + 1).tolist() == there.clone().copy_(x + 1).tolist()


def test_gradients_flow_across_devices():
    x, scale = Tensor([1, 2], requires_grad=True), Tensor(3.0, requires_grad=True)
    ((x.cuda() * scale).cpu() * x).sum().backward()
    assert (x.grad.device, x.grad.tolist()) == ("cpu", [6, 12])
    assert (scale.grad.device, scale.grad.item()) == ("cpu", 5)


def test_single_numbers_join_tensors_on_the_gpu():
    there, here = Tensor(3.0, device="cuda"), Tensor(1.0, requires_grad=True)
    results = nn.stack([here, there, 2]), nn.mse_loss(here, there), here**there
    assert [(x.device, x.tolist()) for x in results] == [("cuda", y) for y in ([1, 3, 2], 4, 1)]
    sum(x.sum() for x in results).backward()
    assert here.grad.item() == 1 - 4 + 3


@pytest.mark.parametrize(
    "statement", ["x.data", "x.numpy()", "np.asarray(x)", "np.sum(x.T.data)", "Tensor([x, x])"]
)
def test_numpy_cannot_read_the_gpu(statement):
    with pytest.raises((DeviceError, InputError), match=r'use \.to\("cpu"\)'):
        eval(statement, globals(), {"x": Tensor(X, device="cuda")})


MIXES = """
a + b; a * b; a / b; a // b; a ** b; a < b; a @ b.T; a.long() - b.long(); a.long() @ b.long().T
nn.cat([a, b]); nn.where(a > 0, b, 0); nn.mse_loss(a, b); nn.cross_entropy(a, b.argmax(1))
a.clone().__setitem__(..., b); a.clone().__iadd__(b); setattr(a, 'grad', b); setattr(a, 'data', b)
network().to(a.device)(b); network().to(a.device).freeze()(b); nn.LayerNorm(4).to(a.device)(b)
nn.Embedding(4, 2).to(a.device)(b.argmax(1)); (a.clone().requires_grad_() * 2).backward(b)
nn.MultiheadAttention(4, 1).to(a.device)(a[None], key_padding_mask=b[None, :, 0] > 0)
nn.Transformer(*TINY).to(a.device).freeze()(b.long()); cpu[gpu > 0]; gpu + torch.from_numpy(X)
"""


@pytest.mark.parametrize("expression", MIXES.strip().replace("\n", "; ").split("; "))
def test_mixed_devices_are_named(expression):
    cpu, gpu = Tensor(X), Tensor(X, device="cuda")
    for a, b in ((cpu, gpu), (gpu, cpu)):
        with pytest.raises(DeviceError, match='on "cuda" and another on "cpu"'):
            eval(expression, globals() | {"a": a, "b": b, "cpu": cpu, "gpu": gpu})
    assert gpu.tolist() == cpu.tolist()


@pytest.mark.parametrize("kind", ["AdamW", "SGD"])
def test_an_optimizer_follows_its_module_from_device_to_device(kind):
    def losses(devices):
        model, settings = network(), {"momentum": 0.9} if kind == "SGD" else {}
        optimizer = getattr(nn, kind)(model.parameters(), lr=0.05, **settings)
        return [step(model.to(device), optimizer, X, X) for device in devices]

    assert losses(["cuda", "cuda", "cpu", "cuda", "cuda"]) == pytest.approx(
        losses(["cpu"] * 5), 1e-4
    )


def test_a_move_takes_gradients_and_constants_and_keeps_ties():
    model = network()
    model.same, model.constant = model[0].weight, Tensor.arange(3)
    model[3].weight = nn.Parameter(model[0].weight.T)
    loss = model(X).sum()
    loss.backward(retain_graph=True)
    once = model[0].bias.grad.clone()
    assert model.cuda() is model
    loss.backward()
    assert relative_error(model[0].bias.grad, 2 * once) < 1e-6
    assert (model.constant.device, model.constant.tolist()) == ("cuda", [0, 1, 2])
    for value, device in enumerate(["cuda", "cpu"]):
        model.to(device)[0].weight.detach()[5, 1] = value
        assert model[3].weight[1, 5].item() == value
        assert model.same is model[0].weight
        assert {x.device for p in model.parameters() for x in (p, p.grad)} == {device}


def test_a_failed_move_loses_nothing(core):
    model, before = network(), core.cuda.memory_in_use()
    expected, upload = model(X).tolist(), CudaArray.upload
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            CudaArray, "upload", lambda x: CudaArray.empty((2**45,)) if len(x) == 4 else upload(x)
        )
        with pytest.raises(MemoryError, match="GPU is out of memory"):
            model.cuda()
    assert {parameter.device for parameter in model.parameters()} == {"cpu"}
    assert (model(X).tolist(), core.cuda.memory_in_use()) == (expected, before)


def test_running_out_of_memory_leaves_tensors_usable():
    x = Tensor.ones(1, device="cuda")
    for side in (2**22, 2**31):
        with pytest.raises(MemoryError, match="GPU is out of memory"):
            x.expand(side, 1) + x.expand(1, side)
    assert (x + x).item() == 2


def test_a_failed_launch_leaves_tensors_usable(emulator):
    x = Tensor.ones(2, device="cuda")
    for function in (lambda: x + x, x.clone):
        emulator.fail_call("cuLaunchKernel")
        with pytest.raises(DeviceError, match="CUDA error 701"):
            function()
    assert (x + x).tolist() == [2, 2]


def test_a_frozen_model_moves_and_stays_frozen():
    model = network().freeze()
    expected = model(X)
    model.cuda()
    for twin in (model, copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert twin(X).device == "cuda"
        assert relative_error(twin(X), expected) < 1e-5
        with pytest.raises(InputError, match="frozen"):
            twin[0].weight[0].zero_()
    other = nn.Sequential(nn.Linear(4, 6), nn.Tanh(), nn.LayerNorm(6), nn.Linear(6, 4))
    model.load_state_dict(other.state_dict())
    assert relative_error(model(X), other(X)) < 1e-5
    other.load_state_dict(network().cuda().state_dict())
    assert other(X).tolist() == network()(X).tolist()
    assert not model.cpu()[0].weight.data.flags.writeable
    model.cuda().unfreeze()[0].weight = np.ones((6, 4))
    assert step(model, nn.SGD(model.parameters()), X, X) > 0
    assert {(x.device, x.grad is None) for x in model.parameters()} == {("cuda", False)}


def test_products_are_float32_unless_tf32_is_allowed(torch_cuda):
    x = np.random.default_rng(0).standard_normal((512, 512), np.float32)
    there, exact = Tensor(x).cuda(), x.astype(np.float64) @ x
    tt.allow_tf32()
    try:
        assert 1e-5 < relative_error(there @ there, exact) < 2e-3
    finally:
        tt.allow_tf32(False)
    assert relative_error(there @ there, exact) < 2e-6


def test_a_transformer_learns_the_same_on_both_devices(emulated):
    sizes, shape = (TINY, (3, 7)) if emulated else (TUTORIAL, (8, 65))
    text = np.random.default_rng(0).integers(0, sizes[0], shape)

    def losses(device):
        nn.manual_seed(0)
        model, tokens = nn.Transformer(*sizes, causal=True), Tensor(text).to(device)
        optimizer = nn.AdamW(model.parameters(), lr=1e-2 if emulated else 1e-4)
        batch = tokens[:, :-1], tokens[:, 1:]
        return [step(model.to(device), optimizer, *batch, nn.cross_entropy) for _ in range(12)]

    on_gpu = losses("cuda")
    assert on_gpu == pytest.approx(losses("cpu"), rel=1e-4)
    assert on_gpu[-1] < 0.9 * on_gpu[0]


def test_training_leaks_nothing_and_downloads_only_single_values(core, monkeypatch):
    downloads, download = [], CudaArray.download
    monkeypatch.setattr(CudaArray, "download", lambda x: downloads.append(x.size) or download(x))
    gc.collect()
    gc.disable()
    try:
        before, held = core.cuda.memory_in_use(), set()
        model = nn.Transformer(*TINY, dropout=0.1).cuda()
        optimizer, tokens = nn.AdamW(model.parameters()), Tensor.randint(0, 11, (2, 6)).cuda()
        for _ in range(3):
            model(tokens).softmax()  # A graph that is dropped without a backward pass.
            step(model, optimizer, tokens, tokens, nn.cross_entropy)
            held.add(core.cuda.memory_in_use())
        del model, optimizer, tokens
        assert (len(held), core.cuda.memory_in_use()) == (1, before)
    finally:
        gc.enable()
    assert set(downloads) == {1}
