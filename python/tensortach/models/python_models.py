"""The `Model` classes for Python objects: callables, our modules and PyTorch's."""

import dataclasses
import functools
import inspect
from collections.abc import Iterator
from typing import Any

import numpy as np

from tensortach import nn
from tensortach.base.errors import InputError, UnsupportedModelError, one_line
from tensortach.base.optional import require
from tensortach.data.dataset import by_input, input_arrays
from tensortach.data.inputs import MAX_BYTES, Array, Feed, InputSpec, rows_of
from tensortach.data.sources import Arrays, SampleFiles
from tensortach.data.texts import USUAL_INPUTS, Texts
from tensortach.graph.pooling import mask_name
from tensortach.models import eager, modules, nn_pooling, torch_module
from tensortach.models.for_engine import checked_mlp, import_mlp
from tensortach.models.generated_inputs import generate_rows, with_values
from tensortach.models.macs import Count
from tensortach.models.model import InputOptions, MlpModel, Model, ModelFormat
from tensortach.models.onnx_rewrite import ConversionTarget
from tensortach.models.shapes import batch_size_of
from tensortach.models.torch_count import count_torch

_SEVERAL_INPUTS = "an MLP has one input"

_Specs = list[InputSpec]


class CallableModel(Model):
    """A Python callable. Its inputs come from the given shapes, or else from the data."""

    native_format: ModelFormat = "callable"

    def __init__(self, function: Any, name: str, options: InputOptions) -> None:
        super().__init__(name)
        entry = function if self.native_format == "callable" else function.forward
        data, shapes, required = options.data, options.shapes, eager.Signature(entry, []).required
        supplied = [*options.values, *options.state.values()]
        if isinstance(data, Texts):
            data = data.samples(_text_inputs(entry, supplied))
        arrays = {} if data is None else input_arrays(data, options.labels, required)
        arrays = {key: array for key, array in arrays.items() if key not in options.values}
        signature = eager.Signature(entry, [*dict.fromkeys([*(arrays or shapes), *supplied])])
        takes_torch = isinstance(data, Arrays | SampleFiles) and data.from_torch
        # The ways in which the inputs can be read, the likeliest first.
        readings: list[_Specs] = []
        if data is not None and shapes.keys() <= {*supplied}:
            names = [key for key in signature.inputs if key in arrays or key not in supplied]
            keys = by_input(arrays, names, data.name)
            arrays = {input_name: arrays[key] for input_name, key in keys.items()}
            is_stacked = max(array.ndim for array in arrays.values()) > 1
            for stacked in (is_stacked, not is_stacked):
                specs = {spec.name: spec for spec in eager.specs_from_data(arrays, stacked)}
                readings.append([specs.get(n) or _supplied(n, options) for n in signature.inputs])
        elif shapes:
            if len(shapes) == len(signature.inputs) == 1:
                shapes = {"": next(iter(shapes.values()))}
            reading = [
                _supplied(spec.name, options) if spec.name in options.state.values() else spec
                for spec in eager.specs_from_shapes(signature.inputs, shapes)
            ]
            readings, arrays, self.batch_size = [reading], {}, batch_size_of(reading, shapes)
        self._function = eager.ModelFunction(
            function, signature.keywords, takes_torch, eager.memory_orders(arrays)
        )
        self.inputs = self._choose(readings or [self._guess(signature.inputs)], arrays, options)
        if shared := [s.name for s in self.inputs if not s.batched and s.name not in supplied]:
            self._note(f"Every call gets the whole of {', '.join(shared)}.")
        if arrays and isinstance(data, SampleFiles):  # The other samples may have other shapes.
            self.inputs = [
                dataclasses.replace(s, row_shape=(None,) * len(s.row_shape))
                if s.name in arrays
                else s
                for s in self.inputs
            ]
        elif arrays:
            shown = ", ".join(str(spec.row_shape) for spec in self.inputs if spec.batched)
            self._note(f"One sample is taken to have the shape {shown}: --shape overrides.")
        if options.pooling:
            self.classifier, self.ends_in_sigmoid = None, False
            pooled = self._pooled(options.pooling, [spec.name for spec in self.inputs])
            self._function = dataclasses.replace(self._function, function=pooled, keywords=())

    @property
    def output_names(self) -> list[str]:  # type: ignore[override]
        return eager.leaf_names(self._first_result)

    def _first_step(self) -> tuple[Feed, list[Array]]:
        return self._first_batch(), [*map(eager.as_numpy, eager.leaves(self._first_result))]

    def _first_batch(self) -> Feed:
        # A state that is passed whole fits only the batch size that will be run.
        return self.rows.batch(self.options.batch_size or self.batch_size)

    @functools.cached_property
    def _first_result(self) -> Any:
        """Runs the model once, since only a result shows its outputs."""
        try:
            return self._call_once(self._first_batch())
        except Exception as error:  # It is the user's code.
            cause = f"{type(error).__name__}: {one_line(error)}"
            raise InputError(f"{self.name} raises {cause}") from error

    def _call_once(self, feed: Feed) -> Any:
        values = self._function.laid_out(feed)
        takes_torch = self._function.takes_torch
        return self._function(*(map(require("torch").tensor, values) if takes_torch else values))

    def _pooled(self, pooling: str, inputs: list[str]) -> Any:
        encoder = self._function
        return eager.PooledFunction(encoder.function, encoder.keywords, pooling, tuple(inputs))

    def as_format(self, model_format: ModelFormat, target: ConversionTarget) -> Any:
        is_native = model_format == self.native_format
        return self._function if is_native else super().as_format(model_format, target)

    def count(self, target: ConversionTarget) -> Count:
        if not self._function.takes_torch:
            return Count(None, ["the callable"], None)
        arrays = target.batch().values()
        return count_torch(self._function, [*map(require("torch").tensor, arrays)], None)

    def _choose(self, readings: list[_Specs], data: Feed, options: InputOptions) -> _Specs:
        return readings[0]

    def _guess(self, names: list[str]) -> _Specs:
        is_module = self.native_format != "callable"
        if is_module and (guessed := modules.guessed_specs(self._function.function, names)):
            return guessed
        raise InputError(
            f"{self.name} does not say what it takes: give --shape, such as 1x3x224x224, or --data"
        )


class NnModel(CallableModel):
    """A module of `tensortach.nn`."""

    native_format = "nn"

    def as_format(self, model_format: ModelFormat, target: ConversionTarget) -> Any:
        if model_format not in ("mlp", "onnx"):
            return super().as_format(model_format, target)
        mlp = import_mlp(self._function.function)
        if isinstance(mlp, str) or len(self.inputs[0].row_shape) != 1:
            raise UnsupportedModelError("of tensortach's modules, only MLPs run on other runtimes")
        return MlpModel(mlp, self.name, InputOptions()).as_format(model_format, target)

    def count(self, target: ConversionTarget) -> Count:
        tensors = map(nn.Tensor, target.batch().values())
        module: Any = self._function.function
        return modules.count_module(module, functools.partial(self._function, *tensors))

    def _call_once(self, feed: Feed) -> Any:
        with modules.evaluating(self._function.function):
            return self._function(*map(nn.Tensor, feed.values()))

    def _pooled(self, pooling: str, inputs: list[str]) -> Any:
        return nn_pooling.Pooled(self._function, pooling, _mask_position(inputs))

    def _choose(self, readings: list[_Specs], data: Feed, options: InputOptions) -> _Specs:
        specs = eager.as_float32(readings[0])
        first, module = specs[0], self._function.function
        self._set_last_operator(modules.last_layer(module))
        for guess in modules.guessed_specs(module, [first.name]):
            first = dataclasses.replace(first, dtype=guess.dtype, id_limit=guess.id_limit)
            is_guessed = options.data is None and not options.shapes
            if guess.id_limit and hasattr(module, "max_seq_len") and is_guessed:
                first = dataclasses.replace(first, row_shape=(module.max_seq_len,))
        if len(specs) == 1 and first.id_limit is None:
            # The other runtimes get an MLP's graph, whose input has this name.
            first = dataclasses.replace(first, name="x")
            self._function = dataclasses.replace(self._function, memory_orders={})
        return [first, *specs[1:]]


class TorchModel(CallableModel):
    """A PyTorch module."""

    native_format = "torch"

    def as_format(self, model_format: ModelFormat, target: ConversionTarget) -> Any:
        if model_format == "onnx":
            free = target.free_axes()
            if not target.onnx_path.exists():
                torch_module.export(self._function, target.batch(), target.onnx_path, free)
            kind = "dynamic" if free else "static"
            self._note(f"Runtimes that load ONNX get the module's export, with {kind} shapes.")
            return target.onnx_path
        if model_format in ("mlp", "engine"):
            mlp = import_mlp(self._function.function) if len(self.inputs) == 1 else _SEVERAL_INPUTS
            is_graph = model_format == "engine" and isinstance(mlp, str)
            return self._as_graph(target) if is_graph else checked_mlp(mlp)
        return super().as_format(model_format, target)

    def count(self, target: ConversionTarget) -> Count:
        module, feed = self._function.function, target.batch()
        tensors = torch_module.tensors_for(module, self._function.laid_out(feed))
        with modules.evaluating(module), torch_module.buffers_kept(module):
            return count_torch(self._function, tensors, module)

    def _call_once(self, feed: Feed) -> Any:
        module = self._function.function
        with modules.evaluating(module), torch_module.buffers_kept(module):
            return self._function(*torch_module.tensors_for(module, self._function.laid_out(feed)))

    def _pooled(self, pooling: str, inputs: list[str]) -> Any:
        from tensortach.models.torch_pooling import Pooled

        return Pooled(self._function, pooling, _mask_position(inputs))

    def _choose(self, readings: list[_Specs], data: Feed, options: InputOptions) -> _Specs:
        """Returns the first reading of the inputs that the module runs on."""
        self._set_last_operator(modules.last_layer(self._function.function))
        size, causes = options.batch_size or self.batch_size, []
        attempts = [(specs, size) for specs in readings]
        whole = next((len(array) for array in data.values() if array.ndim), 0)
        fits = sum(array.nbytes for array in data.values()) <= MAX_BYTES
        if whole > size and fits and not (options.state or options.values):
            attempts.append((eager.specs_from_data(data, stacked=True), whole))
        for untyped, batch_size in attempts:
            for specs in _with_likely_types(untyped):
                feed = _trial_feed(with_values(specs, options.values), data, batch_size)
                try:
                    limits = torch_module.try_inputs(self._function, feed)
                except Exception as error:  # It is the user's code.
                    shapes = ", ".join(f"{key} {a.dtype} {a.shape}" for key, a in feed.items())
                    causes.append(f"{self.name} does not run on {shapes}: {one_line(error, 200)}")
                    continue
                if batch_size != size:
                    self.batch_size, self.takes_only_whole_data = batch_size, True
                    self._note(f"The module fails at batch {size}, and runs on all of the data.")
                return [dataclasses.replace(s, id_limit=limits.get(s.name)) for s in specs]
        raise InputError(f"{causes[0]}. Give the right --shape or --data")


def _mask_position(inputs: list[str]) -> int | None:
    return None if (mask := mask_name(inputs)) is None else inputs.index(mask)


def _text_inputs(entry: Any, supplied: list[str]) -> _Specs:
    """Describes the arguments that a tokenizer fills: the required ones, and the usual ones."""
    usual = [name for name in USUAL_INPUTS if name in inspect.signature(entry).parameters]
    names = eager.Signature(entry, usual).inputs
    return [InputSpec(name, "int64", (None,)) for name in names if name not in supplied]


def _supplied(name: str, options: InputOptions) -> InputSpec:
    """Describes state or a constant. Unless it starts with the batch axis, it is passed whole."""
    if name not in options.shapes and name in options.state.values():
        raise InputError(f"the state {name!r} needs a shape, such as --shape {name}=1x128")
    sizes, dtype = options.shapes.get(name, ((), None))
    batched = sizes[:1] == (1,) and sizes[1:2] != (options.batch_size or 1,)
    return InputSpec(name, dtype or eager.usual_dtype(name), sizes[batched:], batched)


def _with_likely_types(specs: _Specs) -> Iterator[_Specs]:
    """Yields the types to try: pixels may come as integers, and the ids in a CSV as floats."""
    yield eager.as_float32(specs)
    yield eager.as_float32(specs, "fiu")
    yield [dataclasses.replace(specs[0], dtype="int64"), *eager.as_float32(specs[1:])]


def _trial_feed(specs: _Specs, data: Feed, batch_size: int) -> Feed:
    """Returns a batch from the start of the data; without data, one whose ids are all 0."""
    if not data:
        # The embedding tables' sizes are not known yet.
        safe = [dataclasses.replace(spec, id_limit=1) for spec in specs]
        return generate_rows(safe, most=2).batch(batch_size)
    arrays = {}
    for spec in specs:
        array = data.get(spec.name, np.full(spec.row_shape, spec.value or 0))  # type: ignore[type-var]
        samples = array[None] if array.shape == spec.row_shape else array[:batch_size]
        arrays[spec.name] = samples.astype(spec.dtype)
    return rows_of(specs, arrays).batch(batch_size)
