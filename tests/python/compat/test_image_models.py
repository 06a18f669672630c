"""The three imitated tools on an image model, with our engine among the runtimes."""

import json

import numpy as np
import pytest
import torch

import tensortach as tt
import vision_blocks
from tensortach import bench

pytestmark = pytest.mark.filterwarnings("ignore")

IMAGES = torch.linspace(-2, 2, 2 * 3 * 16 * 16).reshape(2, 3, 16, 16)


@pytest.fixture(scope="module")
def model():
    return vision_blocks.regnet(64, 1).eval()


@pytest.fixture(scope="module")
def path(model, tmp_path_factory):
    """At the old opset and with the fixed batch that the tools' examples export."""
    path = str(tmp_path_factory.mktemp("model") / "model.onnx")
    torch.onnx.export(model, IMAGES, path, opset_version=11, input_names=["input"], dynamo=False)
    return path


def test_a_graph_is_counted_like_the_module_that_it_came_from(model):
    sources = model, tt.Graph.from_model(model, IMAGES)
    results = [bench.benchmark(source, IMAGES, num_runs=2) for source in sources]
    for result in results:
        assert result["flops"] == 8 * 8 * (27 * 32 + 32 * 64 + 9 * 64 * 64 + 64 * 32)
        assert list(result["timing"]) == ["batch_size_1", "batch_size_2"]
    assert results[1]["params"] == pytest.approx(results[0]["params"], rel=0.01)


def test_side_by_side(model, path):
    names = ["OrtCpuBackend", "TensortachCpu", "TorchCpu"]
    given = {"onnx_input": {"input": IMAGES.numpy()}, "torch_model": model, "torch_input": IMAGES}
    benchmark = bench.Benchmark(2, path, **given, backends=names, warmup=0, repeat=1, number=1)
    benchmark.run()
    assert [name for name, result in benchmark.results.items() if result] == names


def test_a_folder_of_images_at_another_batch_size(path, exit_status, tmp_path):
    (tmp_path / "inputs").mkdir()
    for index, image in enumerate(IMAGES.numpy().repeat(3, 0)):
        np.savez(tmp_path / "inputs" / f"{index}.npz", image)
    flags = "--framework tensortach --data inputs --batch-size 3 --save-path saved.json"
    assert not exit_status("bench", "--model", path, *flags.split())
    saved = json.loads((tmp_path / "saved.json").read_text())
    assert saved["framework"] == "tensortach"
    assert [batch["batch_size"] for batch in saved["benchmark"]["results"]] == [3, 3]
