"""The one place that exports a torch module to ONNX. The module is left as it was found."""

import contextlib
import copy
import io
import logging
import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from tensortach.base.errors import UnsupportedModelError, one_line
from tensortach.base.optional import require, variable_kept

Exporter = Literal["dynamo", "tracing"]
"""torch's two exporters. Tracing takes milliseconds; dynamo takes seconds, and follows more."""

_TRACING_OPSET = 17
_VALUE_READS = ("__bool__", "__float__", "__int__", "item", "numpy", "tolist")


def export(
    module: Any,
    values: Sequence[Any],
    path: Path,
    input_names: Sequence[str],
    exporters: Sequence[Exporter] = ("dynamo", "tracing"),
    *,
    output_names: Sequence[str] | None = None,
    free_axes: Mapping[str, Mapping[int, str]] | None = None,
) -> None:
    """Write the result of the first exporter that succeeds. `module.forward` takes `*values`.

    `free_axes` has, for each input, the names of its free axes by their position.
    """
    torch, causes = require("torch"), []
    names = {"input_names": list(input_names), "output_names": output_names and list(output_names)}
    for exporter in exporters:
        options: dict[str, Any] = {"dynamo": exporter == "dynamo"}
        if exporter == "tracing":
            options |= {"opset_version": _TRACING_OPSET, "dynamic_axes": free_axes}
        elif free_axes:
            options["dynamic_shapes"] = (tuple(dict(free_axes.get(n, {})) for n in input_names),)
        try:
            # With gradients on, attention layers take the path that both exporters can follow.
            with torch.enable_grad(), silenced():
                torch.onnx.export(module, tuple(values), str(path), **names, **options)
        except Exception as error:  # The module's own code runs here, and may raise anything.
            causes.append(one_line(error.__cause__ or error, 200))
            path.unlink(missing_ok=True)
        else:
            return
    raise UnsupportedModelError(f"torch.onnx.export fails: {causes[0]}")


def deep_copy(module: Any) -> Any:
    """Also copies the weights that pruning and weight norm compute, which deepcopy refuses."""
    computed = {
        id(value): value.detach().clone()
        for part in module.modules()
        for value in vars(part).values()
        if isinstance(value, require("torch").Tensor) and not value.is_leaf
    }
    return copy.deepcopy(module, computed)


def inference_copy(module: Any) -> Any:
    """A copy on the CPU, in float32 and in eval mode."""
    original = getattr(module, "_orig_mod", module)  # What torch.compile wraps.
    result = deep_copy(original).cpu().float()
    # A module from torch.export refuses eval(): its mode was fixed when it was traced.
    with contextlib.suppress(NotImplementedError):
        result.eval()
    return result


def refusing_value_reads(module: Any) -> Any:
    """A context that refuses to read a tensor in Python, since a trace keeps only one branch."""

    class Guard(require("torch.overrides").TorchFunctionMode):  # type: ignore[misc]
        def __torch_function__(
            self, function: Any, types: Any, args: Any = (), kwargs: Any = None
        ) -> Any:
            if getattr(function, "__name__", "") in _VALUE_READS:
                raise UnsupportedModelError(
                    f"cannot import {type(module).__name__}: its forward reads a tensor's value "
                    f"in Python ({function.__name__}), so it may branch on the data"
                )
            return function(*args, **(kwargs or {}))

    return Guard()


@contextlib.contextmanager
def silenced() -> Iterator[None]:
    """Hides what exporters and quantizers print, log and warn of their own affairs."""
    level, sink = logging.root.manager.disable, io.StringIO()
    logging.disable(logging.CRITICAL)
    # Without a handler, their logging.warning() would install one that writes to the sink for good.
    logging.root.addHandler(handler := logging.NullHandler())
    try:
        with (
            variable_kept("TORCHINDUCTOR_CACHE_DIR"),
            warnings.catch_warnings(),
            contextlib.redirect_stdout(sink),
            contextlib.redirect_stderr(sink),
        ):
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.root.removeHandler(handler)
        logging.disable(level)
