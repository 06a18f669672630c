"""Getting a model ready for each runtime at one batch size, in a scratch folder."""

import dataclasses
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tensortach.base.errors import UnsupportedModelError, UserError
from tensortach.data.inputs import Rows
from tensortach.measure.cpus import thread_variables
from tensortach.measure.isolated import call_isolated
from tensortach.measure.task import MetricsRequest, Task, TaskError
from tensortach.models.macs import Count
from tensortach.models.model import Form, Model, Target
from tensortach.models.parcel import Held, Parcel, pack
from tensortach.racing.candidates import Entry
from tensortach.runtimes.adapter import Setup
from tensortach.runtimes.counting import count_form
from tensortach.runtimes.entrant import Entrant, Kit, convert_for

# Loading may take this much longer for each byte of the model and its batch.
_LOAD_S_PER_BYTE = 1e-6
# TensorRT tries out kernels for minutes.
_GPU_LOAD_S = 1200


class Workshop:
    """Each form of the model is made once. Methods raise a `UserError` for what cannot be made."""

    def __init__(
        self, model: Model, rows: Rows, batch_size: int, threads: int, device: str, scratch: Path
    ) -> None:
        self.model, self.rows, self.batch_size = model, rows, batch_size
        self._threads, self._device, self._scratch = threads, device, scratch
        self._target = Target(rows, batch_size, scratch, self.isolate)
        self._rows = pack(rows, scratch / "rows")
        self._batch = pack(rows.batch(batch_size), scratch / "batch")
        self._forms: dict[Form, tuple[Any, Parcel] | UserError] = {}
        self._kits = 0

    def kit(self, entry: Entry) -> Kit:
        entry.check_available(self._device)
        self._kits += 1
        runtime = pack(entry.runtime, self._scratch / f"runtime{self._kits}")
        _, model = self._form(entry.runtime.form_for(self.model.own_form))
        setup = Setup(entry.precision, self._threads, self._device)
        kit = Kit(runtime, model, setup, self.batch_size, self._batch, self._rows)
        if convert := entry.runtime.converts.get(entry.precision):
            return dataclasses.replace(kit, model=Held(self.isolate(convert_for, convert, kit)))
        return kit

    def task(self, kit: Kit, survey: MetricsRequest | None = None) -> Task:
        in_process = kit.reason_to_stay is not None
        return Task(Entrant, (kit,), self._environment(), self._timeout_s(), survey, in_process)

    def count(self) -> Count:
        form, feed = self.model.own_form, self.rows.batch(self.batch_size)
        model, _ = self._form(form)
        if form == "onnx":
            count: Count = self.isolate(count_form, form, model, feed)
            return count
        try:
            return count_form(form, model, feed)
        except Exception as error:  # It is the user's code.
            raise UnsupportedModelError(TaskError.caused_by(error).reason) from error

    def isolate(self, function: Callable[..., Any], *arguments: object) -> Any:
        try:
            return call_isolated(
                function, *arguments, environment=self._environment(), timeout_s=self._timeout_s()
            )
        except TaskError as error:
            raise UnsupportedModelError(error.reason) from error

    def _form(self, form: Form) -> tuple[Any, Parcel]:
        if form not in self._forms:
            try:
                model = self.model.as_form(form, self._target)
                self._forms[form] = model, pack(model, self._scratch / f"{form}.pickle")
            except UserError as error:
                self._forms[form] = error
        made = self._forms[form]
        if isinstance(made, UserError):
            raise made
        return made

    def _environment(self) -> dict[str, str]:
        environment = thread_variables(self._threads)
        # A killed worker cannot clean up after itself.
        environment["TMPDIR"] = os.fspath(self._scratch)
        environment["NVIDIA_TF32_OVERRIDE"] = "0"
        return environment

    def _timeout_s(self) -> float:
        size = sum(file.stat().st_size for file in self._scratch.iterdir() if file.name != "rows")
        timeout_s = _GPU_LOAD_S if self._device == "cuda" else Task.load_timeout_s
        return timeout_s + size * _LOAD_S_PER_BYTE
