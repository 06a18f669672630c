"""The public models that models.py knows by their file names: how each is called, and its targets.

docs/performance.md says where each file comes from.
"""

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper

import encoder_models
import vision_models
from tensortach.base.arrays import Array


class Workload(NamedTuple):
    """One way to call a model. A target is the faster peer's time over ours, at our precision."""

    targets: Mapping[str, float | None] = {"float32": None}
    shapes: Mapping[str, tuple[int, ...]] = {}
    constants: Mapping[str, Any] = {}
    # Output and input names. None takes the pairs that names and shapes suggest.
    state: Mapping[str, str] | None = None
    # The duration of the sound that one call takes in.
    audio_s: float | None = None
    # How ONNX Runtime quantizes the model to be the peer of our int8. None keeps the float32 peers.
    int8_peer: Literal["dynamic", "static"] | None = None
    # Gives the inputs, for a model that random ones do not suit. Free axes stay free.
    inputs: Callable[[], dict[str, Array]] | None = None
    pooling: str | None = None
    # Tells this row from the model's others.
    label: str = ""


def one_text(length: int, targets: Mapping[str, float]) -> Workload:
    inputs = partial(encoder_models.one_text, length)
    return Workload(targets, state={}, int8_peer="dynamic", inputs=inputs, label=f"1x{length}")


def one_image(targets: Mapping[str, float]) -> Workload:
    return Workload(targets, shapes={"image": vision_models.IMAGE}, int8_peer="static")


def random_pixels() -> dict[str, Array]:
    """Darker input gives YuNet scores near 0, where ONNX Runtime's sigmoid has few right digits."""
    return {"input": np.random.default_rng(0).uniform(0, 255, (1, 3, 320, 320)).astype(np.float32)}


WORKLOADS: dict[str, list[Workload]] = {
    "godot_rl_lander": [Workload({"float32": 10}, state={})],
    "playground_go1": [Workload({"float32": 3.5})],
    "isaaclab_unitree_g1": [Workload({"float32": 1.6, "float16": 3})],
    "unitree_g1_lstm": [Workload({"float32": 8})],
    "silero_vad": [
        Workload(
            {"float32": 4},
            shapes={"input": (1, 576), "state": (2, 1, 128)},
            constants={"sr": 16000},
            state={"stateN": "state"},
            audio_s=512 / 16000,
        )
    ],
    "dtln_1": [Workload({"float32": 3}, state={"tf_op_layer_stack_2": "input_3"}, audio_s=0.008)],
    "gtcrn": [Workload({"float32": 6}, audio_s=0.016)],
    "nam_wavenet": [Workload({"float32": 8}, audio_s=64 / 48000)],
    "lstm_16": [Workload({"float32": 6}, audio_s=64 / 48000)],
    "minilm": [
        one_text(32, {"float32": 1.15, "int8": 1.5}),
        one_text(128, {"float32": 1.15, "int8": 1.5}),
        Workload(
            {"float32": 2},
            state={},
            int8_peer="dynamic",
            inputs=partial(encoder_models.padded_sentences, 16),
            pooling="mean",
            label="16 padded",
        ),
    ],
    "cross_encoder": [one_text(128, {"float32": 1.3})],
    "efficientnet_b0": [one_image({"float32": 1.4, "int8": 1.3})],
    "mobilenet_v1": [one_image({"float32": 1.1, "int8": 1.0})],
    "resnet_50": [one_image({"float32": 1.1, "int8": 1.0})],
    "yunet": [Workload({"float32": 1.4}, inputs=random_pixels)],
    "magika": [Workload({"float32": 1.6})],
}


def write_small_lstm(path: Path) -> None:
    """Writes LSTM(1, 16) and Linear(16, 1) over 64 steps, the size of a guitar amplifier model."""
    random = np.random.default_rng(0)
    sizes = {"W": (1, 64, 1), "R": (1, 64, 16), "B": (1, 128), "head": (16, 1), "bias": (1,)}
    weights = [
        numpy_helper.from_array(random.uniform(-0.25, 0.25, shape).astype(np.float32), name)
        for name, shape in sizes.items()
    ]
    nodes = [
        helper.make_node(
            "LSTM", ["x", "W", "R", "B", "", "h", "c"], ["steps", "h_out", "c_out"], hidden_size=16
        ),
        helper.make_node("MatMul", ["steps", "head"], ["product"]),
        helper.make_node("Add", ["product", "bias"], ["y"]),
    ]

    def floats(**shapes: tuple[int, ...]) -> list[onnx.ValueInfoProto]:
        kind = onnx.TensorProto.FLOAT
        return [helper.make_tensor_value_info(name, kind, shape) for name, shape in shapes.items()]

    state = (1, 1, 16)
    inputs = floats(x=(64, 1, 1), h=state, c=state)
    outputs = floats(y=(64, 1, 1, 1), h_out=state, c_out=state)
    graph = helper.make_graph(nodes, "lstm", inputs, outputs, weights)
    opsets = [helper.make_opsetid("", 17)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=8), path)


# The models that are built or downloaded. A file of that name in the folder comes first.
BUILT: dict[str, Callable[[Path], None]] = {
    "lstm_16": write_small_lstm,
    "minilm": partial(encoder_models.write, encoder_models.MINILM),
    "cross_encoder": partial(encoder_models.write, encoder_models.CROSS_ENCODER),
    "efficientnet_b0": partial(vision_models.write, vision_models.efficientnet_b0),
    "mobilenet_v1": partial(vision_models.write, vision_models.mobilenet_v1),
    "resnet_50": partial(vision_models.write, vision_models.resnet_50),
}
