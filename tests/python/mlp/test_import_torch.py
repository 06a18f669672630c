import pytest
import torch
from torch import nn
from torch.nn.utils import prune

import tensortach as tt
from onnx_graphs import assert_within_1e5, graph_model, normal_rows
from tensortach.base.errors import UnsupportedModelError

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")


class Apply(nn.Module):
    def __init__(self, function, *parts):
        super().__init__()
        self.function, self.parts = function, nn.ModuleList(parts)

    def forward(self, x):
        return self.function(x, *self.parts)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def batch_norm(width, **options):
    norm = nn.BatchNorm1d(width, **options)
    for tensor in (*norm.parameters(), norm.running_mean, norm.running_var):
        nn.init.uniform_(tensor, 0.5, 1.5)
    return norm


def everything():
    return nn.Sequential(
        *(Apply(lambda x: ((x - 0.13) / 0.31).view(x.size(0), -1)), batch_norm(784)),
        *(nn.Linear(784, 16, bias=False), batch_norm(16), nn.ReLU(), nn.Dropout()),
        *(nn.Linear(16, 12), nn.GELU(), batch_norm(12, affine=False), nn.Flatten()),
        *(nn.Linear(12, 11), nn.GELU("tanh"), nn.Linear(11, 10, bias=False), nn.SiLU()),
        *(nn.Linear(10, 9), nn.Tanh(), nn.Linear(9, 8), nn.Sigmoid()),
        *(nn.Linear(8, 7), nn.Softmax(dim=1)),
    ).eval()


def assert_same_outputs(mlp, module, *shape):
    x = normal_rows(20, *shape)
    expected = module(torch.from_numpy(x)).detach().numpy()
    assert_within_1e5(mlp(x.reshape(20, -1)), expected.reshape(20, -1))


@pytest.mark.parametrize(
    ("batch", "options"),
    [
        (1, {"dynamo": False, "opset_version": 9}),
        (2, {"dynamo": False, "opset_version": 11, "dynamic_axes": {"x": {0: "n"}}}),
        (5, {"dynamo": False, "opset_version": 17, "do_constant_folding": False}),
        (1, {"dynamo": False, "opset_version": 20, "keep_initializers_as_inputs": True}),
        (2, {"dynamo": True, "opset_version": 18, "dynamic_shapes": ({0: "n"},)}),
        (2, {"dynamo": True, "opset_version": 18, "optimize": False}),
        (1, {"dynamo": True}),
    ],
    ids=str,
)
def test_both_exporters(batch, options, tmp_path):
    module, path = everything(), tmp_path / "model.onnx"
    torch.onnx.export(module, (torch.zeros(batch, 1, 28, 28),), path, input_names=["x"], **options)
    assert (tmp_path / "model.onnx.data").exists() == options["dynamo"]
    mlp = tt.MLP.from_model(path)
    assert mlp.activations == ["relu", "gelu", "gelu_tanh", "silu", "tanh", "sigmoid", "softmax"]
    assert_same_outputs(mlp, module, 1, 28, 28)


def test_a_module_is_imported_quietly_and_left_as_it_was(capfd, recwarn):
    module = everything().double().train()
    module[1].eval()
    flags = [part.training for part in module.modules()]
    before = {name: tensor.clone() for name, tensor in module.state_dict().items()}
    mlp = tt.MLP.from_model(module)
    assert [part.training for part in module.modules()] == flags
    torch.testing.assert_close(dict(module.state_dict()), before, rtol=0, atol=0)
    assert (*capfd.readouterr(), len(recwarn)) == ("", "", 0)
    assert_same_outputs(mlp, module.float().eval(), 784)


STEPS = {
    "norm after the last activation": lambda: nn.Sequential(nn.ReLU(), batch_norm(6)),
    "activations in a row": lambda: nn.Sequential(nn.Tanh(), nn.GELU(), nn.SiLU(), nn.GELU("tanh")),
    "scaled gelu": lambda: Apply(lambda x, gelu: 3 * gelu(1 - 2 * x) - 1, nn.GELU("tanh")),
    "quick gelu": lambda: Apply(lambda x: x * torch.sigmoid(1.702 * x)),
    "clamp": lambda: Apply(lambda x: x.clamp(min=0)),
    "squeezed": lambda: nn.Sequential(nn.Linear(6, 1), nn.SiLU(), Apply(lambda x: x.squeeze(1))),
    "weight norm": lambda: nn.utils.parametrizations.weight_norm(nn.Linear(6, 2)),
    "old weight norm": lambda: nn.utils.weight_norm(nn.Linear(6, 2)),
    "pruned": lambda: prune.l1_unstructured(nn.Linear(6, 2), "weight", 0.5),
    "elu and leaky relu": lambda: nn.Sequential(nn.ELU(), nn.Linear(6, 6), nn.LeakyReLU()),
    "columns": lambda: Apply(lambda x, layer: (layer.weight @ x.T).T, nn.Linear(6, 2)),
}


@pytest.mark.parametrize("step", STEPS)
def test_other_spellings(step):
    module = nn.Sequential(nn.Linear(4, 6), STEPS[step]()).eval()
    assert_same_outputs(tt.MLP.from_model(module), module, 4)


def test_layers_declared_out_of_order_and_an_in_place_first_step():
    module = Apply(lambda x, b, a: b(a(x.mul_(2)).relu()), nn.Linear(6, 2), nn.Linear(4, 6))
    assert_within_1e5(
        tt.MLP.from_model(module)(normal_rows(3, 4)),
        module(torch.from_numpy(normal_rows(3, 4))).detach().numpy(),
    )


@pytest.mark.parametrize(
    ("step", "cause"),
    [
        (Apply(lambda x, f: x + f(x).relu(), nn.Linear(6, 6)), r"'/1/Add' \(Add\).*skip"),
        (Apply(lambda x: x + x.relu()), r"'/1/Add' \(Add\)"),
        (Apply(lambda x: x * x), r"'/1/Mul' \(Mul\)"),
        (Apply(lambda x: x.erf()), r"\(Erf\)"),
        (Apply(lambda x: x / x.size(0)), "differs from its source"),
        (Apply(lambda x: x if x.max() < 100 else -x), "branch on the data"),
        (Apply(lambda x: (x, x.relu())), "one output"),
        (nn.LeakyReLU(0.2), r"'/1/LeakyRelu' \(LeakyRelu\)"),
        (nn.ELU(0.5), r"\(Elu\): an MLP has no such activation, or not with these attributes"),
        (nn.ReLU6(), r"\(Clip\)"),
        (nn.LayerNorm(6), "LayerNormalization"),
        (nn.Softmax(dim=0), r"\(Softmax\).*axis 0"),
        (nn.LogSoftmax(dim=1), r"\(LogSoftmax\).*softmax or logits"),
    ],
)
def test_what_is_no_mlp_is_refused(step, cause):
    with pytest.raises(UnsupportedModelError, match=cause):
        tt.MLP.from_model(nn.Sequential(nn.Linear(4, 6), step))


def test_a_product_from_the_left_on_one_row():
    layers = nn.Linear(5, 6), nn.Linear(6, 2)
    module = Apply(lambda x, a, b: b.weight @ (a.weight @ x + a.bias).relu(), *layers)
    mlp, x = tt.MLP.from_model(module), normal_rows(5)
    assert (mlp.layer_sizes, mlp.activations) == ([5, 6, 2], ["relu", "identity"])
    assert_within_1e5(mlp(x), module(torch.from_numpy(x)).detach())


def test_a_refusal_says_whether_a_graph_runs_the_model():
    with pytest.raises(UnsupportedModelError, match=r"Graph\.from_model can run this model"):
        tt.MLP.from_model(nn.Sequential(nn.Linear(4, 6), nn.LayerNorm(6)))
    with pytest.raises(UnsupportedModelError, match=r"Atan \(node 'y'\)$"):
        tt.MLP.from_model(graph_model(["y = Atan(x)"]))


def test_a_convolution_is_refused_by_name(tmp_path):
    module = nn.Sequential(nn.Conv2d(1, 2, 3), nn.Flatten(), nn.Linear(8, 3))
    with pytest.raises(UnsupportedModelError, match=r"'0' \(Conv2d\)"):
        tt.MLP.from_model(module)
    torch.onnx.export(module, (torch.zeros(1, 1, 4, 4),), tmp_path / "conv.onnx", dynamo=False)
    with pytest.raises(UnsupportedModelError, match=r"'/0/Conv' \(Conv\)"):
        tt.MLP.from_model(tmp_path / "conv.onnx")
