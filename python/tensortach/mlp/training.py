"""Runs the epochs of `MLP.fit`, with its checks, history, early stopping and progress."""

import math
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

from tensortach import backend
from tensortach.backend import Layer
from tensortach.backend.cuda.dlpack import borrow, is_off_host
from tensortach.backend.ops_protocol import IndexArray
from tensortach.backend.training_protocol import MlpTrainer, TrainOptions
from tensortach.base.arrays import Array, FloatArray
from tensortach.base.checks import number_below, one_of, whole_number
from tensortach.base.errors import InputError
from tensortach.mlp.layers import checked_layers
from tensortach.mlp.readout import Readout
from tensortach.mlp.targets import encoded, finite_float32, readout_for, target_array
from tensortach.nn._checks import first_where

History = dict[str, list[float]]
Layers = tuple[Layer, ...]

_LARGEST_HALF = 65504
_LOSSES = {
    "cross_entropy": "cross_entropy",
    "squared_error": "squared_error",
    "mse": "squared_error",
}


class Data(NamedTuple):
    x: FloatArray
    targets: IndexArray | FloatArray


def checked_options(last: Layer, loss: Any, optimizer: Any, **given: Any) -> TrainOptions:
    if loss is None:
        loss = "cross_entropy" if last.activation == "softmax" else "squared_error"
    loss = _LOSSES[one_of("loss", loss, _LOSSES, "fit: ")]
    one_of("optimizer", optimizer, ("sgd", "adamw"), "fit: ")
    if loss == "cross_entropy" and last.activation not in ("softmax", "identity"):
        raise InputError(
            f"fit: cross-entropy needs softmax or identity last, not {last.activation}"
        )
    if len(last.bias) == 1 and (loss == "cross_entropy" or last.activation == "softmax"):
        raise InputError(
            "fit: a softmax over one output is always 1, and cannot learn: give the model an "
            "output for each class, or end it with sigmoid or identity and use squared error"
        )
    momentum = number_below("fit: momentum", given["momentum"], 1)
    if momentum and optimizer == "adamw":
        raise InputError(f"fit: momentum={momentum:g} is for sgd; adamw has its own")
    seed = int.from_bytes(os.urandom(8), "little") if given["seed"] is None else given["seed"]
    return TrainOptions(
        loss,
        optimizer,
        number_below("fit: alpha", given["alpha"]),
        momentum,
        number_below("fit: l2", given["l2"]),
        whole_number("fit: batch_size", given["batch_size"]),
        bool(given["shuffle"]),
        whole_number("fit: seed", seed, 0) % 2**64,
    )


def _check_precision(device: str, precision: Any) -> None:
    if not isinstance(precision, str) or precision not in ("float32", "float16"):
        raise InputError(f"fit: cannot train at precision {precision!r}: choose float32 or float16")
    if precision == "float16" and device != "cuda":
        raise InputError(
            'fit: precision="float16" is for the GPU: call to("cuda") first, or train in float32'
        )


def _on_host(values: Any, name: str) -> Any:
    """Copies data on the GPU to the host, where it is checked and encoded."""
    return borrow(values, f"fit: {name}").download() if is_off_host(values) else values


def _trainer_on(device: str, layers: Layers, options: TrainOptions, precision: str) -> MlpTrainer:
    if device != "cuda":
        return backend.active.mlp_trainer(layers, options)
    from tensortach.backend.cuda.training import CudaMlpTrainer

    return CudaMlpTrainer(layers, options, precision)


class Training:
    """One call of `fit`. `layers` and `readout` are a usable model, even after an error."""

    def __init__(
        self,
        layers: Layers,
        readout: Readout | None,
        options: TrainOptions,
        data: tuple[npt.ArrayLike, npt.ArrayLike],
        validation: tuple[npt.ArrayLike | None, npt.ArrayLike | None],
        device: str,
        precision: str,
    ) -> None:
        _check_precision(device, precision)
        self.layers = layers
        self._on_gpu = device == "cuda"
        self._in_halves = precision == "float16"
        self._is_entropy = options.loss == "cross_entropy"
        x, y = self._arrays(*data, "")
        self.readout = readout_for(y, layers[-1], readout, self._is_entropy)
        self._task = self.readout or Readout.assumed(layers[-1])
        self._data = self._encoded(x, y, "y")
        self._validation = None
        x_val, y_val = validation
        if x_val is not None and y_val is not None:
            self._validation = self._encoded(*self._arrays(x_val, y_val, "_val"), "y_val")
        elif x_val is not None or y_val is not None:
            raise InputError("fit: X_val and y_val go together, and one is missing")
        if self._is_entropy:
            layers = (*layers[:-1], layers[-1]._replace(activation="softmax"))
        self._options = options._replace(batch_size=min(options.batch_size, len(x)))
        self._trainer = _trainer_on(device, layers, self._options, precision)

    def run(self, epochs: int, patience: int | None, progress: bool) -> History:
        epochs = whole_number("fit: epochs", epochs, 0)
        if patience is not None:
            patience = whole_number("fit: patience", patience)
            if self._validation is None:
                raise InputError("fit: patience needs X_val and y_val")
        history: History = {"loss": [], "accuracy": [], "val_loss": []}
        with _progress_bar(epochs, history) if progress else nullcontext(lambda: None) as show:
            try:
                self._run_epochs(epochs, patience, history, show)
            except KeyboardInterrupt:
                if patience is None or not history["val_loss"]:
                    self.layers = self._trained_layers() or self.layers
                raise
        return history

    def _run_epochs(
        self, epochs: int, patience: int | None, history: History, show: Callable[[], None]
    ) -> None:
        latest, best_loss, best_epoch = self.layers, math.inf, 0
        for epoch in range(1, epochs + 1):
            before = latest
            loss, latest = self._epoch(epoch, history)
            if patience is not None:
                loss = history["val_loss"][-1]
            if loss < best_loss:
                best_loss, best_epoch = loss, epoch
                # A finite training loss only shows that the epoch's first weights were good:
                # its last step may already have diverged.
                self.layers = before if patience is None else latest
            show()
            if patience is not None and epoch - best_epoch >= patience:
                break
        if patience is None:
            self.layers = latest

    def _epoch(self, epoch: int, history: History) -> tuple[float, Layers]:
        loss, accuracy = self._trainer.epoch(*self._data)
        if not math.isfinite(loss):
            raise self._divergence(epoch, f"the loss is {loss}")
        layers = self._trained_layers()
        if layers is None:
            raise self._divergence(epoch, "a weight is no longer finite")
        if self._validation is not None:
            val_loss = self._trainer.evaluate(*self._validation).loss
            if not math.isfinite(val_loss):
                raise self._divergence(epoch, f"the validation loss is {val_loss}")
            history["val_loss"].append(val_loss)
        history["loss"].append(loss)
        history["accuracy"].append(accuracy if self._task.task == "classification" else math.nan)
        return loss, layers

    def _trained_layers(self) -> Layers | None:
        """Returns the trained layers, or None if a weight is not finite."""
        weights, biases = self._trainer.parameters()
        try:
            return checked_layers(weights, biases, [layer.activation for layer in self.layers])
        except InputError:
            return None

    def _divergence(self, epoch: int, symptom: str) -> InputError:
        remedy = "scale the data"
        if self._in_halves:
            remedy += " to float16's range, or train in float32"
        return InputError(
            f"fit: training diverged in epoch {epoch}, where {symptom}: lower alpha from "
            f"{self._options.learning_rate:g}, or {remedy}. The model keeps earlier weights"
        )

    def _arrays(self, x: npt.ArrayLike, y: npt.ArrayLike, suffix: str) -> tuple[FloatArray, Array]:
        if self._on_gpu:
            x, y = _on_host(x, f"X{suffix}"), _on_host(y, f"y{suffix}")
        rows, inputs = finite_float32(x, f"X{suffix}"), len(self.layers[0].weights)
        if rows.shape[1:] != (inputs,) or not len(rows):
            raise InputError(
                f"fit: X{suffix} has shape {rows.shape}, but the model takes one or more rows of "
                f"{inputs} values: (rows, {inputs})"
            )
        if self._in_halves and max(rows.max(), -rows.min()) > _LARGEST_HALF:
            raise InputError(
                f"fit: X{suffix} holds {first_where(rows, np.abs(rows) > _LARGEST_HALF)}, beyond "
                f"float16's {_LARGEST_HALF:,}: scale the data, or train in float32"
            )
        return rows, target_array(y, f"y{suffix}", len(rows), len(self.layers[-1].bias))

    def _encoded(self, x: FloatArray, y: Array, name: str) -> Data:
        return Data(x, encoded(y, name, len(self.layers[-1].bias), self._task, self._is_entropy))


@contextmanager
def _progress_bar(epochs: int, history: History) -> Iterator[Callable[[], None]]:
    from rich import console, progress

    with progress.Progress(
        progress.BarColumn(bar_width=20),
        progress.MofNCompleteColumn(),
        progress.TimeRemainingColumn(),
        progress.TextColumn("{task.description}", markup=False),
        console=console.Console(stderr=True),
        redirect_stdout=False,
    ) as bar:
        task = bar.add_task("", total=epochs)

        def show() -> None:
            latest = {name: values[-1] for name, values in history.items() if values}
            figures = [f"{name} {x:.4g}" for name, x in latest.items() if not math.isnan(x)]
            bar.update(task, advance=1, description="  ".join(figures))

        yield show
