"""The one ONNX reader. A file that cannot be used gives one line that says why."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tensortach.base.errors import InputError, one_line
from tensortach.base.files import StrPath, expanded, open_regular, size_of
from tensortach.base.optional import require

if TYPE_CHECKING:
    import onnx

_PROTOBUF_MAX_BYTES = 2**31 - 1
_FATAL_ERRORS_ONLY = 4
_EXPORT_IT = (
    "not ONNX, and is never unpickled: give a PyTorch module as file.py:attribute or as an object "
    "in Python, or export the model with torch.onnx.export or skl2onnx"
)
_CAUSE_OF_SIGNATURE = {
    b"version https://git-lfs": "it is a Git LFS pointer, not the model: run git lfs pull",
    b"PK\x03\x04": f"it is a zip archive, such as torch.save writes, {_EXPORT_IT}",
    **{bytes([0x80, protocol]): f"it is a Python pickle, {_EXPORT_IT}" for protocol in range(2, 6)},
}


def read_onnx(path: StrPath, external_data: bool = True) -> onnx.ModelProto:
    """The binary ONNX model at `path`, whatever its extension, and its external data."""
    try:
        file = expanded(path)
        model = _parse(_content(file))
        _check_names(model.graph)
        if external_data:
            _load_external_data(model, file.parent)
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or one_line(error)
        raise InputError(f"cannot read {os.fspath(path)}: {cause}") from error
    return model


def graph_inputs(model: onnx.ModelProto) -> list[onnx.ValueInfoProto]:
    """The inputs that a caller must feed. Older exporters list the weights as inputs too."""
    weights = {tensor.name for tensor in model.graph.initializer}
    weights |= {tensor.values.name for tensor in model.graph.sparse_initializer}
    return [value for value in model.graph.input if value.name not in weights]


def all_nodes(graph: onnx.GraphProto) -> Iterator[onnx.NodeProto]:
    """The graph's nodes, with those in the bodies of If, Loop and Scan."""
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            yield from all_nodes(attribute.g)


def external_files(model: onnx.ModelProto) -> set[str]:
    """Where the weights that are not in the file lie, relative to its folder."""
    tensors = list(model.graph.initializer)
    for node in all_nodes(model.graph):
        for attribute in node.attribute:
            tensors += [attribute.t, *attribute.g.initializer]
    return {e.value for tensor in tensors for e in tensor.external_data if e.key == "location"}


def checking_session(source: Path | bytes, optimized: bool = False, threads: int = 0) -> Any:
    """ONNX Runtime on the CPU, for runs that are not timed. It logs and prints nothing."""
    runtime = require("onnxruntime")
    options = runtime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = _FATAL_ERRORS_ONLY, threads
    if not optimized:
        options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
    model = source if isinstance(source, bytes) else str(source)
    return runtime.InferenceSession(model, options, ["CPUExecutionProvider"], enable_fallback=0)


def _check_names(graph: onnx.GraphProto) -> None:
    """Protobuf parses a damaged name without complaint, and hands it over as bytes."""
    names: list[object] = [value.name for value in (*graph.input, *graph.output)]
    for node in all_nodes(graph):
        names += [node.op_type, *node.input, *node.output]
    if any(isinstance(name, bytes) for name in names):
        raise InputError("it is corrupt: a name in its graph is not text")


def _content(file: Path) -> bytes:
    with open_regular(file) as stream:
        if size_of(stream) > _PROTOBUF_MAX_BYTES:
            raise InputError("an ONNX file holds at most 2 GiB: save the weights as external data")
        content = stream.read()
    if not content:
        raise InputError("the file is empty")
    for signature, cause in _CAUSE_OF_SIGNATURE.items():
        if content.startswith(signature):
            raise InputError(cause)
    return content


def _parse(content: bytes) -> onnx.ModelProto:
    model: onnx.ModelProto = require("onnx").ModelProto()
    damaged = InputError("it is cut off, corrupt or not an ONNX model")
    try:
        model.ParseFromString(content)
    except require("google.protobuf.message").DecodeError as error:
        raise damaged from error
    # A file cut between two fields still parses, but the operator sets follow the graph.
    if not (model.graph.output and model.opset_import):
        raise damaged
    return model


def _load_external_data(model: onnx.ModelProto, folder: Path) -> None:
    for tensor in model.graph.initializer:
        if tensor.data_location == tensor.EXTERNAL:
            _check_data_file(tensor, folder)
    load = require("onnx").load_external_data_for_model
    try:
        load(model, os.fspath(folder))
    except Exception as error:  # onnx raises several unrelated types here.
        raise InputError(f"its external data cannot be loaded: {one_line(error)}") from error


def _check_data_file(tensor: onnx.TensorProto, folder: Path) -> None:
    entries = {entry.key: entry.value for entry in tensor.external_data}
    data_file = folder / os.fsdecode(entries.get("location", ""))
    if not data_file.is_file():
        raise InputError(f"its external data file {data_file} is missing")
    needed = int(entries.get("offset", 0)) + int(entries.get("length", 0))
    size = data_file.stat().st_size
    if size < needed:
        raise InputError(
            f"its external data file {data_file} is cut off: it has {size} bytes, "
            f"and {tensor.name!r} ends at {needed}"
        )
