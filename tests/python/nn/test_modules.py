"""Modules, their files, freezing, losses and optimizers."""

import copy
import pickle

import numpy as np
import pytest
import safetensors.torch
import torch

import tensortach as tt
from float64_reference import assert_close, random_rows
from tensortach import backend, nn
from torch_reference import torch_state

X = random_rows(6, 4)


def stack_of_layers(kit):
    return kit.Sequential(
        kit.Linear(4, 9), kit.GELU(), kit.LayerNorm(9), kit.Linear(9, 3), kit.Softmax(1)
    )


@pytest.fixture
def model(device):
    nn.manual_seed(0)
    return stack_of_layers(nn).to(device)


def test_a_module_finds_its_parameters_once():
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.scale = nn.Tensor.ones(1, requires_grad=True)
            self.constant = nn.Tensor.ones(1)
            self.blocks = [nn.Linear(2, 2, bias=False), {"drop": nn.Dropout()}]
            self.head = nn.Linear(2, 2, bias=False)
            self.head.weight = self.blocks[0].weight
            self.head.owner = self

    net = Net()
    assert [name for name, _ in net.named_parameters()] == ["scale", "blocks.0.weight"]
    assert list(net.state_dict()) == ["scale", "blocks.0.weight", "head.weight"]
    assert not net.eval().blocks[1]["drop"].training
    assert net.train().blocks[1]["drop"].training
    assert "(blocks.0): Linear(in_features=2, out_features=2)" in repr(net)


def test_an_assigned_array_stays_a_parameter():
    layer = nn.Linear(4, 2, bias=False)
    layer.weight = np.ones((2, 4))
    assert_close(layer(X).data[:, 0], X.sum(axis=1))
    assert list(layer.state_dict()) == ["weight"]


def test_sequential_fuses_only_what_it_knows():
    class Doubled(nn.Linear):
        def forward(self, x):
            return 2 * super().forward(x)

    layers = [Doubled(4, 5), nn.ReLU(), nn.Linear(5, 5), nn.Softmax(0), nn.Linear(5, 2), nn.SiLU()]
    expected = X
    for layer in layers:
        expected = layer(expected)
    with nn.no_grad():
        assert_close(nn.Sequential(*layers)(X).data, expected.data)


def test_dropout_keeps_the_mean(device):
    nn.manual_seed(0)
    y = nn.Dropout(0.2)(nn.Tensor.ones(20000, device=device)).cpu().data
    assert set(y.tolist()) == {0, 1.25}
    assert y.mean() == pytest.approx(1, abs=0.02)
    assert not nn.Dropout(1)(nn.Tensor(X, device=device)).any()


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_files_go_to_pytorch_and_back(model, tmp_path, dtype, device):
    path, theirs = tmp_path / "model.safetensors", stack_of_layers(torch.nn)
    model[0].weight = model[0].weight.detach().T.contiguous().T
    model.save(path)
    theirs.load_state_dict(safetensors.torch.load_file(path))
    assert_close(model(X).cpu().data, theirs(torch.from_numpy(X)).detach().numpy())
    safetensors.torch.save_file(theirs.to(dtype).state_dict(), path)
    expected = theirs.float()(torch.from_numpy(X)).detach().numpy()
    assert_close(stack_of_layers(nn).to(device).load(path)(X).cpu().data, expected)


def test_a_bad_state_changes_nothing(model, tmp_path):
    before, other = model(X), stack_of_layers(nn)
    state, path = other.state_dict(), tmp_path / "cut.safetensors"
    for changes, message in [
        ({"3.bias": np.ones(4)}, r"3.bias has shape \(4,\), but the model's is \(3,\)"),
        ({"3.bias": [0, np.nan, 0]}, r"3.bias holds nan at \[1\]"),
        ({"extra": 1}, r"unexpected \['extra'\]"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.load_state_dict(state | changes)
    with pytest.raises(ValueError, match="cannot read"):
        model.load(path)
    other.save(path)
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(ValueError, match="not a whole safetensors file"):
        model.load(path)
    assert (model(X) == before).all()
    model.load_state_dict({"3.bias": np.ones(3)}, strict=False)
    assert model[3].bias.tolist() == [1, 1, 1]


@pytest.mark.usefixtures("each_backend")
def test_a_frozen_model_packs_once_and_never_goes_stale(model, monkeypatch):
    kind, packs = type(backend.active.ops), []
    pack = kind.pack_linear
    monkeypatch.setattr(kind, "pack_linear", lambda *given: packs.append(1) or pack(*given))
    expected, early_view = model(X).data, model[0].weight.data
    model.freeze()(X)
    early_view[:] = 0
    torch.from_dlpack(model[0].weight).zero_()
    for statement in ("w.data[0] = 0", "w.data = w * 0", "w += 1", "w.data.setflags(write=True)"):
        with pytest.raises(ValueError, match=r"(?i)read-only|frozen|writeable"):
            exec(statement, {"w": model[0].weight})
    assert_close(model(X).data, expected)
    assert len(packs) == 2
    for twin in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert not twin[0].weight.data.flags.writeable
        assert_close(twin(X).data, expected)
    other = stack_of_layers(nn)
    model.load_state_dict(other.state_dict())
    assert_close(model(X).data, other(X).data)
    model[3].bias = other[3].bias = np.arange(3)
    assert_close(model(X).data, other(X).data)
    model.unfreeze()[0].weight.data[:] = other[0].weight.data[:] = 1
    assert_close(model(X).data, other(X).data)
    assert all(parameter.requires_grad for parameter in model.parameters())


@pytest.mark.parametrize(
    ("kind", "settings"),
    [("SGD", {}), ("SGD", {"momentum": 0.9, "weight_decay": 0.1}), ("AdamW", {"eps": 1e-3})],
)
def test_optimizers_follow_pytorch(model, kind, settings, device):
    theirs = stack_of_layers(torch.nn)
    theirs.load_state_dict(torch_state(model))
    model[0].weight = model[0].weight.detach().T.contiguous().T
    for net, kit, x in (
        (model, nn, nn.Tensor(X, device=device)),
        (theirs, torch.optim, torch.from_numpy(X)),
    ):
        groups = [{"params": net[:3].parameters(), "lr": 0.05}, {"params": net[3].parameters()}]
        optimizer = getattr(kit, kind)(groups, **settings)
        for _ in range(4):
            optimizer.zero_grad()
            ((net(x) - x[:, :3]) ** 2).sum().backward()
            optimizer.step()
            optimizer.param_groups[0]["lr"] /= 2
    for name, parameter in theirs.state_dict().items():
        assert_close(model.state_dict()[name].cpu().data, parameter.numpy())


@pytest.mark.parametrize(
    ("kind", "group"),
    [
        ("SGD", {"maximize": True, "weight_decay": 0.1}),
        ("SGD", {"nesterov": True, "momentum": 0.9}),
        ("SGD", {"nesterov": True, "momentum": 0.5, "weight_decay": 0.1, "maximize": True}),
        ("AdamW", {"maximize": True, "amsgrad": False, "name": "a user's own key"}),
    ],
)
def test_a_groups_settings_follow_pytorch(kind, group, device):
    ours = nn.Tensor(X.copy(), True, device=device)
    theirs = torch.tensor(X, requires_grad=True)
    for parameter, library in ((ours, nn), (theirs, torch.optim)):
        optimizer = getattr(library, kind)([{"params": [parameter], **group}], lr=0.05)
        for _ in range(4):
            optimizer.zero_grad()
            (parameter**2).sum().backward()
            optimizer.step()
    assert_close(ours.detach().cpu().numpy(), theirs.detach().numpy())
    assert_close(ours.grad.cpu().numpy(), theirs.grad.numpy())


@pytest.mark.parametrize(
    ("optimizer", "group"),
    [
        (nn.SGD, {"dampening": 0.5}),
        (nn.SGD, {"nesterov": True}),
        (nn.AdamW, {"amsgrad": True}),
        (nn.AdamW, {"betas": (0.9,)}),
    ],
)
def test_a_setting_that_would_be_ignored_is_refused(optimizer, group):
    parameters = [nn.Parameter(X)]
    with pytest.raises(ValueError, match=next(iter(group))):
        optimizer([{"params": parameters, **group}])
    changed_later = optimizer(parameters)
    changed_later.param_groups[0].update(group)
    with pytest.raises(ValueError, match=next(iter(group))):
        changed_later.step()


def test_a_step_between_forward_and_backward_is_refused(model):
    optimizer, (first, second) = nn.SGD(model.parameters()), (model(X).max() for _ in range(2))
    first.backward()
    optimizer.step()
    with pytest.raises(RuntimeError, match="changed in place"):
        second.backward()


def test_a_gradient_that_is_not_finite_takes_no_step(model):
    before = model(X)
    before.max().backward()
    model[3].bias.grad[1] = np.inf
    with pytest.raises(ValueError, match=r"AdamW: .* holds inf at \[1\], so no step"):
        nn.AdamW(model.parameters()).step()
    assert (model(X) == before).all()


def test_cross_entropy_leaves_out_ignored_rows(device):
    labels = np.array([0, -100, 3, 1, -100, 2])
    expected = torch.nn.functional.cross_entropy(torch.from_numpy(X), torch.from_numpy(labels))
    assert nn.cross_entropy(nn.Tensor(X, device=device), labels).item() == pytest.approx(
        expected.item()
    )
    assert nn.cross_entropy(nn.Tensor([0, 0], device=device), 1).item() == pytest.approx(np.log(2))


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("model(X.T)", r"linear: the input has shape \(4, 6\), but must be \(..., 4\)"),
        ("model[2](X)", "layer_norm: the input has shape"),
        ("model[0].weight = X", r"weight: shape \(6, 4\) cannot replace shape \(9, 4\)"),
        ("nn.cross_entropy(X, [0, 1, 2, 3, 4, 0])", r"cross_entropy: label 4 at \[4\]"),
        ("nn.cross_entropy(X, np.full(6, -1))", "label -1 at"),
        ("nn.cross_entropy(X, np.full(6, 0.5))", "label 0.5 at"),
        ("nn.cross_entropy(X, [0])", r"of shape \(6,\) or \(6, 4\), not \(1,\)"),
        ("nn.cross_entropy(X[:0], [])", "no values"),
        ("nn.cross_entropy(model(X * np.nan), [0] * 6)", r"input holds nan at \[0, 0\]"),
        ("nn.mse_loss(X, X * np.nan)", "mse_loss: the loss is nan: the target holds nan"),
        ("nn.mse_loss(X * 1e30, X)", "the loss is inf.*diverged"),
        ("nn.mse_loss(X[:, :1], X[:, 0])", r"shape \(6, 1\), the target \(6,\)"),
        ("nn.Linear(0, 2)", "in_features"),
        ("nn.Dropout(1.5)", "Dropout: p"),
        ("nn.Sequential(nn.ReLU)", "not a layer"),
        ("nn.SGD([])", "no parameters"),
        ("nn.SGD(model.parameters(), lr=-1)", "SGD: lr"),
        ("nn.AdamW(model.parameters(), betas=(0.9, 1))", "betas"),
        ("nn.AdamW([model(X)])", "computed"),
        ("tt.MLP.from_model(model)", r"Sequential\[2\] \(LayerNorm\)"),
    ],
)
def test_bad_input_names_the_operation(model, statement, message, device):
    with pytest.raises(ValueError, match=message):
        exec(statement, globals(), {"model": model, "X": nn.Tensor(X, device=device)})


def test_a_sequential_becomes_an_mlp(device):
    inner = nn.Sequential(nn.Linear(7, 5, bias=False), nn.Linear(5, 3), nn.Softmax())
    model = nn.Sequential(nn.Linear(4, 7), nn.Dropout(), nn.GELU("tanh"), inner)
    mlp = tt.MLP.from_model(model.to(device))
    assert mlp.activations == ["gelu_tanh", "identity", "softmax"]
    assert_close(mlp(X), model.eval()(X).cpu().data)
