"""`profile` names each node as the source does, finds its bound, and compares two profiles."""

import json
from pathlib import Path

import onnx
import pytest
import torch
from torch import nn

import tensortach as tt
from onnx_graphs import graph_model, normal_rows
from tensortach.models.eager import ModelFunction
from tensortach.models.loading import load_model
from tensortach.models.python_files import store
from tensortach.racing import operators
from tensortach.racing.node_totals import bound_of
from tensortach.racing.peak import measure_bandwidth
from tensortach.report.files import sections_of
from tensortach.report.operators import shapes_of
from tensortach.results.layers import compare_profiles
from tensortach.runtimes.adapter import Setup
from tensortach.runtimes.operators import PRODUCTS, OperatorTime, common_name
from tensortach.runtimes.pytorch import TorchSession

pytestmark = pytest.mark.usefixtures("no_workers")

ONNX_RUNTIMES = ["onnxruntime", "openvino", "tensortach"]
PIXELS = 32 * 32
BLOCK = {
    "stem": ("Conv 1x16x34x34, 32x16x3x3 -> 1x32x32x32", 2 * 32 * PIXELS * 16 * 9),
    "filter": ("DepthwiseConv 1x32x32x32, 32x1x3x3 -> 1x32x32x32", 2 * 32 * PIXELS * 9),
    "mix": ("Conv 1x32x32x32, 32x32x1x1 -> 1x32x32x32", 2 * 32 * PIXELS * 32),
    "head": ("MatMul 1x32x32x32, 32x64 -> 1x32x32x64", 2 * PIXELS * 32 * 64),
}


@pytest.fixture(autouse=True)
def made_up_limits(monkeypatch):
    monkeypatch.setattr(operators, "measure_peak", lambda *_: 1e11)
    monkeypatch.setattr(operators, "measure_bandwidth", lambda *_: 1e10)
    monkeypatch.setattr(operators, "_MOST_CALLS", 3)


def block(path, has_names=True):
    """Runtimes fuse each activation and the residual sum, and name the result after those."""
    lines = [
        "stem = Conv(x, a)",
        "r = Relu(stem)",
        "filter = Conv<group=32, pads=[1, 1, 1, 1]>(r, b)",
        "s = Relu(filter)",
        "mix = Conv(s, c)",
        "sum = Add(mix, r)",
        "head = MatMul(sum, d)",
        "y = Relu(head)",
    ]
    weights = {"a": (32, 16, 3, 3), "b": (32, 1, 3, 3), "c": (32, 32, 1, 1), "d": (32, 64)}
    model = graph_model(lines, (1, 16, 34, 34), **weights)
    for node in model.graph.node:
        node.name = f"/{node.output[0]}/{node.op_type}" if has_names else ""
    onnx.save(model, path)
    return path


def products_of(profile):
    return {
        node["name"]: (f"{node['kind']} {shapes_of(node)}", node["flops"])
        for node in profile["nodes"]
        if node["kind"] in PRODUCTS
    }


@pytest.mark.parametrize("has_names", [True, False])
@pytest.mark.parametrize("runtime", ONNX_RUNTIMES)
def test_products_have_the_sources_names_shapes_and_flops(runtime, has_names, tmp_path):
    model = load_model(block(tmp_path / "block.onnx", has_names))
    profile = operators.profile_operators(model, runtime)
    found = {name.strip("/").partition("/")[0]: work for name, work in products_of(profile).items()}
    assert found == BLOCK
    kinds = {operator["name"]: operator["flops"] for operator in profile["operators"]}
    assert kinds["DepthwiseConv"] == BLOCK["filter"][1]
    assert kinds["Conv"] == BLOCK["stem"][1] + BLOCK["mix"][1]
    (depthwise,) = (node for node in profile["nodes"] if node["kind"] == "DepthwiseConv")
    assert depthwise["bytes"] >= 2 * 4 * 32 * PIXELS
    assert depthwise["bound"] in ("memory", "neither")


def test_a_node_of_two_convolutions_has_both_and_is_a_kind_of_its_own():
    lines = ["e = Conv(x, a)", "r = Relu(e)", "y = Conv<group=96, pads=[1, 1, 1, 1]>(r, b)"]
    source = graph_model(lines, (1, 16, 112, 112), a=(96, 16, 1, 1), b=(96, 1, 3, 3))
    profile = operators.profile_operators(load_model(source), "tensortach")
    work = "Conv+Depthwise 1x16x112x112, 96x16x1x1 -> 1x96x112x112", 2 * 112 * 112 * 96 * (16 + 9)
    assert products_of(profile) == {"e and 1 more": work}
    assert profile["layers"][-1]["names"] == ["e", "y"]


@pytest.mark.parametrize("runtime", ONNX_RUNTIMES)
def test_fused_attention_and_projections_have_each_product_once(runtime):
    lines = [f"{name} = MatMul(x, w{name})" for name in "qkv"]
    lines += ["t = Transpose<perm=[0, 1, 3, 2]>(k)", "s = MatMul(q, t)", "p = Softmax(s)"]
    weights = {f"w{name}": (64, 64) for name in "qkvo"}
    source = graph_model(
        [*lines, "a = MatMul(p, v)", "y = MatMul(a, wo)"], (1, 2, 48, 64), **weights
    )
    profile = operators.profile_operators(load_model(source), runtime)
    flops = 4 * 2 * 96 * 64 * 64 + 2 * 2 * 96 * 48 * 64
    assert sum(work[1] for work in products_of(profile).values()) == flops
    names = [name for layer in profile["layers"] if layer["flops"] for name in layer["names"]]
    assert sorted(names) == [*"akqsvy"]


class Mixed(nn.Module):
    def __init__(self):
        super().__init__()
        self.filter = nn.Conv1d(8, 8, 3, groups=8, padding=2, dilation=2)
        self.up = nn.Sequential(nn.ConvTranspose1d(8, 4, 4, 2), nn.BatchNorm1d(4))
        self.rnn, self.fc = nn.LSTM(4, 16, bidirectional=True), nn.Linear(32, 32)

    def forward(self, x):
        return self.fc(self.fc(self.rnn(self.up(self.filter(x)).permute(2, 0, 1))[0])).sum(0)


MIXED_FLOPS = {"filter": 768, "up.0": 4096, "rnn": 2 * 34 * 2 * 64 * 20, "fc": 2 * 2 * 34 * 32 * 32}


@pytest.mark.parametrize("precision", ["float32", "int8"])
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_torchs_operators_have_their_modules_names(precision):
    model = load_model(Mixed(), normal_rows(1, 8, 16))
    found = products_of(operators.profile_operators(model, "torch", precision))
    for module, flops in MIXED_FLOPS.items():
        assert sum(work[1] for name, work in found.items() if name.startswith(module)) == flops
    assert found["filter"][0] == "DepthwiseConv 1x8x16, 8x1x3 -> 1x8x16"
    assert found["up.0"][0] == "Conv 1x8x16, 8x4x4 -> 1x4x34"
    assert not torch.nn.modules.module._global_forward_hooks


def test_an_operator_between_submodules_does_not_take_their_parents_name_or_result():
    class Block(nn.Sequential):
        def forward(self, x):
            return self[0](x.relu())

    model = load_model(nn.Sequential(Block(nn.Linear(8, 2))), normal_rows(1, 8))
    shapes = {node["name"]: shapes_of(node) for node in operators.profile_operators(model)["nodes"]}
    assert (shapes["0/relu"], shapes["0.0"]) == ("1x8 -> 1x8", "1x8, 2x8 -> 1x2")


def test_naming_keeps_a_transformer_on_its_fast_path():
    layer = nn.TransformerEncoderLayer(32, 2, 64, batch_first=True)
    profile = operators.profile_operators(load_model(nn.Sequential(layer), normal_rows(1, 8, 32)))
    assert "0/_transformer_encoder_layer_fwd" in [node["name"] for node in profile["nodes"]]
    flops = sum(work[1] for work in products_of(profile).values())
    assert flops == profile["measurement"]["cost"]["flops"]


def test_a_modules_export_has_the_names_of_its_own_run():
    """The exporter notes a convolution with a folded batch norm under the norm's name."""
    module = nn.Sequential(nn.Conv2d(3, 16, 3), nn.BatchNorm2d(16), nn.ReLU(), nn.Conv2d(16, 8, 1))
    model = load_model(module, normal_rows(1, 3, 16, 16))
    subjects = [operators.Subject(model, runtime) for runtime in ("torch", "onnxruntime")]
    eager, exported = operators.profile_each(subjects)
    assert products_of(eager) == products_of(exported)
    assert set(products_of(eager)) == {"0", "3"}


def test_our_modules_and_an_imported_mlp_keep_their_names():
    module = tt.Transformer(50, 16, 2, 1, 32, 8)
    nodes = operators.profile_operators(load_model(module))["nodes"]
    shapes = {node["name"]: shapes_of(node) for node in nodes}
    assert shapes["layers.0/attention"] == "1x8x16"
    assert shapes["layers.0.norm1"] == "1x8x16 -> 1x8x16"
    assert shapes["layers.0.linear1"] == "1x8x16, 32x16 -> 1x8x32"
    lines = ["h = MatMul(x, a)", "r = Relu(h)", "y = MatMul(r, b)"]
    model = load_model(graph_model(lines, a=(4, 8), b=(8, 2)))
    found = products_of(operators.profile_operators(model, "tensortach"))
    assert found["y"] == ("MatMul 1x8, 8x2 -> 1x2", 32)


@pytest.mark.parametrize(
    ("kind", "seconds", "flops", "moved", "bound"),
    [
        ("Conv", 2, 100, 9, "arithmetic"),
        ("Conv", 2, 100, 11, "memory"),
        ("Conv", 11, 100, 9, "neither"),
        ("Conv", 2, 0, 10, None),
        ("Activation", 2, 0, 10, "memory"),
        ("Layout", 2, 0, 0, None),
    ],
)
def test_the_bound_is_the_rooflines(kind, seconds, flops, moved, bound):
    timing = OperatorTime("", kind, 1, seconds, flops=flops, bytes_moved=moved)
    assert bound_of(timing, peak=100, bandwidth=10) == bound


@pytest.mark.timed
def test_a_cache_has_more_bandwidth_than_memory():
    assert 1e8 < measure_bandwidth(1, None, 2**28) < measure_bandwidth(1, None, 1) < 1e13


def layers(*rows):
    """Each row is a layer's names, FLOPs and seconds."""
    keys = ("names", "flops", "seconds")
    plain = {"kind": "MatMul", "inputs": [], "outputs": []}
    return {"layers": [plain | dict(zip(keys, ([*r[0]], *r[1:]), strict=True)) for r in rows]}


@pytest.mark.parametrize(
    ("first", "second", "pairs"),
    [
        # One side fuses two layers.
        ([("a", 1, 1), ("b", 1, 2)], [("ab", 2, 7)], [("ab", "ab", 4)]),
        # The names differ, and the second has a layer more.
        (
            [("a", 10, 1), ("b", 20, 1)],
            [("x", 10, 2), ("y", 5, 8), ("z", 20, 4)],
            [("", "y", 8), ("b", "z", 3), ("a", "x", 1)],
        ),
        # The same layers at another width.
        ([("a", 10, 5), ("b", 20, 1)], [("x", 5, 1), ("y", 9, 2)], [("a", "x", -4), ("b", "y", 1)]),
        # Fused, under another name.
        ([("a", 10, 1), ("b", 20, 1)], [("x", 30, 5)], [("ab", "x", 3)]),
    ],
)
def test_layers_are_paired_by_name_and_then_by_their_work(first, second, pairs):
    def names(layer):
        return "".join(layer["names"]) if layer else ""

    found = compare_profiles(layers(*first), layers(*second))["layers"]
    assert [(names(p["first"]), names(p["second"]), p["extra_s"]) for p in found] == pairs


def test_two_models_show_the_layer_that_grew(exit_status, capsys):
    for name, width in (("small", 8), ("large", 4096)):
        lines = ["a = MatMul(x, u)", "r = Tanh(a)", "b = MatMul(r, v)", "y = ReduceSum(b)"]
        onnx.save(graph_model(lines, (1, 64, 256), u=(256, 256), v=(256, width)), f"{name}.onnx")
    assert exit_status("profile", "small.onnx", "large.onnx", "--save", "both.json") == 0
    printed = " ".join(capsys.readouterr().out.split())
    assert "A: MatMul 1x64x256, 256x8 -> 1x64x8 B: MatMul 1x64x256, 256x4096 ->" in printed
    assert "B loses the most in b:" in printed
    both = json.loads(Path("both.json").read_text())
    a_s, b_s = (profile["operators_s"] for profile in both["profiles"])
    assert sum(pair["extra_s"] for pair in both["layers"]) == pytest.approx(b_s - a_s)
    for name, profile in zip("ab", both["profiles"], strict=True):
        Path(name).write_text(json.dumps(profile))
    for files in (["both.json"], ["a", "b"]):
        assert sections_of(files, 0.05)[0].answers[1].startswith("B loses the most in b:")


def test_two_runtimes_have_the_same_layers(exit_status, capsys):
    arguments = block("block.onnx"), "--runtime", "openvino,tensortach", "--json"
    assert exit_status("profile", *arguments) == 0
    both = json.loads(capsys.readouterr().out)
    assert [p["measurement"]["runtime"] for p in both["profiles"]] == ["openvino", "tensortach"]
    pairs = [pair for pair in both["layers"] if (pair["first"] or pair["second"])["flops"]]
    assert [pair["first"]["names"] for pair in pairs] == [pair["second"]["names"] for pair in pairs]
    assert len(pairs) == len(BLOCK)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("a.onnx b.onnx c.onnx", "two models at a time, not 3"),
        ("a.onnx --runtime torch,openvino --runtime numpy", "two runtimes at a time"),
        ("a.onnx --nodes -1", "0 or more"),
    ],
)
def test_bad_arguments_are_refused_before_any_work(exit_status, capsys, arguments, cause):
    assert exit_status("profile", *arguments.split()) == 2
    assert cause in capsys.readouterr().err


def quantized_convolution():
    quantized = torch.ao.nn.quantized
    layers = quantized.Quantize(0.1, 0, torch.quint8), quantized.Conv2d(8, 8, 3, groups=8)
    return nn.Sequential(*layers, quantized.DeQuantize())


@pytest.mark.parametrize(
    ("build", "precision", "item_bytes"),
    [
        (
            lambda: torch.jit.trace(nn.Conv2d(8, 8, 3, groups=8), torch.ones(1, 8, 6, 6)),
            "float32",
            4,
        ),
        (lambda: nn.Conv2d(8, 8, 3, groups=8, bias=False), "bfloat16", 2),
        (quantized_convolution, "float32", 1),
    ],
)
@pytest.mark.filterwarnings(
    "ignore::DeprecationWarning", "ignore::FutureWarning", "ignore::UserWarning"
)
def test_traced_narrow_and_quantized_convolutions_have_their_work(build, precision, item_bytes):
    session = TorchSession(ModelFunction(build()), Setup(precision))
    with session.running():
        nodes = session.profile({"x": normal_rows(1, 8, 6, 6)}, 3)
    (node,) = (node for node in nodes if node.kind == "DepthwiseConv")
    assert node.flops == 2 * 8 * 4 * 4 * 9
    assert node.bytes_moved == pytest.approx(item_bytes * 8 * (36 + 9 + 16), abs=8 * item_bytes)


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::UserWarning")
def test_a_quantized_convolution_reaches_a_worker_whole(tmp_path):
    module, x = quantized_convolution(), torch.rand(1, 8, 6, 6)
    module[1].set_weight_bias(
        torch.quantize_per_tensor(torch.ones(8, 1, 3, 3), 0.5, 0, torch.qint8), torch.ones(8)
    )
    stored = store(module, tmp_path / "module.pickle")
    assert stored.why_not_picklable is None
    assert torch.equal(stored.load().eval()(x), module(x))


def test_each_runtimes_name_for_resizing_is_one_kind():
    names = "Resize", "Upsample", "Interpolate", "aten::upsample_nearest2d"
    assert set(map(common_name, names)) == {"Resize"}
    assert common_name("aten::resize_") != "Resize"
