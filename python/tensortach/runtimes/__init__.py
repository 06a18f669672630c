"""How to run a model: one adapter for each runtime. Only `load` imports a runtime's package."""

from tensortach.runtimes import engine, numpy_mlp, onnx_runtime, open_vino, torch_mlp
from tensortach.runtimes.adapter import Runtime

__all__ = ["RUNTIMES", "Runtime"]

RUNTIMES: dict[str, Runtime] = {
    module.RUNTIME.name: module.RUNTIME
    for module in (engine, onnx_runtime, open_vino, torch_mlp, numpy_mlp)
}
