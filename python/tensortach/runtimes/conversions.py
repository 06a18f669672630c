"""Converts ONNX files to other precisions. Each result goes beside its source, a scratch file."""

from __future__ import annotations

import shutil
import time
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tensortach.base.errors import UnsupportedModelError, one_line
from tensortach.base.optional import require
from tensortach.data.inputs import Feed, Rows
from tensortach.models.onnx_graph import graph_precision
from tensortach.models.onnx_rewrite import allow_new_initializers, copy_external_data, save_scratch
from tensortach.onnx_io.reading import checking_session, external_files, graph_inputs, read_onnx
from tensortach.runtimes.adapter import Setup

if TYPE_CHECKING:
    import onnx

_CALIBRATION_ROWS, _CALIBRATION_S = 256, 2.0
_PER_CHANNEL_OPSET = 13
_PRODUCTS = ["MatMul", "Gemm", "Conv"]
# Left in float32 between convolutions, these would cost two conversions each.
_BETWEEN_CONVOLUTIONS = ["Relu", "Clip", "Add", "MaxPool", "Concat"]


def int8_for_onnx_runtime(path: Path, setup: Setup, rows: Rows, batch_size: int) -> Path:
    """Quantizes dynamically; but statically for convolutions, whose dynamic kernels are slow."""
    is_static = _is_convolutional(read_onnx(path, external_data=False))
    return (calibrated_int8 if is_static else dynamic_int8)(path, setup, rows, batch_size)


def dynamic_int8(path: Path, setup: Setup, rows: Rows, batch_size: int) -> Path:
    """Writes a file with int8 weights, which finds the scales of its activations in each call."""

    def write(model: onnx.ModelProto, target: Path) -> None:
        operators = {*require("onnxruntime.quantization.registry").IntegerOpsRegistry}
        # Older releases have no ConvInteger kernel for signed weights.
        if [*map(int, require("onnxruntime").__version__.split(".")[:2])] < [1, 24]:
            operators.remove("Conv")
        # reduce_range keeps the 16-bit sums of CPUs without VNNI from saturating.
        require("onnxruntime.quantization").quantize_dynamic(
            model,
            target,
            op_types_to_quantize=sorted(operators),
            per_channel=True,
            reduce_range=True,
            use_external_data_format=_has_external_data(path),
        )

    return _converted(path, "dynamic", "int8", write)


def calibrated_int8(
    path: Path, setup: Setup, rows: Rows, batch_size: int, per_channel: bool = True
) -> Path:
    """Writes a QDQ file, the only kind that OpenVINO and TensorRT run with int8 kernels."""
    # TensorRT takes only symmetric int8, and no quantized bias.
    symmetric = setup.device == "cuda"

    def write(model: onnx.ModelProto, target: Path) -> None:
        quantization = require("onnxruntime.quantization")
        opset = max((o.version for o in model.opset_import if not o.domain), default=99)
        if opset < _PER_CHANNEL_OPSET:
            model = require("onnx.version_converter").convert_version(model, _PER_CHANNEL_OPSET)
        throughout = _is_convolutional(model) and not symmetric
        quantization.quantize_static(
            model,
            target,
            _Calibration(model, path, rows, batch_size),
            quant_format=quantization.QuantFormat.QDQ,
            op_types_to_quantize=_PRODUCTS + _BETWEEN_CONVOLUTIONS * throughout,
            per_channel=per_channel,
            reduce_range=not symmetric,
            activation_type=getattr(quantization.QuantType, "QInt8" if symmetric else "QUInt8"),
            weight_type=quantization.QuantType.QInt8,
            use_external_data_format=_has_external_data(path),
            extra_options={
                "ActivationSymmetric": symmetric,
                "QuantizeBias": throughout,
                "MatMulConstBOnly": True,
                "OpTypesToExcludeOutputQuantization": _PRODUCTS[: 2 if throughout else 3],
            },
        )

    method = "symmetric" if symmetric else "calibrated" if per_channel else "per-tensor"
    return _converted(path, method, "int8", write)


def float16(path: Path, setup: Setup, rows: Rows, batch_size: int) -> Path:
    def write(model: onnx.ModelProto, target: Path) -> None:
        convert = require("onnxruntime.transformers.float16").convert_float_to_float16
        save_scratch(convert(model, keep_io_types=True), target)

    return _converted(path, "half", "float16", write)


def copy_onnx(path: Path, folder: Path) -> None:
    """Copies a file to `folder` as model.onnx, with its external data."""
    shutil.copyfile(path, folder / "model.onnx")
    copy_external_data(read_onnx(path, external_data=False), path.parent, folder)


class _Calibration:
    """Feeds the last samples, since outputs are checked from the first ones on."""

    def __init__(self, model: onnx.ModelProto, path: Path, rows: Rows, batch_size: int) -> None:
        self._names = [value.name for value in graph_inputs(model)]
        starts = range(max(0, len(rows) - _CALIBRATION_ROWS), len(rows), batch_size)
        self._feeds: Iterator[Feed] = (rows.batch(batch_size, at) for at in reversed(starts))
        if rows.state:
            self._feeds = self._with_state(checking_session(path), rows, batch_size)
        self._deadline: float | None = None

    def get_next(self) -> Feed | None:
        self._deadline = self._deadline or time.monotonic() + _CALIBRATION_S
        feed = next(self._feeds, None) if time.monotonic() < self._deadline else None
        return feed and {name: feed[name] for name in self._names}

    def _with_state(self, session: Any, rows: Rows, batch_size: int) -> Iterator[Feed]:
        """Yields steps from all over the sequence, with the state that the float32 model has."""
        kept: Feed = {}
        every = max(1, len(rows) // _CALIBRATION_ROWS)
        for step, batch in enumerate(rows.batches(batch_size)):
            feed = {name: batch[name] for name in self._names} | kept
            outputs = session.run(None, feed)
            kept = {name: outputs[position] for position, name in rows.state.items()}
            if step % every == 0:
                yield feed


def _converted(
    path: Path, method: str, precision: str, write: Callable[[onnx.ModelProto, Path], None]
) -> Path:
    target = path.with_suffix(f".{method}.onnx")
    if not target.exists():
        model = read_onnx(path)
        if (own := graph_precision(model)) != "float32":
            raise UnsupportedModelError(f"only float32 can be converted, and the file is {own}")
        allow_new_initializers(model)
        try:
            write(model, target)
        except Exception as error:  # ONNX Runtime's errors share no base class.
            target.unlink(missing_ok=True)
            raise UnsupportedModelError(
                f"its conversion to {precision} fails: {one_line(error)}"
            ) from error
    if graph_precision(read_onnx(target, external_data=False)) != precision:
        raise UnsupportedModelError(f"the graph has no product to convert to {precision}")
    return target


def _is_convolutional(model: onnx.ModelProto) -> bool:
    operators = Counter(node.op_type for node in model.graph.node)
    return operators["Conv"] >= max(1, operators["MatMul"])


def _has_external_data(path: Path) -> bool:
    return bool(external_files(read_onnx(path, external_data=False)))
