"""How to run a model: one adapter for each runtime. Only `load` imports a runtime's package."""

from tensortach.runtimes import callables, engine, numpy_mlp, onnx_runtime, open_vino, pytorch
from tensortach.runtimes.adapter import Runtime

__all__ = ["RUNTIMES", "Runtime"]

RUNTIMES: dict[str, Runtime] = {
    runtime.name: runtime
    for runtime in (
        engine.RUNTIME,
        onnx_runtime.RUNTIME,
        onnx_runtime.TENSORRT,
        open_vino.RUNTIME,
        pytorch.RUNTIME,
        numpy_mlp.RUNTIME,
        callables.RUNTIME,
    )
}
