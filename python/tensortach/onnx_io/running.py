"""Runs an ONNX model as the reference that an import is checked against."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from tensortach.base.arrays import Array
from tensortach.base.errors import UnsupportedModelError, one_line
from tensortach.base.optional import require
from tensortach.onnx_io.reading import checking_session, graph_inputs

if TYPE_CHECKING:
    import onnx


class OnnxReference:
    """ONNX Runtime runs the model. `path` holds the same one, for a model too large to serialize.

    Under `may_interpret`, onnx's own evaluator runs a model that ONNX Runtime does not load, as one
    of the newest opset.
    """

    def __init__(
        self, model: onnx.ModelProto, path: Path | None = None, may_interpret: bool = False
    ) -> None:
        require("onnxruntime")  # Here, so that its absence is not blamed on the model.
        dtype_of = require("onnx.helper").tensor_dtype_to_np_dtype
        self._dtypes = {v.name: dtype_of(v.type.tensor_type.elem_type) for v in graph_inputs(model)}
        try:
            self._session = checking_session(path or model.SerializeToString(), threads=1)
        except Exception as error:  # ONNX Runtime's errors share no base class.
            self._session = _evaluator(model) if may_interpret else None
            if self._session is None:
                raise cannot_check(error) from error

    def run(self, feed: Mapping[str, Any]) -> list[Array]:
        """All outputs. Each input is converted to the type that the model declares."""
        typed = {name: np.asarray(values, self._dtypes.get(name)) for name, values in feed.items()}
        return list(self._session.run(None, typed))


def cannot_check(error: Exception) -> UnsupportedModelError:
    return UnsupportedModelError(
        f"ONNX Runtime cannot run the model, so the import cannot be checked: {one_line(error)}"
    )


def _evaluator(model: onnx.ModelProto) -> Any:
    try:
        return require("onnx.reference").ReferenceEvaluator(model)
    except Exception:  # The caller reports ONNX Runtime's error, which says more.
        return None
