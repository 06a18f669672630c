"""Parameters, MACs and FLOPs."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
import torch
from torch import nn

import tensortach as tt
import torch_models
from onnx_graphs import graph_model, normal_rows, text_model
from tensortach.bench import benchmark, count
from tensortach.models.eager import ModelFunction
from tensortach.models.torch_module import export

MINILM = "hf:Xenova/all-MiniLM-L6-v2"


def count_graph(tmp_path, lines, shape, **constants):
    onnx.save(graph_model(lines, shape, **constants), tmp_path / "model.onnx")
    return count(tmp_path / "model.onnx", normal_rows(*shape))


@pytest.mark.parametrize("rows", [1, 8])
def test_one_mlp_counts_alike_from_every_source(rows, tmp_path):
    mlp = tt.MLP([784, 64, 10])
    mlp.to_onnx(tmp_path / "mlp.onnx")
    ours = tt.nn.Sequential(tt.Linear(784, 64), tt.nn.ReLU(), tt.Linear(64, 10))
    frozen = tt.nn.Sequential(tt.Linear(784, 64), tt.nn.ReLU(), tt.Linear(64, 10)).freeze()
    frozen(tt.Tensor.zeros(1, 784))
    for model in (mlp, tmp_path / "mlp.onnx", torch_models.small_mlp(), ours, frozen):
        found = count(model, normal_rows(rows, 784))
        assert (found.macs, found.flops) == (50_816 * rows, 101_632 * rows)
        assert (found.params, found.uncounted) == (50_890, [])


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad, torch.inference_mode])
def test_an_encoder_layer_counts_its_attention_in_every_mode(training, mode):
    layer = nn.TransformerEncoderLayer(384, 12, 1536, batch_first=True).train(training)
    with mode():
        found = count(layer, torch.zeros(1, 128, 384))
    assert (found.flops, found.uncounted) == (478_150_656, [])
    assert all(part.training == training for part in layer.modules())
    assert torch.backends.mha.get_fastpath_enabled()


def test_a_sequence_first_sample_is_counted_as_it_is_given():
    layer = nn.TransformerEncoderLayer(384, 12, 1536)
    assert count(layer, torch.zeros(128, 1, 384)).flops == 478_150_656


def test_resnet_18_and_its_running_statistics_stay():
    model = torch_models.resnet18()
    found = count(model, torch.randn(1, 3, 224, 224))
    assert (found.flops, found.params, found.uncounted) == (3_628_146_688, 11_689_512, [])
    assert model.training
    assert not model[1].running_mean.any()


def test_our_transformer():
    model = tt.Transformer(100, 32, 4, 2, 64, 16)
    per_token = 2 * (4 * 32 * 32 + 2 * 32 * 64 + 2 * 16 * 32) + 32 * 100
    assert count(model, np.zeros((3, 16), int)).macs == 3 * 16 * per_token
    assert count(model.freeze(), np.zeros((3, 16), int)).macs == 3 * 16 * per_token


@pytest.mark.parametrize(
    ("module", "shape", "macs"),
    [
        (nn.Conv2d(4, 6, 3, groups=2), (2, 4, 5, 5), 2 * 6 * 9 * 2 * 9),
        (nn.ConvTranspose1d(4, 6, 3, stride=2), (1, 4, 5), 4 * 5 * 6 * 3),
        (nn.LSTM(4, 6, batch_first=True), (2, 5, 4), 2 * 5 * 4 * 6 * (4 + 6)),
    ],
)
def test_a_module_and_its_export_agree(module, shape, macs, tmp_path):
    x = normal_rows(*shape)
    export(ModelFunction(module), {"x": x}, tmp_path / "model.onnx")
    assert count(module, x).macs == count(tmp_path / "model.onnx", x).macs == macs


def test_products_whose_shapes_only_a_run_tells(tmp_path):
    lines = ["n = NonZero(x)", "f = Cast<to=1>(n)", 'y = Einsum<equation="ij,kj->ik">(f, f)']
    assert count_graph(tmp_path, lines, (1, 5)).macs == 2 * 2 * 5


def test_an_operator_without_a_formula_is_listed(tmp_path):
    found = count_graph(tmp_path, ["h = MatMul(x, w)", "y = Det(h)"], (1, 3, 4), w=(4, 3))
    assert (found.macs, found.uncounted) == (36, ["Det"])
    found = count_graph(tmp_path, ["h = MatMul(x, w)", "y = Imaginary(h)"], (1, 4), w=(4, 3))
    assert (found.macs, found.uncounted) == (12, ["Imaginary"])
    assert count(lambda x: torch.fft.rfft(x), torch.zeros(1, 8)).uncounted == ["aten::_fft_r2c"]
    assert count(np.tanh, normal_rows(2, 3)).flops is None


def test_a_forward_under_inference_mode():
    class Net(nn.Sequential):
        @torch.inference_mode()
        def forward(self, x):
            return super().forward(x)

    model = Net(nn.Conv2d(2, 3, 3), nn.Flatten(), nn.Linear(48, 5))
    assert count(model, torch.zeros(1, 2, 6, 6)).macs == 1104


@pytest.mark.filterwarnings("ignore")
def test_quantized_modules():
    quantize = torch.ao.quantization.quantize_dynamic
    mlp = quantize(nn.Sequential(nn.Linear(20, 30), nn.ReLU(), nn.Linear(30, 4)))
    found = count(mlp, torch.zeros(1, 20))
    assert (found.params, found.macs, found.uncounted) == (754, 720, [])
    result = benchmark(mlp, torch.zeros(1, 20), num_runs=1)
    assert (result["params"], result["flops"]) == (754, 720)
    found = count(quantize(nn.Sequential(nn.LSTM(4, 6))), torch.zeros(1, 5, 4))
    assert (found.params, found.macs) == (288, None)


def test_sparse_initializers():
    lines = ["h = Gemm(x, w, b)", "y = Gemm(h, v, c)"]
    model = graph_model(lines, (1, 20), b=(30,), c=(4,))
    for name, dims in (("w", (20, 30)), ("v", (30, 4))):
        values = onnx.numpy_helper.from_array(np.ones(2, np.float32), name)
        indices = onnx.numpy_helper.from_array(np.array([0, 7]))
        model.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(values, indices, dims))
    assert (count(model).params, count(model).macs) == (754, 720)


@pytest.mark.parametrize(("flag", "macs"), [(True, 720), (False, 0)])
def test_weights_inside_a_branch_and_only_the_branch_that_runs(flag, macs):
    model = text_model("""(float[1, 20] x, bool flag) => (y) { y = If(flag) <
        then_branch = a () => (out) { h = Gemm(x, w, b)  out = Gemm(h, v, c) },
        else_branch = b () => (same) { same = Identity(x) }> }""")
    weights = graph_model([], w=(20, 30), b=(30,), v=(30, 4), c=(4,)).graph.initializer
    model.graph.node[0].attribute[0].g.initializer.extend(weights)
    found = count(model, values={"flag": flag})
    assert (found.params, found.macs, found.uncounted) == (754, macs, [])


@pytest.mark.parametrize(("value", "macs"), [(1.0, 4 * 8 + 8 * 2), (-1.0, 4 * 2)])
def test_torch_cond_counts_the_branch_that_runs(value, macs):
    class Choice(nn.Module):
        def __init__(self):
            super().__init__()
            self.long, self.short = nn.Sequential(nn.Linear(4, 8), nn.Linear(8, 2)), nn.Linear(4, 2)

        def forward(self, x):
            return torch.cond(x.sum() > 0, self.long, self.short, (x,))

    found = count(Choice(), torch.full((1, 4), value))
    assert (found.macs, found.uncounted) == (macs, [])


def test_counting_leaves_a_compiled_module_compiled():
    calls = []

    def backend(graph, inputs):
        return lambda *values: calls.append(1) or graph(*values)

    compiled, x = torch.compile(nn.Linear(4, 3), backend=backend), torch.zeros(1, 4)
    assert benchmark(compiled, x, num_runs=1)["flops"] == 12
    calls.clear()
    compiled(x)
    assert calls == [1]


@pytest.mark.filterwarnings("ignore")
def test_what_is_unknown_is_none_and_never_0():
    class InNumpy(nn.Linear):
        def forward(self, x):
            return torch.from_numpy(x.numpy() @ self.weight.detach().numpy().T)

    class OnAThread(nn.Linear):
        def forward(self, x):
            with ThreadPoolExecutor(1) as pool:
                return pool.submit(super().forward, x).result()

    x = torch.zeros(1, 4)
    assert count(OnAThread(4, 3), x).macs is None
    scripted = torch.jit.script(nn.Sequential(nn.Conv2d(2, 3, 3)).eval())
    assert count(torch.jit.optimize_for_inference(scripted), torch.zeros(1, 2, 6, 6)).macs != 0
    assert count(InNumpy(4, 3), x).macs is None
    assert count(lambda x: np.asarray(x) @ np.ones((4, 3)), x).macs is None
    frozen = count(torch.jit.freeze(torch.jit.script(nn.Linear(4, 3).eval())), x)
    assert (frozen.params, frozen.macs) == (None, 12)
    unknown = count(graph_model(["y = Imaginary(x)"]))
    assert (unknown.params, unknown.macs, unknown.flops) == (None, None, None)
    nothing = count(graph_model(["y = Relu(x)"]))
    assert (nothing.params, nothing.macs) == (0, 0)


@pytest.mark.downloads
@pytest.mark.parametrize("file", ["", "/onnx/model_quantized.onnx"])
def test_minilm(file):
    found = count(MINILM + file, shapes={"input_ids": (1, 128)})
    assert (found.flops, found.params, found.uncounted) == (2_868_903_936, 22_565_376, [])
