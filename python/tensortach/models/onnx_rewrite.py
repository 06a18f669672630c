"""Writes the ONNX file that runtimes load, with the shapes and batch size that will be timed.

A rewritten graph must give the original's outputs and do its counted work on the inputs that will
be timed. If it does not, the original is used. The notes that are returned say what was done.
"""

from __future__ import annotations

import copy
import math
import shutil
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from tensortach.base.errors import InputError, UnsupportedModelError, one_line
from tensortach.base.optional import require
from tensortach.data.inputs import Array, Feed, FreeAxes, Rows
from tensortach.models import onnx_graph
from tensortach.models.macs import Count
from tensortach.models.onnx_count import count_onnx
from tensortach.models.onnx_graph import FLOAT_TYPES, KEEPS_VALUES, fixed_batch, lineage
from tensortach.onnx_io.editing import end_at
from tensortach.onnx_io.reading import checking_session, external_files, graph_inputs, read_onnx
from tensortach.results.statistics import relative_error

if TYPE_CHECKING:
    import onnx

_MAX_INLINE_BYTES = 2**30
_SAME_WITHIN = 1e-3
_COMPARED_SAMPLES = 8
_LABEL_OPERATORS = (*KEEPS_VALUES, "ArrayFeatureExtractor")
_SCORE_OPERATORS = (*KEEPS_VALUES, "Softmax", "LogSoftmax", "Sigmoid", "Normalizer")
_STATIC_SHAPES, _LABEL_TAIL = "static input shapes", "no label lookup after the class scores"


def call_here(function: Callable[..., Any], *arguments: object) -> Any:
    return function(*arguments)


@dataclass(frozen=True)
class ConversionTarget:
    """The batch that a model is converted for, and a scratch folder for its files.

    `isolate(function, *arguments)` calls a function that may crash, in a worker if there are any.
    With `any_batch_size`, the result must also take smaller batches.
    """

    rows: Rows
    batch_size: int
    folder: Path
    isolate: Callable[..., Any] = call_here
    any_batch_size: bool = False

    def batch(self) -> Feed:
        return self.rows.typical_batch(self.batch_size)

    def free_axes(self) -> FreeAxes:
        """Returns the axes that must stay dynamic."""
        rows = self.rows
        free = {name: dict(axes) for name, axes in rows.free_axes.items()}
        for name in rows.arrays.keys() - rows.unbatched if self.any_batch_size else ():
            free.setdefault(name, {})[rows.batch_axes.get(name, 0)] = "batch"
        return free

    @property
    def onnx_path(self) -> Path:
        return self.folder / "model.onnx"


def write_for_batch(
    model: onnx.ModelProto, data_folder: Path, target: ConversionTarget, optimize: bool = True
) -> list[str]:
    """Writes `target.onnx_path`, and returns notes on the changes.

    External data stays external: its files are copied from `data_folder`. Without `optimize`, the
    graph is changed only if it was exported for another batch size.
    """
    path, size = target.onnx_path, target.batch_size
    original = path.with_suffix(".original.onnx")
    with _writing(original):
        copy_external_data(model, data_folder, target.folder)
        original.write_bytes(model.SerializeToString())
    exported = fixed_batch(model) or size
    dims = [dim for value in graph_inputs(model) for dim in value.type.tensor_type.shape.dim]
    if target.any_batch_size and size > 1 and fixed_batch(model):
        raise UnsupportedModelError("its batch size is fixed: export it with a dynamic batch axis")
    can_be_fixed = any(dim.dim_value < 1 for dim in dims) and not target.free_axes()
    wanted = [_STATIC_SHAPES] * (exported == size and can_be_fixed)
    wanted += [_LABEL_TAIL] * (scores_before_labels(model) is not None)
    notes: list[str] = []
    if exported != size or (wanted and optimize):
        # Batches of two sizes would be padded differently, so such samples are checked on one.
        count = 1 if target.rows.free_axes else min(len(target.rows), max(size, exported))
        rows = target.rows.take(np.arange(count))
        try:
            notes = target.isolate(_rewrite, original, path, rows, size, wanted * optimize)
        except UnsupportedModelError as error:
            if exported != size:
                raise
            path.unlink(missing_ok=True)
            notes = [
                f"The graph runs as it was given, since a copy with {' and '.join(wanted)} "
                f"cannot be checked on ONNX Runtime: {error}."
            ]
    if not path.exists():
        original.rename(path)
    return notes


def copy_external_data(model: onnx.ModelProto, source: Path, destination: Path) -> None:
    for name in external_files(model):
        (destination / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source / name, destination / name)


def save_scratch(model: onnx.ModelProto, path: Path) -> None:
    """Saves a model whose weights are in memory, with external data if it is large."""
    size = sum(4 * math.prod(tensor.dims) for tensor in model.graph.initializer)
    with _writing(path):
        require("onnx").save_model(
            model,
            str(path),
            save_as_external_data=size > _MAX_INLINE_BYTES,
            # onnx refuses a name that exists in the working directory.
            location=f"{uuid.uuid4().hex}.data",
        )


def allow_new_initializers(model: onnx.ModelProto) -> None:
    """Raises IR version 3, which needs each initializer to be listed as an input, to 4."""
    if model.ir_version < 4:
        inputs = copy.deepcopy(graph_inputs(model))
        del model.graph.input[:]
        model.graph.input.extend(inputs)
        model.ir_version = 4


def make_constant(model: onnx.ModelProto, name: str, value: Array) -> None:
    """Turns an input into an initializer, which runtimes can fold."""
    allow_new_initializers(model)
    model.graph.input.remove(next(info for info in model.graph.input if info.name == name))
    model.graph.initializer.append(require("onnx.numpy_helper").from_array(value, name))


def scores_before_labels(model: onnx.ModelProto) -> list[str] | None:
    """Returns the outputs that a classifier has without its label tail; None if it has no tail.

    A tail (ArgMax, a label lookup, ZipMap) must read nothing but outputs that stay. ONNX Runtime
    runs every node, so a tail would charge it for work that our engine's `forward` does not do.
    """
    makers = {output: node for node in model.graph.node for output in node.output}
    kept: list[str] = []
    ranked: list[str] = []
    zipped: list[str] = []
    for value in model.graph.output:
        last = makers.get(lineage(value.name, makers, _LABEL_OPERATORS)[-1])
        operator = last.op_type if last and last.input else ""
        if last is None or value.type.tensor_type.elem_type in FLOAT_TYPES:
            kept.append(value.name)
        elif operator in ("ArgMax", "ZipMap"):
            (ranked if operator == "ArgMax" else zipped).append(last.input[0])
        elif operator.endswith("Classifier") and len(last.output) == 2:
            ranked.append(last.output[1])
        else:
            kept.append(value.name)
    outputs = list(dict.fromkeys([*zipped, *kept] or ranked))
    available = {name for output in outputs for name in lineage(output, makers, _SCORE_OPERATORS)}
    reads_outputs = all(available & {*lineage(name, makers, KEEPS_VALUES)} for name in ranked)
    return outputs if (ranked or zipped) and reads_outputs else None


def _rewrite(original: Path, path: Path, rows: Rows, size: int, wanted: list[str]) -> list[str]:
    """Writes the graph with as many of the `wanted` changes as pass the check, or else no file."""
    source = read_onnx(original, external_data=False)
    exported, scores = fixed_batch(source) or size, scores_before_labels(source) or []
    try:
        check = _Check(source, original, scores, rows, exported, size)
    except Exception as error:  # ONNX Runtime's errors share no base class.
        cause = one_line(error).replace(f"Load model from {original} failed:", "")
        if _STATIC_SHAPES not in wanted or not _loads(original):
            raise UnsupportedModelError(f"ONNX Runtime cannot run it: {cause}") from error
        # The inputs do not suit the graph. With free axes OpenVINO may still answer, and wrongly;
        # with static ones, each runtime checks the shapes as it loads.
        onnx_graph.set_input_shapes(source, rows.batch(size))
        with _writing(path):
            path.write_bytes(source.SerializeToString())
        return [f"ONNX Runtime fails on these inputs, so the {_STATIC_SHAPES} are not checked."]
    required = [f"its batch size of {exported} changed to {size}"] * (exported != size)
    flaw = None
    for count in range(len(wanted), -len(required), -1):
        for changes in combinations(wanted, count):
            model = copy.deepcopy(source)
            if required or _STATIC_SHAPES in changes:
                onnx_graph.set_input_shapes(model, rows.batch(size), rows.free_axes)
            if required:
                _change_reshapes(model, exported, size, original.parent)
            if _LABEL_TAIL in changes:
                end_at(model.graph, scores)
            with _writing(path):
                path.write_bytes(model.SerializeToString())
            if (found := check.flaw_of(path)) is None:
                return _notes([*required, *changes], [c for c in wanted if c not in changes], flaw)
            flaw = flaw or found
    path.unlink()
    if required:
        raise UnsupportedModelError(
            f"the graph works only at the batch size it was exported with: "
            f"use --batch-size {exported}, or export it with a dynamic batch axis"
        )
    return _notes([], wanted, flaw)


def _loads(path: Path) -> bool:
    try:
        checking_session(path, optimized=True, threads=1)
    except Exception:  # ONNX Runtime's errors share no base class.
        return False
    return True


def _notes(made: list[str], refused: list[str], flaw: str | None) -> list[str]:
    notes = []
    if made:
        notes.append(
            f"Runtimes load a copy of the graph with {' and '.join(made)}. "
            "Its outputs and MACs were checked against the original's."
        )
    if refused:
        notes.append(f"A copy of the graph with {' and '.join(refused)} is not used: it {flaw}.")
    return notes


class _Check:
    """Compares rewritten graphs with the original, which it runs once, at its `exported` batch."""

    def __init__(
        self,
        source: onnx.ModelProto,
        path: Path,
        scores: list[str],
        rows: Rows,
        exported: int,
        size: int,
    ) -> None:
        self._rows, self._exported, self._size = rows, exported, size
        if inner := [name for name in scores if name not in {v.name for v in source.graph.output}]:
            source, path = copy.deepcopy(source), path.with_suffix(".scores.onnx")
            for name in inner:
                source.graph.output.add(name=name)
            path.write_bytes(source.SerializeToString())
        session = checking_session(path, optimized=True, threads=1)
        first, second = (self._outputs(session, self._exported) for _ in range(2))
        # An output that differs between two runs is random, and cannot be compared.
        self._expected = {name: first[name] for name in first if _same(first[name], second[name])}
        del session
        self._work = count_onnx(path, rows.batch(self._exported))

    def flaw_of(self, path: Path) -> str | None:
        try:
            outputs = self._outputs(checking_session(path, optimized=True, threads=1), self._size)
        except Exception:  # ONNX Runtime's errors share no base class.
            return "does not run"
        for name in outputs.keys() & self._expected.keys():
            if not _same(outputs[name], self._expected[name]):
                return f"changes the output {name!r}"
        if not self._is_same_work(count_onnx(path, self._rows.batch(self._size))):
            return "does other work than the original"
        return None

    def _is_same_work(self, work: Count) -> bool:
        # Products of two weights do not grow with the batch; all others grow in proportion.
        macs = self._work.macs or 0
        low, high = sorted((macs * self._exported, macs * self._size))
        is_in_range = low <= (work.macs or 0) * self._exported <= high
        return is_in_range and work.uncounted == self._work.uncounted

    def _outputs(self, session: Any, batch_size: int) -> dict[str, Array]:
        """Returns the numeric outputs by name; between batch sizes, those of the first samples."""
        is_resized = self._exported != self._size
        count = min(_COMPARED_SAMPLES, len(self._rows)) if is_resized else 1
        feeds = (self._rows.batch(batch_size, start) for start in range(0, count, batch_size))
        runs = [session.run(None, feed) for feed in feeds]
        return {
            value.name: np.concatenate([p.reshape(batch_size, -1) for p in parts])[:count]
            if is_resized and parts[0].size % batch_size == 0
            else parts[0]
            for value, parts in zip(session.get_outputs(), zip(*runs, strict=True), strict=True)
            if isinstance(parts[0], np.ndarray) and parts[0].dtype.kind in "biuf"
        }


def _same(new: Array, old: Array) -> bool:
    if new.shape != old.shape:
        return False
    return np.array_equal(new, old, equal_nan=True) or relative_error(new, old) <= _SAME_WITHIN


def _change_reshapes(model: onnx.ModelProto, exported: int, size: int, data_folder: Path) -> None:
    """Replaces the batch size that exporters bake into the first axis of a Reshape's target."""
    helper, graph = require("onnx.numpy_helper"), model.graph
    allow_new_initializers(model)
    tensors = onnx_graph.constants(graph)
    for index, node in enumerate(graph.node):
        if node.op_type == "Reshape" and len(node.input) == 2 and node.input[1] in tensors:
            shape = helper.to_array(tensors[node.input[1]], str(data_folder)).copy()
            if shape.ndim == 1 and shape.size and shape[0] == exported:
                shape[0] = size
                node.input[1] = f"tensortach.shape{index}"
                graph.initializer.append(helper.from_array(shape, node.input[1]))


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = error.strerror or one_line(error)
        raise InputError(f"cannot write the scratch file {path}: {cause}") from error
