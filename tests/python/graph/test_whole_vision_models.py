"""The image models of the benchmarks, at full size, against ONNX Runtime.

They need scikit-image and transformers. A file in the folder that $MODELS names is used as it is.
YuNet is in no package, so it runs only from there.
"""

import functools
import os
import runpy
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
from onnxruntime import quantization

import tensortach as tt
from manual_pages import ROOT
from photographs import crops
from tensortach.onnx_io.reading import checking_session
from tensortach.results.statistics import relative_error

pytestmark = pytest.mark.downloads

# ONNX Runtime's sigmoid has this absolute error. It decides where YuNet sees no face, since all its
# scores are then near zero, and two runs of ONNX Runtime with other options differ as much.
SIGMOID_ERROR = 2e-7


@pytest.fixture(scope="module")
def file_of(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")

    @functools.cache
    def find(name):
        if (given := Path(os.environ.get("MODELS", folder), f"{name}.onnx")).exists():
            return given
        if name == "yunet":
            pytest.skip("needs yunet.onnx in $MODELS")
        path = folder / given.name
        if name == "magika":
            pip = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps"]
            subprocess.run([*pip, "--dest", folder, "magika==1.0.3"], check=True)
            with zipfile.ZipFile(next(folder.glob("magika-*.whl"))) as wheel:
                path.write_bytes(wheel.read("magika/models/standard_v3_3/model.onnx"))
        else:
            models = runpy.run_path(ROOT / "tests/benchmarks/vision_models.py")
            models["write"](models[name], path)
        return path

    return find


def assert_agrees(path, batches):
    graph, session = tt.Graph.from_model(path), checking_session(path.read_bytes(), threads=1)
    for x in batches:
        feed = {graph.inputs[0].name: x}
        for ours, theirs in zip(graph.run(feed), session.run(None, feed), strict=True):
            error = relative_error(ours, theirs)
            print(f"{path.stem} {ours.shape}: {error:.1e}")
            assert error < 1e-4 or np.abs(ours - theirs).max() < SIGMOID_ERROR


@pytest.mark.parametrize("name", ["efficientnet_b0", "mobilenet_v1", "resnet_50"])
def test_a_classifier_at_batch_1_and_8_and_at_an_odd_size(file_of, name):
    assert_agrees(file_of(name), [crops(1), crops(8), crops(2, 157, 203)])


def test_yunet(file_of):
    """Its batch and its size are fixed. It takes pixels from 0 to 255."""
    assert_agrees(file_of("yunet"), (crops(3, 320, 320)[:, None] * 57 + 115).clip(0, 255))


def test_magika(file_of):
    """It takes 2,048 bytes of a file, with 256 for padding."""
    text = np.frombuffer((ROOT / "docs/graph-file.md").read_bytes(), np.uint8)
    rows = np.resize(text, (8, 2048)).astype(np.int32)
    rows[1, 500:1500] = 256
    assert_agrees(file_of("magika"), [rows[:1], rows])


class Calibration(quantization.CalibrationDataReader):
    def __init__(self, images):
        self.feeds = ({"image": image} for image in images)

    def get_next(self):
        return next(self.feeds, None)


def test_resnet_50_keeps_its_classes_at_int8(file_of, tmp_path):
    """ONNX Runtime is calibrated on some of the very crops that it is judged on.

    Its file runs unfused, since its int8 kernels can saturate on a CPU without VNNI.
    """
    path, images = file_of("resnet_50"), crops(200)[:, None]
    graph = tt.Graph.from_model(path)
    wanted = np.array([graph(image).argmax() for image in images])
    ours = sum(wanted == [graph(image, precision="int8").argmax() for image in images])
    quantization.quantize_static(
        path,
        tmp_path / "int8.onnx",
        Calibration(images[:20]),
        per_channel=True,
        activation_type=quantization.QuantType.QUInt8,
    )
    session = checking_session((tmp_path / "int8.onnx").read_bytes(), threads=1)
    theirs = sum(wanted == [session.run(None, {"image": image})[0].argmax() for image in images])
    print(f"Of 200 classes, our int8 keeps {ours} and ONNX Runtime's keeps {theirs}.")
    assert ours >= 175
    assert ours >= 194 or ours > theirs
    together = graph(images[:8, 0], precision="int8")
    np.testing.assert_array_equal(together[3:4], graph(images[3], precision="int8"))
