"""Imports each kind of source as a graph, and checks the graph against it."""

from __future__ import annotations

import copy
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import numpy as np

from tensortach.backend.program import Program
from tensortach.base.arrays import Array
from tensortach.base.checks import one_of
from tensortach.base.errors import InputError, UnsupportedModelError
from tensortach.base.files import StrPath, expanded
from tensortach.base.optional import is_instance
from tensortach.graph.checking import MAX_RELATIVE_ERROR, check_graph
from tensortach.graph.importers import free_axes
from tensortach.graph.importers.calls import SampleCall
from tensortach.graph.importers.free_axes import FreeAxes, Place
from tensortach.graph.importers.onnx import import_onnx
from tensortach.graph.importers.onnx.dynamic_quantization import with_float_products
from tensortach.graph.importers.onnx.inputs import constant_array
from tensortach.graph.importers.onnx.support import UnknownOperator
from tensortach.graph.importers.sklearn_estimator import sklearn_source
from tensortach.graph.importers.torch_module import NeedsSampleError, TorchSource
from tensortach.graph.importers.traceable import Traceable
from tensortach.graph.passes import check_state_names, to_program
from tensortach.graph.pooling import POOLINGS, add_pooling, pooled
from tensortach.model_file.container import is_model_file
from tensortach.onnx_io import hub
from tensortach.onnx_io.editing import end_at, label_outputs, without_zip_maps
from tensortach.onnx_io.reading import all_nodes, graph_inputs, read_onnx
from tensortach.onnx_io.running import OnnxReference

if TYPE_CHECKING:
    from pathlib import Path

    import onnx

    from tensortach.graph.graph import Graph

# A value that lies between two steps may round either way, and the rest of the model follows it.
_MAX_QUANTIZED_ERROR = 0.1


class ImportOptions(NamedTuple):
    """The arguments of `Graph.from_model`."""

    sample: Any = None
    shapes: Mapping[str, Sequence[int | str | None]] | None = None
    constants: Mapping[str, Any] | None = None
    state: Mapping[str, str] | None = None
    pooling: str | None = None


def import_graph(kind: type[Graph], source: Any, options: ImportOptions) -> Graph:
    for name in ("shapes", "constants", "state"):
        if not isinstance(getattr(options, name), Mapping | None):
            raise InputError(f"{name}= must be a dict by name, not {getattr(options, name)!r}")
    if options.pooling is not None:
        one_of("pooling", options.pooling, POOLINGS)
    if isinstance(source, str) and source.startswith(hub.PREFIX):
        source = hub.download(source)
    if isinstance(source, kind) or (
        isinstance(source, str | os.PathLike) and is_model_file(source)
    ):
        if any(options[1:]):
            raise InputError("shapes, constants, state and pooling need the model's own source")
        return source if isinstance(source, kind) else kind.load(cast(StrPath, source))
    if isinstance(source, str | os.PathLike):
        return _from_onnx(kind, read_onnx(source), expanded(source), options)
    if is_instance(source, "onnx", "ModelProto"):
        return _from_onnx(kind, source, None, options)
    if is_instance(source, "torch.nn", "Module"):
        return _from_torch(kind, source, options)
    if (traceable := as_traceable(source, options.sample)) is not None:
        return _from_traceable(kind, traceable, options)
    raise InputError(
        "from_model takes an ONNX path or ModelProto, hf:OWNER/NAME, a torch module, a "
        f"scikit-learn MLP, an MLP or a module of tensortach.nn, not {type(source).__name__}"
    )


def as_traceable(source: Any, sample: Any) -> Traceable | None:
    """`MLP` and `nn.Module` lie above this package, and so describe themselves."""
    if is_instance(source, "sklearn.base", "BaseEstimator"):
        return sklearn_source(source)
    return source._traceable(sample) if hasattr(type(source), "_traceable") else None


def _from_onnx(
    kind: type[Graph], model: onnx.ModelProto, path: Path | None, options: ImportOptions
) -> Graph:
    if any(node.op_type == "ZipMap" for node in model.graph.node) or _text_outputs(model):
        model, path = copy.deepcopy(model), None
        without_zip_maps(model.graph)
        texts = _text_outputs(model)
        kept = [value.name for value in model.graph.output if value.name not in texts]
        end_at(model.graph, kept or list(texts.values()))
    if (in_float := with_float_products(model)) is not model:
        model, path = in_float, None
    graph = kind(_onnx_program(model, options))
    infos, given = {info.name: info for info in graph_inputs(model)}, options.constants or {}
    options = options._replace(constants={n: constant_array(infos[n], given[n]) for n in given})
    sample = None
    if options.sample is not None:
        sample = _by_input_name(
            options.sample, [value.name for value in graph_inputs(model)], graph
        )
    is_quantized = any(node.op_type == "QuantizeLinear" for node in all_nodes(model.graph))
    limit = _MAX_QUANTIZED_ERROR if is_quantized else MAX_RELATIVE_ERROR
    run = OnnxReference(model, path, may_interpret=True).run
    check_graph(graph, partial(_source_outputs, run, options), sample, limit)
    return graph


def _text_outputs(model: onnx.ModelProto) -> dict[str, str]:
    """A classifier's outputs of text labels, which no tensor holds, each with its scores."""
    tails = label_outputs(model.graph).items()
    return {n: t.scores for n, t in tails if t.labels is not None and t.labels.dtype.kind == "O"}


def _by_input_name(sample: Any, source_names: list[str], graph: Graph) -> dict[str, Array]:
    """A sample in the inputs' order may have the constants among them, or leave them out."""
    names = [value.name for value in graph.inputs]
    if not isinstance(sample, Mapping):
        arrays = sample if isinstance(sample, tuple | list) else [sample]
        sample = dict(
            zip(source_names if len(arrays) > len(names) else names, arrays, strict=False)
        )
    if missing := [name for name in names if name not in sample]:
        raise InputError(f"sample has no array for the input {missing[0]!r}")
    return (
        SampleCall(print, {name: _as_array(sample[name]) for name in names}).feed if names else {}
    )


def _as_array(values: Any) -> Any:
    return values if hasattr(values, "detach") else np.asarray(values)


def _onnx_program(model: onnx.ModelProto, options: ImportOptions) -> Program:
    if options.pooling is not None:
        model = copy.deepcopy(model)
        add_pooling(model, options.pooling)
    return import_onnx(
        model, shapes=options.shapes, constants=options.constants, state=options.state
    )


def _source_outputs(
    run: Callable[[dict[str, Any]], Sequence[Any]], options: ImportOptions, feed: dict[str, Array]
) -> Sequence[Any]:
    whole = feed | {name: np.asarray(values) for name, values in (options.constants or {}).items()}
    outputs = run(whole)
    return outputs if options.pooling is None else [pooled(outputs[0], whole, options.pooling)]


def _from_torch(kind: type[Graph], module: Any, options: ImportOptions) -> Graph:
    """Tracing is tried first, since it is quick. If it fixes a size, the check shows that."""
    sample = options.sample
    if sample is None and options.shapes:
        sample = _sample_of_shapes(options.shapes)
    try:
        source = TorchSource(module, sample)
    except NeedsSampleError as error:
        raise UnsupportedModelError(f"{error}; give sample=, the arguments of one call") from None
    if options.pooling is None:  # Here, so that a wrong name does not cost six exports.
        check_state_names(options.state or {}, source.sample, source.output_names)

    def attempts(feed: dict[str, Array], axes: FreeAxes) -> Iterator[Callable[[], Program]]:
        for exporter in ("tracing", "dynamo"):
            yield lambda exporter=exporter: _onnx_program(  # type: ignore[misc]
                source.export(feed, exporter, axes), options._replace(shapes=None)
            )

    return _with_most_free_axes(kind, source.sample, source.run, attempts, options)


def _sample_of_shapes(shapes: Mapping[str, Sequence[int | str | None]]) -> Any:
    arrays = {
        name: np.zeros([n if isinstance(n, int) and n > 0 else 1 for n in shape], np.float32)
        for name, shape in shapes.items()
    }
    return arrays if len(arrays) > 1 else next(iter(arrays.values()))


def _from_traceable(kind: type[Graph], source: Traceable, options: ImportOptions) -> Graph:
    if options.pooling is not None:
        raise InputError("pooling needs an ONNX model or a torch module")

    def attempts(feed: dict[str, Array], axes: FreeAxes) -> Iterator[Callable[[], Program]]:
        yield lambda: to_program(*source.built(feed, axes, options.constants or {}), options.state)

    return _with_most_free_axes(kind, source.sample, source.run, attempts, options)


def _with_most_free_axes(
    kind: type[Graph],
    sample: dict[str, Array],
    run: Callable[[dict[str, Array]], Sequence[Any]],
    attempts: Callable[[dict[str, Array], FreeAxes], Iterator[Callable[[], Program]]],
    options: ImportOptions,
) -> Graph:
    """The first graph that passes the check: with all axes free that may be, the first, or none."""
    sample, fixed = _with_options(sample, options)
    options = options._replace(constants={name: sample[name] for name in options.constants or {}})
    axes = list(free_axes.find_free_axes(run, sample, fixed).items())
    errors = []
    for count in sorted({len(axes), min(len(axes), 1), 0}, reverse=True):
        free = dict(axes[:count])
        for attempt in attempts(free_axes.for_export(sample, free), free_axes.by_input(free)):
            try:
                graph = kind(attempt())
                check_graph(graph, partial(_source_outputs, run, options), sample)
            except InputError as error:
                errors.append(error)
            else:
                return graph
        if all(isinstance(error, UnknownOperator) for error in errors):
            break
    raise errors[0]


def _with_options(
    sample: dict[str, Array], options: ImportOptions
) -> tuple[dict[str, Array], set[Place]]:
    """The sample with the constants and shapes that were given, and the axes that those fix."""
    shapes, constants = dict(options.shapes or {}), options.constants or {}
    if len(shapes) == len(sample) == 1:
        shapes = dict(zip(sample, shapes.values(), strict=True))
    for name in (*shapes, *constants):
        if name not in sample:
            raise InputError(f"the model has no input {name!r}: its inputs are {list(sample)}")
    sample = sample | {name: np.asarray(v, sample[name].dtype) for name, v in constants.items()}
    lengths: dict[Place, int] = {}
    for name, shape in (shapes | {name: sample[name].shape for name in constants}).items():
        if len(shape) != sample[name].ndim:
            raise InputError(
                f"input {name!r} has {sample[name].ndim} axes, so it cannot be {shape}"
            )
        lengths |= {(name, at): n for at, n in enumerate(shape) if isinstance(n, int) and n > 0}
    return free_axes.with_lengths(sample, lengths), set(lengths)
