"""Parameters, MACs and FLOPs."""

import numpy as np
import onnx
import pytest
import torch
from torch import nn

import tensortach as tt
import torch_models
from onnx_graphs import graph_model, normal_rows
from tensortach.bench import count
from tensortach.models.eager import Eager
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
    export(Eager(module), {"x": x}, tmp_path / "model.onnx")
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


@pytest.mark.downloads
@pytest.mark.parametrize("file", ["", "/onnx/model_quantized.onnx"])
def test_minilm(file):
    found = count(MINILM + file, shapes={"input_ids": (1, 128)})
    assert (found.flops, found.params, found.uncounted) == (2_868_903_936, 22_565_376, [])
