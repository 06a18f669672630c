"""Measures one case of a sweep: one model size, batch size and precision."""

import copy
import math
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import numpy.typing as npt

from tensortach.backend import PRECISIONS
from tensortach.base.arrays import FloatArray, as_float32
from tensortach.base.checks import one_of, whole_number
from tensortach.base.errors import InputError
from tensortach.measure.loop import BlockOptions, BlockTimer, time_calls
from tensortach.measure.metrics import usage_of_calls
from tensortach.mlp import MLP
from tensortach.mlp.training import History
from tensortach.profiling import MemoryTracker, Profiler, Timer
from tensortach.results import statistics
from tensortach.results.sweep_csv import DECIMALS, Row, cell
from tensortach.runtimes import RUNTIMES
from tensortach.runtimes.adapter import Call, Setup

_RUNS = 5


def make_synthetic_data(
    n_samples: int, n_features: int, n_classes: int, seed: int = 42
) -> tuple[FloatArray, npt.NDArray[np.int32]]:
    """Return standard normal float32 samples, and random int32 labels unrelated to them."""
    shape = whole_number("n_samples", n_samples), whole_number("n_features", n_features)
    classes = whole_number("n_classes", n_classes)
    generator = np.random.default_rng(whole_number("seed", seed, 0))
    rows = generator.standard_normal(shape).astype(np.float32)
    return rows, generator.integers(0, classes, n_samples, np.int32)


def measure_inference_latency_per_sample(
    model: MLP, X: npt.ArrayLike, precision: str = "float32", runs: int = 5
) -> float:
    """Return the mean seconds per sample, over `runs` warm forward passes of all of `X`."""
    runs = whole_number("runs", runs)
    call = _forward(model, X, precision)
    BlockTimer(*call, BlockOptions()).warm_up()
    return statistics.spread(time_calls(*call, runs)).mean / len(call.arguments[0])


def measure_batch_throughput(
    model: MLP, X: npt.ArrayLike, precision: str = "float32", runs: int = 5
) -> float:
    """Return samples per second: the reciprocal of `measure_inference_latency_per_sample`."""
    return 1 / measure_inference_latency_per_sample(model, X, precision, runs)


def measure_training_time_per_epoch(
    model: MLP,
    X: npt.ArrayLike,
    y: npt.ArrayLike,
    epochs: int = 3,
    alpha: float = 0.1,
    batch_size: int = 32,
    seed: int = 42,
) -> tuple[History, float]:
    """Train `model`, and return its history and the seconds that an epoch took."""
    _check_model(model)
    epochs, history = whole_number("epochs", epochs), History()
    fit = partial(model.fit, X, y, epochs, alpha, batch_size, seed=seed)
    (seconds,) = time_calls(lambda: history.update(fit()), (), 1)
    return history, seconds / epochs


@dataclass(frozen=True)
class Case:
    layer_sizes: Sequence[int]
    activations: Sequence[str] | None
    precision: str
    batch_size: int
    n_samples: int
    epochs: int
    seed: int

    @property
    def name(self) -> str:
        return f"{self.shape}_batch{self.batch_size}_{self.precision}"

    @property
    def shape(self) -> str:
        return "x".join(map(str, self.layer_sizes))

    def check(self, names: Sequence[str] = ("layer_sizes", "precision_mode", "batch_size")) -> None:
        """Checks the arguments. Errors call the sizes, precision and batch size by `names`."""
        one_of("precision", self.precision, PRECISIONS, f"{names[1]}: ")
        whole_number(names[2], self.batch_size)
        whole_number("n_samples", self.n_samples)
        whole_number("epochs", self.epochs)
        whole_number("seed", self.seed, 0)
        try:
            model = MLP(self.layer_sizes, self.activations, self.seed)
            model.fit(np.zeros((1, self.layer_sizes[0])), [0], epochs=0)
        except (InputError, MemoryError) as error:
            raise InputError(f"{names[0]}: {self.layer_sizes!r}: {error}") from error

    def measure(self, report: Path | None) -> Row:
        model = MLP(self.layer_sizes, self.activations, self.seed)
        sizes, spare = model.layer_sizes, copy.deepcopy(model)
        x, y = make_synthetic_data(self.n_samples, sizes[0], sizes[-1], self.seed)
        # The untimed passes repeat one epoch on a copy, at a learning rate of 0 to stay finite.
        epoch = partial(spare.fit, x, y, 1, 0.0, self.batch_size, seed=self.seed)
        usage = usage_of_calls(epoch, (), math.inf)
        # This comes second, so that the process's one-time set-up is not counted.
        with MemoryTracker() as memory:
            epoch()
        _, epoch_s = measure_training_time_per_epoch(
            model, x, y, self.epochs, batch_size=self.batch_size, seed=self.seed
        )
        timer = BlockTimer(*_forward(model, x, self.precision), BlockOptions())
        timer.warm_up()
        samples = [sample for _ in range(_RUNS) for sample in timer.block()]
        latency_s = statistics.spread(samples).mean / len(x)
        figures = (
            epoch_s,
            latency_s,
            1 / latency_s,
            memory.peak() / 2**20,
            usage.cpu_percent,
            float(np.mean(statistics.top1(model.forward(x, self.precision)) == y)),
            (usage.energy["watts"] or 0) * epoch_s,
        )
        row: Row = {
            "seed": int(self.seed),
            "layer_sizes": self.shape,
            "precision_mode": self.precision,
            "batch_size": int(self.batch_size),
            "epochs": int(self.epochs),
            "n_samples": int(self.n_samples),
            **{key: float(cell(key, value)) for key, value in zip(DECIMALS, figures, strict=True)},
            "energy_source": usage.energy["source"],
        }
        if report:
            profiler = Profiler(trace_events=0)
            with Timer(profiler, "train"):
                epoch()
            with Timer(profiler, "inference"):
                model.forward(x, self.precision)
            profiler.save_json(report)
            row["profiling_report"] = str(report)
        return row

    def measure_to_send(self, enable_profiling: bool) -> tuple[Row, bytes | None]:
        """Returns the row and its profile's bytes, since a cluster's hosts may share no folder."""
        with tempfile.TemporaryDirectory(prefix="tensortach-") as folder:
            report = Path(folder, "profile.json") if enable_profiling else None
            row = self.measure(report)
            row.pop("profiling_report", None)
            return row, report.read_bytes() if report else None


def _forward(model: MLP, x: npt.ArrayLike, precision: str) -> Call:
    one_of("precision", precision, PRECISIONS, "precision: ")
    _check_model(model)
    rows, width = as_float32(x, "X"), model.layer_sizes[0]
    if rows.shape[1:] != (width,) or not len(rows):
        raise InputError(f"X has shape {rows.shape}, but the model takes (rows, {width})")
    return RUNTIMES["tensortach"].load(model, Setup(precision, threads=None)).bind({"x": rows})


def _check_model(model: object) -> None:
    if not isinstance(model, MLP):
        raise InputError(f"model must be a tensortach MLP, not {type(model).__name__}")
