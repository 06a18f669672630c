"""The sweep: MLPs trained and run on our engine, over sizes, batches and precisions."""

import copy
import csv
import io
import math
import os
import tempfile
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt

from tensortach.backend import PRECISIONS
from tensortach.base.arrays import FloatArray, as_float32
from tensortach.base.errors import InputError, one_line
from tensortach.base.files import StrPath, expanded, write_atomically
from tensortach.bench.cluster import check_scheduler, measure_on_cluster
from tensortach.bench.cluster_host import Outcome
from tensortach.bench.steps import counting_steps
from tensortach.measure.loop import BlockTimer, Pace, time_calls
from tensortach.measure.machine import describe_machine
from tensortach.measure.passes import usage_of_calls
from tensortach.mlp import MLP
from tensortach.mlp.training import History
from tensortach.nn._checks import whole_number
from tensortach.profiling import MemoryTracker, Profiler, Timer
from tensortach.report.page import Section
from tensortach.results import statistics
from tensortach.results.record import Machine
from tensortach.results.storage import check_writable
from tensortach.runtimes import RUNTIMES
from tensortach.runtimes.adapter import Call, Setup

Row = dict[str, Any]

_FOLDER = "benchmarks"
_RUNS = 5
_DECIMALS = {
    "train_time_per_epoch_s": 6,
    "inference_latency_per_sample_s": 8,
    "batch_throughput_samples_per_s": 3,
    "peak_memory_mb": 3,
    "cpu_utilization_percent": 3,
    "final_train_accuracy": 6,
    "energy_per_epoch_j": 6,
}


def make_synthetic_data(
    n_samples: int, n_features: int, n_classes: int, seed: int = 42
) -> tuple[FloatArray, npt.NDArray[np.int32]]:
    """Standard normal float32 rows, and int32 labels that are drawn apart from them."""
    shape = whole_number("n_samples", n_samples), whole_number("n_features", n_features)
    classes = whole_number("n_classes", n_classes)
    generator = np.random.default_rng(whole_number("seed", seed, 0))
    rows = generator.standard_normal(shape).astype(np.float32)
    return rows, generator.integers(0, classes, n_samples, np.int32)


def measure_inference_latency_per_sample(
    model: MLP, X: npt.ArrayLike, precision: str = "float32", runs: int = 5
) -> float:
    """The mean seconds of `runs` warm forward passes over all of `X`, divided by its rows."""
    runs = whole_number("runs", runs)
    call = _forward(model, X, precision)
    BlockTimer(*call, Pace()).warm_up()
    return statistics.spread(time_calls(*call, runs)).mean / len(call.arguments[0])


def measure_batch_throughput(
    model: MLP, X: npt.ArrayLike, precision: str = "float32", runs: int = 5
) -> float:
    """Samples a second: the reciprocal of `measure_inference_latency_per_sample`."""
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


def benchmark_one_setup(
    layer_sizes: Sequence[int],
    activations: Sequence[str] | None,
    precision_mode: str,
    batch_size: int,
    n_samples: int = 512,
    epochs: int = 2,
    seed: int = 42,
    enable_profiling: bool = False,
) -> Row:
    """One row of a sweep. Its profile goes under benchmarks/profiles/."""
    case = _Case(layer_sizes, activations, precision_mode, batch_size, n_samples, epochs, seed)
    case.check()
    name = f"{case.name}_n{n_samples}_e{epochs}_seed{seed}.json"
    return case.measure(Path.cwd() / _FOLDER / "profiles" / name if enable_profiling else None)


def run_benchmarks(
    batch_sizes: Iterable[int],
    precision_modes: Iterable[str],
    model_sizes: Iterable[Sequence[int]],
    activations: Sequence[str] | None = None,
    output_csv: StrPath = "benchmark_results.csv",
    n_samples: int = 512,
    epochs: int = 2,
    seed: int = 42,
    enable_profiling: bool = False,
    *,
    scheduler: object = None,
) -> tuple[Path, list[Row]]:
    """A row for each model, batch size and precision; and their CSV file, under benchmarks/.

    The file is saved after each row. A row that fails is left out, with a RuntimeWarning.
    With `scheduler`, a Dask scheduler's address or a `Client`, its cluster measures the rows.
    """
    lists = batch_sizes, precision_modes, model_sizes
    sweep = Sweep(*lists, activations, output_csv, n_samples, epochs, seed, scheduler)
    sweep.run(enable_profiling)
    for failure in sweep.failures:
        warnings.warn(failure, RuntimeWarning, stacklevel=2)
    return sweep.path, sweep.rows


class Sweep:
    """Making one checks every argument."""

    def __init__(
        self,
        batch_sizes: Iterable[int],
        precision_modes: Iterable[str],
        model_sizes: Iterable[Sequence[int]],
        activations: Sequence[str] | None,
        output_csv: StrPath,
        n_samples: int,
        epochs: int,
        seed: int,
        scheduler: object = None,
    ) -> None:
        self._cases = [
            _Case(sizes, activations, precision, batch_size, n_samples, epochs, seed)
            for sizes, batch_size, precision in product(
                _listed("model_sizes", model_sizes),
                _listed("batch_sizes", batch_sizes),
                _listed("precision_modes", precision_modes),
            )
        ]
        for case in self._cases:
            case.check(("model_sizes", "precision_modes", "each of batch_sizes"))
        if not (isinstance(output_csv, str | os.PathLike) and Path(output_csv).name):
            raise InputError(f"output_csv must name a file, not {output_csv!r}")
        self.path = Path.cwd() / _FOLDER / expanded(output_csv)
        check_writable(self.path)
        if scheduler is not None:
            check_scheduler(scheduler)
        self._scheduler = scheduler
        # By the number of the case: its row, or why it has none.
        self._results: dict[int, Row | str] = {}
        self._machines: dict[str, Machine] = {}

    @property
    def rows(self) -> list[Row]:
        return [row for _, row in sorted(self._results.items()) if isinstance(row, dict)]

    @property
    def failures(self) -> list[str]:
        return [
            f"the row {self._cases[number].name} failed: {cause}"
            for number, cause in sorted(self._results.items())
            if isinstance(cause, str)
        ]

    def run(self, enable_profiling: bool, show_progress: bool = False) -> None:
        run = self._run_here if self._scheduler is None else self._run_on_cluster
        with counting_steps("sweep", len(self._cases), show_progress) as step:
            run(enable_profiling, step)
        if not self.rows:
            raise InputError(f"no row of the sweep ran: {self.failures[0]}")

    def section(self) -> Section:
        """For a report. It is read from the CSV text, so it is what `report` would make of that."""
        # Here, since workers import this module and must stay light.
        from tensortach.report.sections.sweep import sweep_section
        from tensortach.results.readers import sweep as sweep_reader

        machines = self._machines or {"": describe_machine(None)}
        return sweep_section(sweep_reader.read(_as_csv(self.rows)), self.path.name, machines)

    def _run_here(self, enable_profiling: bool, step: Callable[[], None]) -> None:
        for number, case in enumerate(self._cases):
            report = self._report_path(number) if enable_profiling else None
            try:
                self._results[number] = case.measure(report)
            except Exception as error:  # The other rows are still worth having.
                self._results[number] = one_line(error)
            self._save()
            step()

    def _run_on_cluster(self, enable_profiling: bool, step: Callable[[], None]) -> None:
        models: dict[str, dict[int, Callable[[], object]]] = {}
        for number, case in enumerate(self._cases):
            calls = models.setdefault(case.shape, {})
            calls[number] = partial(case.measure_to_send, enable_profiling)

        def keep(outcomes: Mapping[int, Outcome | None]) -> None:
            before = len(self._results)
            for number, outcome in outcomes.items():
                if outcome is None:
                    self._results.pop(number, None)
                else:
                    self._results[number] = outcome.failure or self._received(number, outcome)
            self._save()
            for _ in range(len(self._results) - before):
                step()

        measure_on_cluster(self._scheduler, list(models.values()), keep)

    def _received(self, number: int, outcome: Outcome) -> Row:
        figures, profile = outcome.value
        row: Row = {**figures, "machine": outcome.host}
        if outcome.machine:
            self._machines[outcome.host] = outcome.machine
        if profile:
            row["profiling_report"] = str(self._report_path(number))
            if row != self._results.get(number):
                write_atomically(row["profiling_report"], profile)
        return row

    def _report_path(self, number: int) -> Path:
        name = f"{number + 1:03}_{self._cases[number].name}.json"
        return self.path.with_name(f"{self.path.stem}_profiles") / name

    def _save(self) -> None:
        if rows := self.rows:
            write_atomically(self.path, _as_csv(rows).encode())


@dataclass(frozen=True)
class _Case:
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
        """`names` are what the caller calls the sizes, the precision and the batch size."""
        _check_precision(names[1], self.precision)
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
        # The untimed passes repeat one epoch on a copy, whose weights a rate of 0 keeps sound.
        epoch = partial(spare.fit, x, y, 1, 0.0, self.batch_size, seed=self.seed)
        usage = usage_of_calls(epoch, (), math.inf)
        # Second, so that the first row is not charged with what the process sets up once.
        with MemoryTracker() as memory:
            epoch()
        _, epoch_s = measure_training_time_per_epoch(
            model, x, y, self.epochs, batch_size=self.batch_size, seed=self.seed
        )
        timer = BlockTimer(*_forward(model, x, self.precision), Pace())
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
            **{key: float(cell(key, value)) for key, value in zip(_DECIMALS, figures, strict=True)},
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
        """The row and its profile's contents, since a cluster's hosts may share no folder."""
        with tempfile.TemporaryDirectory(prefix="tensortach-") as folder:
            report = Path(folder, "profile.json") if enable_profiling else None
            row = self.measure(report)
            row.pop("profiling_report", None)
            return row, report.read_bytes() if report else None


def cell(column: str, value: Any) -> str:
    """The column's decimals, or as many more as three significant digits need."""
    if column not in _DECIMALS:
        return str(value)
    needed = 2 - math.floor(math.log10(value)) if value else 0
    return f"{value:.{max(_DECIMALS[column], needed)}f}"


def _as_csv(rows: Sequence[Row]) -> str:
    writer = csv.writer(text := io.StringIO(), lineterminator="\n")
    writer.writerow(rows[0])
    writer.writerows([_inert(cell(*entry)) for entry in row.items()] for row in rows)
    return text.getvalue()


def _inert(text: str) -> str:
    """A spreadsheet runs a cell that starts like a formula. No figure of ours is negative."""
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def _forward(model: MLP, x: npt.ArrayLike, precision: str) -> Call:
    _check_precision("precision", precision)
    _check_model(model)
    rows, width = as_float32(x, "X"), model.layer_sizes[0]
    if rows.shape[1:] != (width,) or not len(rows):
        raise InputError(f"X has shape {rows.shape}, but the model takes (rows, {width})")
    return RUNTIMES["tensortach"].load(model, Setup(precision, threads=None)).bind({"x": rows})


def _check_model(model: object) -> None:
    if not isinstance(model, MLP):
        raise InputError(f"model must be a tensortach MLP, not {type(model).__name__}")


def _check_precision(name: str, precision: str) -> None:
    if precision not in PRECISIONS:
        choices = ", ".join(PRECISIONS)
        raise InputError(f"{name}: unknown precision {precision!r}: choose from {choices}")


def _listed(name: str, values: Iterable[Any]) -> list[Any]:
    listed = [] if isinstance(values, str) or not isinstance(values, Iterable) else list(values)
    if not listed:
        raise InputError(f"{name} must be a list with at least one entry, not {values!r}")
    return listed
