"""Loads a model on one runtime in the caller's process, as the imitated tools do."""

import logging
import os
import shutil
import tempfile
import weakref
from pathlib import Path
from typing import Any

import numpy as np

from tensortach.base.errors import InputError, UnsupportedModelError
from tensortach.base.files import expanded
from tensortach.data.dataset import Dataset
from tensortach.data.inputs import Rows
from tensortach.data.sources import open_data
from tensortach.models import python_files
from tensortach.models.model import Model
from tensortach.models.onnx_rewrite import ConversionTarget
from tensortach.onnx_io import hub
from tensortach.onnx_io.torch_export import silenced
from tensortach.racing.candidates import Candidate
from tensortach.runtimes import RUNTIMES
from tensortach.runtimes.adapter import Session, Setup


def located(model: Any, argument: str = "model") -> Any:
    """Returns the model, with a folder replaced by its ONNX file. A missing path is an error."""
    if model is None:
        raise InputError(f"{argument} is None: give a model, or the path of an ONNX file")
    if not isinstance(model, str | os.PathLike):
        return model
    name = os.fspath(model)
    if name.startswith((hub.PREFIX, "zoo:")) or python_files.names_attribute(name):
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


def rows_for(model: Model, batch: Any, name: str) -> Rows:
    """Returns a batch's samples, in order and in the types and shapes that the model takes."""
    dataset = Dataset(open_data(batch, name), model.inputs)
    return dataset.take(np.arange(len(dataset)))


def open_session(model: Model, rows: Rows, batch_size: int, runtime: str, setup: Setup) -> Session:
    """Loads the model for this batch size. Its scratch files last as long as the session."""
    adapter = RUNTIMES[runtime]
    Candidate(adapter, setup.precision).check_available(setup.device)
    folder = Path(tempfile.mkdtemp(prefix="tensortach-"))
    try:
        converted = model.as_format(
            adapter.format_for(model.native_format), ConversionTarget(rows, batch_size, folder)
        )
        if convert := adapter.converters.get(setup.precision):
            with silenced():
                converted = convert(converted, setup, rows, batch_size)
        session = adapter.load(converted, setup)
    except BaseException as error:
        shutil.rmtree(folder, ignore_errors=True)
        if isinstance(error, UnsupportedModelError):
            raise UnsupportedModelError(f"{runtime} cannot run {model.name}: {error}") from error
        raise
    for note in model.notes:
        logging.getLogger("tensortach.models").info(note)
    weakref.finalize(session, shutil.rmtree, folder, ignore_errors=True)
    return session
