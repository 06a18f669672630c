"""Sessions for the user's code: a callable as the model, or a runtime that they registered."""

import os
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import numpy as np

from tensortach.base import cuda_driver
from tensortach.base.errors import InputError, UnsupportedModelError
from tensortach.base.optional import require
from tensortach.data.inputs import Array, Feed
from tensortach.measure.asynchronous import AwaitedCall
from tensortach.models.eager import ModelFunction, lies_on_gpu, own_code
from tensortach.runtimes.adapter import Call, Runtime, Script, Session, Settings, Setup, eager_run
from tensortach.runtimes.conversions import copy_onnx
from tensortach.runtimes.threads import Pools

Loader = Callable[..., Callable[[Feed], Any]]


class CallableSession(Session):
    def __init__(self, model: ModelFunction, setup: Setup) -> None:
        self._model, self._setup, self._pools = model, setup, Pools()
        self._call = AwaitedCall(model.direct)

    def bind(self, feed: Feed) -> Call:
        values = self._model.laid_out(feed)
        if self._model.takes_torch:
            tensors = map(require("torch").from_numpy, values)
            return self._waiting(tuple(tensor.to(self._setup.device) for tensor in tensors))
        return self._waiting(values)

    def running(self) -> AbstractContextManager[object]:
        return self._pools.all_limited(self._setup.threads)

    def outputs(self, result: Any) -> list[Array]:
        if self._setup.device == "cpu" and lies_on_gpu(result):
            raise InputError("its results lie on a GPU, which only --device cuda waits for")
        return super().outputs(result)

    def read_back(self) -> Settings:
        return Settings(None, None, None, self._setup.device)

    def export(self, folder: Path) -> Script:
        """A function is the user's own code, so the script takes it and applies the settings."""
        model, (_, threads, device) = own_code(self._model), self._setup[:3]
        self.bind(dict(np.load(folder / "sample.npz"))).run()
        if self._call.function is not self._model.direct:
            raise UnsupportedModelError("it returns before its work is done, and no script waits")
        tensor = f"sys.modules['torch'].from_numpy(array).to({device!r})"
        body = f"""
            threadpoolctl.threadpool_limits({threads})
            for library in {{"tensortach", "torch"}} & sys.modules.keys():
                sys.modules[library].set_num_threads({threads})

            def as_input(array):
                return {tensor if model.takes_torch else "array"}
        """
        on_host = 'result.detach().cpu() if hasattr(result, "detach") else result'
        body += eager_run(model.keywords, "function", "contextlib.nullcontext()", on_host)
        imports = "import contextlib\nimport sys\n\nimport threadpoolctl"
        return Script(imports, body, "function", needs_pooling=True)

    def _waiting(self, arguments: tuple[Any, ...]) -> Call:
        function = self._call.function
        if self._setup.device == "cpu":
            return Call(function, arguments)

        def call_and_wait(*values: Any) -> Any:
            result = function(*values)
            cuda_driver.wait_for_gpu()
            return result

        return Call(call_and_wait, arguments)


class RegisteredSession(CallableSession):
    def __init__(self, load: Loader, path: Path, setup: Setup) -> None:
        run = load(
            os.fspath(path), precision=setup.precision, threads=setup.threads, device=setup.device
        )
        if not callable(run):
            raise TypeError(
                f"the runtime's loader must return a function, not {type(run).__name__}"
            )
        super().__init__(ModelFunction(run), setup)
        self._path = path

    def export(self, folder: Path) -> Script:
        copy_onnx(self._path, folder)
        precision, threads, device = self._setup[:3]
        body = f"""
            call = loader(str(HERE / "model.onnx"), {precision=}, {threads=}, {device=})

            def run(feed):
                result = call(feed)
                return list(result) if isinstance(result, list | tuple) else [result]
        """
        return Script("", body, "loader")

    def bind(self, feed: Feed) -> Call:
        return self._waiting((feed,))


RUNTIME = Runtime(
    "python",
    ("callable",),
    ("float32",),
    (),
    CallableSession,
    races_by_default=False,
    cuda_precisions=("float32",),
)
