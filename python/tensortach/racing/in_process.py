"""A model on one runtime in the caller's process, where the benchmark interfaces run it."""

import os
import shutil
import tempfile
import weakref
from pathlib import Path
from typing import Any

import numpy as np

from tensortach.base.errors import InputError, UnsupportedModelError
from tensortach.base.files import expanded
from tensortach.base.optional import is_instance
from tensortach.data.dataset import Dataset
from tensortach.data.inputs import Rows
from tensortach.data.sources import Data, open_data
from tensortach.models import parcel
from tensortach.models.loading import Subject, load_subject
from tensortach.models.macs import Count
from tensortach.models.model import Model, Target
from tensortach.models.onnx_batch import save_scratch
from tensortach.models.shapes import Shapes
from tensortach.models.torch_module import silenced
from tensortach.onnx_io import hub
from tensortach.racing.candidates import Entry
from tensortach.runtimes import RUNTIMES
from tensortach.runtimes.adapter import Session, Setup
from tensortach.runtimes.counting import count_form


def located(model: Any, argument: str = "model") -> Any:
    """The model, with a folder replaced by its ONNX file. What is not there is an error."""
    if model is None:
        raise InputError(f"{argument} is None: give a model, or the path of an ONNX file")
    if not isinstance(model, str | os.PathLike):
        return model
    name = os.fspath(model)
    if name.startswith((hub.PREFIX, "zoo:")) or parcel.names_attribute(name):
        return name
    path = expanded(name)
    if not name or not os.path.exists(path):  # noqa: PTH110
        raise InputError(f"{argument}: there is no file {name!r}")
    if not path.is_dir():
        return os.fspath(path)
    files = sorted(path.glob("model.onnx")) or sorted(path.glob("[!.]*.onnx"))
    if len(files) != 1:
        raise InputError(f"{argument}: the folder {name} has {len(files)} ONNX files: name one")
    return os.fspath(files[0])


def subject_of(model: Any, data: Data | None = None, shapes: Shapes | None = None) -> Subject:
    if not is_instance(model, "onnx", "ModelProto"):
        return load_subject(model, data, shapes)
    with tempfile.TemporaryDirectory(prefix="tensortach-") as folder:
        copy = type(model)()
        copy.CopyFrom(model)  # Saving a large one takes its weights out.
        save_scratch(copy, path := Path(folder) / "model.onnx")
        return load_subject(path, data, shapes)


def rows_for(model: Model, batch: Any, name: str) -> Rows:
    """All of a batch, in order, in the types and shapes that the model takes."""
    dataset = Dataset(open_data(batch, name), model.inputs)
    return dataset.take(np.arange(len(dataset)))


def open_session(model: Model, rows: Rows, batch_size: int, runtime: str, setup: Setup) -> Session:
    """Loaded for batches of that size. Its files last as long as it does."""
    adapter = RUNTIMES[runtime]
    Entry(adapter, setup.precision).check_available(setup.device)
    folder = Path(tempfile.mkdtemp(prefix="tensortach-"))
    try:
        form = model.as_form(adapter.form_for(model.own_form), Target(rows, batch_size, folder))
        if convert := adapter.converts.get(setup.precision):
            with silenced():
                form = convert(form, setup, rows, batch_size)
        session = adapter.load(form, setup)
    except BaseException as error:
        shutil.rmtree(folder, ignore_errors=True)
        if isinstance(error, UnsupportedModelError):
            raise UnsupportedModelError(f"{runtime} cannot run {model.name}: {error}") from error
        raise
    weakref.finalize(session, shutil.rmtree, folder, ignore_errors=True)
    return session


def count_here(model: Model, rows: Rows, batch_size: int | None = None) -> Count:
    size = batch_size or len(rows)
    with tempfile.TemporaryDirectory(prefix="tensortach-") as scratch:
        loaded = model.as_form(model.own_form, Target(rows, size, Path(scratch)))
        return count_form(model.own_form, loaded, rows.batch(size))
