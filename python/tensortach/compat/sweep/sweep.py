"""The sweep: MLPs trained and run on our engine, over sizes, batches and precisions."""

import os
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

from tensortach.base import file_kinds
from tensortach.base.errors import InputError, one_line
from tensortach.base.files import StrPath, check_writable, expanded, write_atomically
from tensortach.cluster.client import check_scheduler, measure_on_cluster
from tensortach.cluster.host import Outcome
from tensortach.compat.progress import counting_steps
from tensortach.compat.sweep.case import Case
from tensortach.measure.machine import describe_machine
from tensortach.report.page import Section
from tensortach.results.record import Machine
from tensortach.results.sweep_csv import Row, as_csv

_FOLDER = "benchmarks"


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
    """Measure one case, and return its row. Its profile goes under benchmarks/profiles/."""
    case = Case(layer_sizes, activations, precision_mode, batch_size, n_samples, epochs, seed)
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
    """Measure each model, batch size and precision. Return the CSV file's path and the rows.

    The file goes under benchmarks/, and is saved after each row. A row that fails is left out, with
    a RuntimeWarning. With `scheduler`, a Dask scheduler's address or a `Client`, its cluster
    measures the rows.
    """
    lists = batch_sizes, precision_modes, model_sizes
    sweep = Sweep(*lists, activations, output_csv, n_samples, epochs, seed, scheduler)
    sweep.run(enable_profiling)
    for failure in sweep.failures:
        warnings.warn(failure, RuntimeWarning, stacklevel=2)
    return sweep.path, sweep.rows


class Sweep:
    """A sweep and its results so far. The constructor checks every argument."""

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
            Case(sizes, activations, precision, batch_size, n_samples, epochs, seed)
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
        check_writable(self.path, kind=file_kinds.SWEEP)
        if scheduler is not None:
            check_scheduler(scheduler)
        self._scheduler = scheduler
        self.saved_rows = 0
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
        """Returns the report's section, made from the CSV text just as `report` would make it."""
        # Here, since workers import this module and must stay light.
        from tensortach.report.sections.sweep import sweep_section
        from tensortach.results.readers import sweep as sweep_reader

        machines = self._machines or {"": describe_machine(None)}
        return sweep_section(sweep_reader.read(as_csv(self.rows)), self.path.name, machines)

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
            write_atomically(self.path, as_csv(rows).encode())
            self.saved_rows = len(rows)


def _listed(name: str, values: Iterable[Any]) -> list[Any]:
    listed = [] if isinstance(values, str) or not isinstance(values, Iterable) else list(values)
    if not listed:
        raise InputError(f"{name} must be a list with at least one entry, not {values!r}")
    return listed
