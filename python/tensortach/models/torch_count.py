"""Counts a PyTorch module's parameters and MACs, by watching the operators of one call."""

import contextlib
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from math import prod
from typing import Any

from tensortach.base.optional import require, variable_kept
from tensortach.models.eager import leaves
from tensortach.models.macs import Count
from tensortach.models.modules import sized

# The index of each product's left operand. The right one follows it.
_PRODUCTS = {"mm": 0, "bmm": 0, "mv": 0, "dot": 0, "vdot": 0, "_int_mm": 0}
_PRODUCTS |= {"addmm": 1, "baddbmm": 1, "addmv": 1, "_addmm_activation": 1}
_RECURRENT = re.compile(r"(lstm|gru|rnn_tanh|rnn_relu)(_cell)?(\..*)?")
_QUANTIZED_LINEAR = re.compile(r"linear(_relu|_leaky_relu|_tanh)?(_dynamic(_fp16)?)?")
_QUANTIZED_CONVOLUTION = re.compile(r"conv\dd(_relu|_dynamic)?")
_KNOWN_NAMESPACES = ("aten", "prim", "profiler", "quantized")
_MAY_MULTIPLY = re.compile(
    r"mm($|_)|matmul|conv(?!ert)|rnn|lstm|gru|attention|transformer|(^|_|tri)linear($|_)|fft|linalg"
    r"|dist|solve|cholesky|addr|grid_sampler"
)


def count_torch(function: Callable[..., Any], arguments: Sequence[Any], module: Any) -> Count:
    """Counts `function(*arguments)`. `module` has the parameters, and is None for a function."""
    counter = _MacCounter(arguments)
    with variable_kept("TORCHINDUCTOR_CACHE_DIR"), _unfused(), counter.watching():
        function(*arguments)
    macs, uncounted = +counter.macs, counter.uncounted
    if module is None:
        return Count(None, sorted(uncounted) or ["the callable"] * (not macs), macs)
    # Operators on other threads, and TorchScript's own oneDNN operators, are not seen.
    if "mkldnn" in str(getattr(module, "inlined_graph", "")).lower():
        uncounted.add("oneDNN operators")
    elif not (macs or uncounted) and any(map(_has_weight_matrix, module.modules())):
        uncounted.add("layers that were not seen to run")
    params = sum(t.numel() for t in sized(module.parameters())) + packed_parameters(module)
    # A frozen TorchScript module keeps its weights as constants.
    has_hidden_weights = not params and (uncounted or macs.keys() - {"Attention"})
    return Count(None if has_hidden_weights else params, sorted(uncounted), macs)


def packed_parameters(module: Any) -> int:
    """Counts the weights and biases of quantized layers, which `parameters()` leaves out."""
    tensors: list[Any] = []
    for part in module.modules():
        if ".quantized." in type(part).__module__:
            for name in ("weight", "bias", "get_weight", "get_bias"):
                if callable(getter := getattr(part, name, None)):
                    tensors += leaves(getter())
    return sum(tensor.numel() for tensor in tensors)


def _has_weight_matrix(layer: Any) -> bool:
    is_product = hasattr(layer, "in_features") or hasattr(layer, "in_channels")
    return is_product and getattr(layer, "weight", None) is not None


class _MacCounter:
    def __init__(self, arguments: Sequence[Any]) -> None:
        self._torch = require("torch")
        self.macs: Counter[str] = Counter()
        self.uncounted: set[str] = set()
        self._in_recurrent_layer = False
        # Tensors whose values depend on the inputs. Attention multiplies two of them.
        self._activations = require("torch.utils.weak").WeakIdKeyDictionary()
        self._mark(arguments)

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        counter, dispatch = self, require("torch.utils._python_dispatch")

        class Functions(self._torch.overrides.TorchFunctionMode):  # type: ignore[misc, name-defined]
            def __torch_function__(
                self, function: Any, types: Any, args: Any = (), kwargs: Any = None
            ) -> Any:
                with counter._inside(getattr(function, "__name__", "")):
                    return function(*args, **(kwargs or {}))

        class Operators(dispatch.TorchDispatchMode):  # type: ignore[misc, name-defined]
            supports_higher_order_operators = True

            def __torch_dispatch__(
                self, operator: Any, types: Any, args: Any = (), kwargs: Any = None
            ) -> Any:
                return counter._run(self, operator, args, kwargs or {})

        with Functions(), Operators():
            yield

    @contextlib.contextmanager
    def _inside(self, function: str) -> Iterator[None]:
        if function in ("numpy", "__array__"):
            self.uncounted.add("NumPy code")
        before = self._in_recurrent_layer
        self._in_recurrent_layer |= bool(_RECURRENT.fullmatch(function))
        try:
            yield
        finally:
            self._in_recurrent_layer = before

    def _run(self, mode: Any, operator: Any, args: Any, kwargs: Any) -> Any:
        if not hasattr(operator, "overloadpacket"):  # Control flow, such as torch.cond.
            if operator.name() == "cond":
                with mode:
                    return (args[1] if args[0] else args[2])(*args[3])
            self.uncounted.add(operator.name())
            return operator(*args, **kwargs)
        name = operator.overloadpacket.__name__
        if operator.namespace == "aten":
            # In inference mode, composite operators such as linear arrive whole.
            with mode, self._inside(name):
                result = operator.decompose(*args, **kwargs)
            if result is not NotImplemented:
                return result
        result = operator(*args, **kwargs)
        self._add(operator.namespace, name, args, result)
        reads_values = not (name.startswith("new_") or name.endswith("_like"))
        if reads_values and any(map(self._is_activation, leaves(args))):
            self._mark(result)
        return result

    def _add(self, namespace: str, name: str, args: Any, result: Any) -> None:
        if namespace == "aten" and name in _PRODUCTS:
            left, right = args[_PRODUCTS[name] :][:2]
            kind = "Attention" if all(map(self._is_activation, (left, right))) else "MatMul"
            kind = "Recurrent" if self._in_recurrent_layer else kind
            self.macs[kind] += result.numel() * left.shape[-1]
        elif namespace == "aten" and name in ("convolution", "_convolution"):
            is_transposed = args[6]
            swept = args[0] if is_transposed else result
            self.macs["Conv"] += swept.numel() * prod(args[1].shape[1:])
        elif namespace == "quantized" and _QUANTIZED_LINEAR.fullmatch(name):
            self.macs["MatMul"] += result.numel() * args[0].shape[-1]
        elif namespace == "quantized" and _QUANTIZED_CONVOLUTION.fullmatch(name):
            self.macs["Conv"] += result.numel() * prod(args[1].unpack()[0].shape[1:])
        elif namespace not in _KNOWN_NAMESPACES or _MAY_MULTIPLY.search(name):
            self.uncounted.add(f"{namespace}::{name}")

    def _is_activation(self, value: Any) -> bool:
        return isinstance(value, self._torch.Tensor) and value in self._activations

    def _mark(self, values: Any) -> None:
        for value in leaves(values):
            if isinstance(value, self._torch.Tensor):
                self._activations[value] = True


@contextlib.contextmanager
def _unfused() -> Iterator[None]:
    """Turns off the fused attention and recurrent kernels, which hide their products."""
    torch, attention = require("torch"), require("torch.nn.attention")
    backends = torch.backends
    with contextlib.ExitStack() as stack:
        stack.callback(backends.mha.set_fastpath_enabled, backends.mha.get_fastpath_enabled())
        backends.mha.set_fastpath_enabled(False)
        for library in (backends.mkldnn, backends.cudnn):
            stack.callback(setattr, library, "enabled", library.enabled)
            library.enabled = False
        stack.enter_context(attention.sdpa_kernel(attention.SDPBackend.MATH))
        # Code that torch.compile meets while it is being watched would never be compiled again.
        stack.enter_context(torch.compiler.set_stance("force_eager"))
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.no_grad())
        yield
