"""The base class of benchmarks over a data set: batching, warm-up, progress and the summary."""

import math
import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sized
from itertools import chain, cycle, islice
from typing import Any

import numpy as np

from tensortach.base.checks import whole_number
from tensortach.base.errors import InputError
from tensortach.base.files import expanded
from tensortach.base.optional import is_instance
from tensortach.compat.in_process import located
from tensortach.compat.progress import counting_steps
from tensortach.compat.sparseml.results import (
    BatchBenchmarkResult,
    BenchmarkConfig,
    BenchmarkResult,
    Framework,
    FrameworkInferenceProviderInfo,
    FrameworkInfo,
)
from tensortach.data.inputs import Feed, check_batch_fits
from tensortach.models.loading import load_model
from tensortach.models.model import Model
from tensortach.models.shapes import Shapes

_GENERATED_SAMPLES = 100


class BenchmarkRunner(ABC):
    """Times a model batch by batch. A subclass gives `run_batch` and the abstract properties."""

    def run(
        self,
        data: Any,
        desc: str = "",
        load_data_kwargs: Mapping[str, Any] | None = None,
        show_progress: bool = False,
        *args: Any,
        **kwargs: Any,
    ) -> BenchmarkResult:
        """Run the benchmark and return its summary. Further arguments go to `run_batch`."""
        batches = self.run_iter(data, desc, show_progress, load_data_kwargs, *args, **kwargs)
        return BenchmarkResult.from_results(list(batches), self.batch_size)

    def run_iter(
        self,
        data: Any,
        desc: str = "",
        show_progress: bool = False,
        load_data_kwargs: Mapping[str, Any] | None = None,
        *args: Any,
        **kwargs: Any,
    ) -> Iterator[BatchBenchmarkResult]:
        """Yield each batch's result after the warm-up: `iterations` of them, or one pass for 0."""
        iterations = whole_number("iterations", self.iterations, 0)
        warm_ups = whole_number("warmup_iterations", self.warmup_iterations, 0)
        options = load_data_kwargs or {}
        loaded = self.load_data(data, **options)
        if iterations:
            total: int | None = warm_ups + iterations
            is_one_shot = isinstance(data, Iterator)
            passes = cycle(loaded) if is_one_shot else self._repeated_passes(loaded, data, options)
            batches: Iterator[Any] = islice(passes, total)
        else:
            total = warm_ups + len(loaded) if isinstance(loaded, Sized) else None
            first = list(islice(rest := iter(loaded), warm_ups))
            batches = chain(islice(cycle(first), warm_ups), first, rest)
        done = 0
        with counting_steps(desc or "benchmark", total, show_progress) as step:
            for done, batch in enumerate(batches, 1):
                result = self.run_batch(batch, *args, **kwargs)
                step()
                if done > warm_ups:
                    yield result
        if not done:
            raise InputError("data gave no batch")

    def load_data(self, data: Any, **kwargs: Any) -> Iterable[Any]:
        """Return full batches, as dicts of arrays by input name. None generates 100 samples.

        There are `total_iterations` of them, by default the warm-up's and the timed ones; 0 is one
        pass. The other keywords are `batch_size`, and `shapes` as in `race`.
        """
        size = whole_number("batch_size", kwargs.pop("batch_size", self.batch_size))
        usual = self.iterations and self.warmup_iterations + self.iterations
        total = whole_number("total_iterations", kwargs.pop("total_iterations", usual), 0)
        shapes = kwargs.pop("shapes", None)
        if kwargs:
            raise InputError(
                f"load_data takes batch_size, total_iterations and shapes, not {', '.join(kwargs)}"
            )
        data = _stacked(data)
        try:
            loaded_model = self._load_for(data, shapes)
        except InputError:
            if not _is_labelled(data):
                raise
            loaded_model = self._load_for({"arr_0": data["arr_0"], "label": data["arr_1"]}, shapes)
        return _Batches(loaded_model, size, total)

    @abstractmethod
    def run_batch(self, batch: Any, *args: Any, **kwargs: Any) -> BatchBenchmarkResult:
        """Time the model on one batch."""

    @property
    def benchmark_config(self) -> BenchmarkConfig:
        return BenchmarkConfig(
            batch_size=self.batch_size,
            iterations=self.iterations,
            warmup_iterations=self.warmup_iterations,
            num_cores=self.num_cores,
            device=self.device,
            framework_args=self.framework_args,
            inference_provider=self.inference_provider,
        )

    @property
    @abstractmethod
    def batch_size(self) -> int: ...

    @property
    @abstractmethod
    def device(self) -> str: ...

    @property
    @abstractmethod
    def framework(self) -> Framework: ...

    @property
    @abstractmethod
    def framework_args(self) -> dict[str, Any]: ...

    @property
    @abstractmethod
    def framework_info(self) -> FrameworkInfo: ...

    @property
    @abstractmethod
    def inference_provider(self) -> FrameworkInferenceProviderInfo: ...

    @property
    @abstractmethod
    def iterations(self) -> int: ...

    @property
    @abstractmethod
    def model(self) -> Any: ...

    @property
    @abstractmethod
    def num_cores(self) -> int: ...

    @property
    @abstractmethod
    def package_versions(self) -> dict[str, str | None]: ...

    @property
    @abstractmethod
    def warmup_iterations(self) -> int: ...

    def _load_for(self, data: Any, shapes: Shapes | None) -> Model:
        """Loads the model. If it is of a kind that we cannot read, the data sets the shapes."""
        model = self.model
        if isinstance(model, str | os.PathLike):
            is_readable = os.path.exists(expanded(model))  # noqa: PTH110
        else:
            is_readable = callable(model) or is_instance(model, "onnx", "ModelProto")
        return load_model(
            located(model) if is_readable or data is None else _any_model, data, shapes
        )

    def _repeated_passes(
        self, loaded: Iterable[Any], data: Any, options: Mapping[str, Any]
    ) -> Iterator[Any]:
        """Yields the batches of one pass after another, keeping none in memory."""
        while first := list(islice(rest := iter(loaded), 1)):
            yield from chain(first, rest)
            loaded = self.load_data(data, **options)


class _Batches:
    """Yields full batches, starting again from the first sample when the data runs out."""

    def __init__(self, model: Model, size: int, total: int) -> None:
        check_batch_fits(model.rows, size)
        self._model, self._size = model, size
        self._samples = _GENERATED_SAMPLES if model.dataset is None else len(model.dataset)
        self._total = total or math.ceil(self._samples / size)

    def __len__(self) -> int:
        return self._total

    def __iter__(self) -> Iterator[Feed]:
        dataset, size = self._model.dataset, self._size
        for start in range(0, self._total * size, size):
            if dataset is None:
                yield self._model.rows.batch(size, start % len(self._model.rows))
            else:
                yield dataset.take(np.arange(start, start + size) % self._samples).batch(size)


def _any_model(*inputs: Any, **named: Any) -> None:
    """Stands for a model that takes whatever the data holds."""


def _is_labelled(data: Any) -> bool:
    """Returns whether the data may be (input, label) pairs, as most PyTorch data sets are."""
    is_pairs = isinstance(data, dict) and list(data) == ["arr_0", "arr_1"]
    return is_pairs and isinstance(data["arr_1"], list) and np.ndim(data["arr_1"][0]) == 0


def _stacked(data: Any) -> Any:
    """Turns a list, generator or PyTorch data set of samples into one list for each input."""
    if is_instance(data, "torch.utils.data", "DataLoader"):
        data = data.dataset
    if isinstance(data, Iterator) or is_instance(data, "torch.utils.data", "Dataset"):
        data = list(data)
    if not (isinstance(data, list) and data):
        return data
    if all(isinstance(s, tuple) and s and hasattr(s[0], "shape") for s in data):
        data = [{f"arr_{place}": part for place, part in enumerate(sample)} for sample in data]
    if not all(isinstance(sample, Mapping) for sample in data):
        return data
    if any(sample.keys() != data[0].keys() for sample in data):
        raise InputError("the samples of data do not all have the same keys")
    return {key: [sample[key] for sample in data] for key in data[0]}
