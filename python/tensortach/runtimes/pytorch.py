"""The adapter for PyTorch. The caller's module is copied if it would have to change."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from tensortach.base.errors import UnsupportedModelError, one_line
from tensortach.base.optional import require
from tensortach.data.inputs import Array, Feed
from tensortach.mlp import MLP
from tensortach.models.eager import ModelFunction, leaves, own_code
from tensortach.models.modules import evaluating
from tensortach.models.torch_module import placement, plain_copy
from tensortach.onnx_io.torch_export import silenced
from tensortach.runtimes.adapter import Call, Runtime, Script, Session, Settings, Setup, flat_rows
from tensortach.runtimes.operators import OperatorTime
from tensortach.runtimes.profilers.pytorch import profile_nodes
from tensortach.runtimes.threads import torch_threads


class TorchSession(Session):
    """`variant` is "compile" or "channels_last", or empty for the module as it is.

    `module` is the caller's module, or its copy on the device and at the precision asked for.
    """

    def __init__(self, model: ModelFunction | MLP, setup: Setup, variant: str = "") -> None:
        self._torch = torch = require("torch")
        self._setup, self._variant = setup, variant
        if setup.device == "cuda" and not torch.cuda.is_available():
            raise UnsupportedModelError("this PyTorch has no CUDA: install a CUDA build of it")
        self._width = model.layer_sizes[0] if isinstance(model, MLP) else None
        eager = ModelFunction(_module_of(model)) if isinstance(model, MLP) else model
        self.module: Any = _converted(eager.function, setup, is_ours=isinstance(model, MLP))
        if variant == "channels_last":
            self.module = _channels_last(self.module)
        self._model = dataclasses.replace(eager, function=self.module)
        self._function = self._model.direct
        self._dtype = placement(self.module)[1]
        self._is_plain = setup.device == "cpu" and self._dtype == torch.float32
        if isinstance(model, MLP) and setup.precision != "int8":
            self._function = _through_functions(self.module, model)
        if variant == "compile":
            self._function = torch.compile(self._function, dynamic=setup.dynamic_shapes)

    def bind(self, feed: Feed) -> Call:
        if self._width and self._is_plain:
            return Call(self._forward_rows, (flat_rows(feed, self._width),))
        return Call(self._forward, self._arrays(feed))

    @contextmanager
    def running(self) -> Iterator[None]:
        with torch_threads(self._setup.threads), evaluating(self.module), _true_float32():
            yield

    def read_back(self) -> Settings:
        device, dtype = placement(self.module)
        precision = _quantized_type(self.module) or str(dtype).removeprefix("torch.")
        kind = device.type if [*self.module.parameters()] else self._setup.device
        threads, version = self._torch.get_num_threads(), str(self._torch.__version__)
        return Settings(precision, threads, version, kind)

    def export(self, folder: Path) -> Script:
        """A module is the user's own code, so the script takes it and applies the settings."""
        if self._width:
            raise UnsupportedModelError(
                "PyTorch ran a module that the race built from the MLP's weights. "
                "Leave PyTorch out of --runtime to export the next best"
            )
        setup, keywords = self._setup, own_code(self._model).keywords
        quantize = "torch.ao.quantization.quantize_dynamic"
        steps = {
            "int8": f"module = {quantize}(torch.nn.Sequential(module))[0]",
            "channels_last": "module = module.to(memory_format=torch.channels_last)",
            "compile": f"module = torch.compile(module, dynamic={setup.dynamic_shapes})",
        }
        body = f"""
            torch.set_num_threads({setup.threads})
            module = module.eval().to({setup.device!r}, {self._dtype})
            {steps.get(setup.precision, "")}
            {steps.get(self._variant, "")}

            @torch.no_grad()
            def run(feed):
                tensors = {{n: torch.from_numpy(feed[n]).to({setup.device!r}) for n in INPUTS}}
                for name, tensor in tensors.items():
                    if tensor.is_floating_point():
                        tensors[name] = tensor.to({self._dtype})
                named = {{name: tensors.pop(name) for name in {keywords!r}}}
                leaves = torch.utils._pytree.tree_leaves(module(*tensors.values(), **named))
                results = [leaf.cpu() for leaf in leaves if torch.is_tensor(leaf)]
                return [(t.float() if t.dtype == torch.bfloat16 else t).numpy() for t in results]
        """
        return Script("import torch", body, "module", needs_pooling=True)

    def stages(self, feed: Feed) -> Mapping[str, Callable[[], object]]:
        if self._setup.device == "cpu":
            return {}
        arrays = self._arrays(feed)
        tensors = self._to_device(arrays)
        result = self._function(*tensors)
        return {
            "to_gpu": partial(self._waiting, self._to_device, arrays),
            "compute": partial(self._waiting, self._function, *tensors),
            "to_cpu": partial(self._waiting, self._to_host, result),
        }

    def profile(self, feed: Feed, calls: int) -> list[OperatorTime]:
        return profile_nodes(self.module, self.bind(feed).run, calls, self._setup.device == "cuda")

    def _arrays(self, feed: Feed) -> tuple[Array, ...]:
        return (flat_rows(feed, self._width),) if self._width else self._model.laid_out(feed)

    def _forward_rows(self, rows: Array) -> Any:
        return self._function(self._torch.from_numpy(rows)).numpy()

    def _forward(self, *arrays: Array) -> Any:
        if not self._is_plain:
            # The copy back waits for the GPU.
            return self._to_host(self._function(*self._to_device(arrays)))
        result = self._function(*map(self._torch.from_numpy, arrays))
        is_simple = type(result) is self._torch.Tensor and not result.requires_grad
        return result.numpy() if is_simple else self._to_host(result)

    def _to_device(self, arrays: tuple[Array, ...]) -> list[Any]:
        tensors = [self._torch.from_numpy(array).to(self._setup.device) for array in arrays]
        return [t.to(self._dtype) if t.is_floating_point() else t for t in tensors]

    def _to_host(self, result: Any) -> list[Array]:
        torch = self._torch
        tensors = [leaf.detach().cpu() for leaf in leaves(result) if isinstance(leaf, torch.Tensor)]
        return [(t.float() if t.dtype == torch.bfloat16 else t).numpy() for t in tensors]

    def _waiting(self, function: Callable[..., object], *arguments: object) -> None:
        function(*arguments)
        self._torch.cuda.synchronize()


@contextmanager
def _true_float32() -> Iterator[None]:
    """Stops PyTorch from computing float32 in TF32 or bfloat16, under its old and its new API."""
    torch = require("torch")
    cudnn, mkldnn = torch.backends.cudnn, torch.backends.mkldnn
    owners = [torch.backends.cuda.matmul]
    for library in (cudnn, mkldnn):
        owners += [getattr(library, name, None) for name in ("matmul", "conv", "rnn")]
    new = [(owner, owner.fp32_precision) for owner in owners if hasattr(owner, "fp32_precision")]

    def restore(owner: Any, value: str) -> None:
        owner.fp32_precision = "none"  # It inherits its parent's setting again, if that will do.
        if owner.fp32_precision != value:
            owner.fp32_precision = value

    with ExitStack() as stack:
        for owner, value in new:
            stack.callback(restore, owner, value)
        # Reading an old setting raises once the caller has used the new API.
        with suppress(RuntimeError):
            stack.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
            torch.set_float32_matmul_precision("highest")
        with suppress(RuntimeError):
            stack.callback(setattr, cudnn, "allow_tf32", cudnn.allow_tf32)
            cudnn.allow_tf32 = False
        for owner, _ in new:
            owner.fp32_precision = "ieee"
        yield


def _converted(module: Any, setup: Setup, is_ours: bool) -> Any:
    torch = require("torch")
    device, dtype = placement(module)
    wanted = getattr(torch, setup.precision) if setup.precision.endswith("16") else dtype
    if (device.type, dtype) == (setup.device, wanted) and setup.precision != "int8":
        return module
    try:
        module = (module if is_ours else plain_copy(module)).to(setup.device, wanted)
        if setup.precision == "int8":
            with silenced():
                # Wrapped, since the quantizer replaces only the layers inside a module.
                holder = torch.nn.Sequential(module).eval()
                module = torch.ao.quantization.quantize_dynamic(holder, inplace=True)[0]
    except Exception as error:
        cause = one_line(error)
        raise UnsupportedModelError(f"it cannot be made {setup.precision}: {cause}") from error
    if setup.precision == "int8":
        _check_quantized(module)
    return module


def _channels_last(module: Any) -> Any:
    """Convolutions then convert their input, and keep that layout from layer to layer."""
    if not any(parameter.dim() == 4 for parameter in module.parameters()):
        raise UnsupportedModelError("channels_last is for 2-D convolutions, and it has none")
    return plain_copy(module).to(memory_format=require("torch").channels_last)


def _check_quantized(module: Any) -> None:
    if not _quantized_type(module):
        raise UnsupportedModelError(
            "PyTorch quantizes linear and recurrent layers, and it has none"
        )
    nn = require("torch").nn
    for part in module.modules():
        # Their fast path reads the weights of a linear layer, which quantizing has packed away.
        if isinstance(part, nn.TransformerEncoderLayer):
            part.activation_relu_or_gelu = False
        elif isinstance(part, nn.TransformerEncoder):
            part.use_nested_tensor = False


def _quantized_type(module: Any) -> str | None:
    types = {
        str(getattr(getattr(part, "_packed_params", part), "dtype", ""))
        for part in module.modules()
        if ".quantized." in type(part).__module__
    }
    return None if not types else "float16" if "torch.float16" in types else "int8"


def _activation(name: str) -> tuple[Callable[[], Any], Callable[[Any], Any]]:
    """Returns an activation's class of module, and its function, which may work in place."""
    torch = require("torch")
    nn, functional = torch.nn, torch.nn.functional
    return {
        "identity": (nn.Identity, lambda x: x),
        "relu": (nn.ReLU, torch.relu_),
        "sigmoid": (nn.Sigmoid, torch.sigmoid_),
        "tanh": (nn.Tanh, torch.tanh_),
        "gelu": (nn.GELU, functional.gelu),
        "gelu_tanh": (partial(nn.GELU, "tanh"), partial(functional.gelu, approximate="tanh")),
        "silu": (nn.SiLU, partial(functional.silu, inplace=True)),
        "elu": (nn.ELU, functional.elu_),
        "leaky_relu": (nn.LeakyReLU, functional.leaky_relu_),
        "softmax": (partial(nn.Softmax, 1), partial(torch.softmax, dim=1)),
    }[name]


def _module_of(mlp: MLP) -> Any:
    torch = require("torch")
    nn = torch.nn
    layers = []
    for weights, bias, name in zip(mlp.weights, mlp.biases, mlp.activations, strict=True):
        linear = nn.Linear(*weights.shape, device="meta")
        linear.weight = nn.Parameter(torch.tensor(weights.T.copy()), requires_grad=False)
        linear.bias = nn.Parameter(torch.tensor(bias.copy()), requires_grad=False)
        layers += [linear, _activation(name)[0]()]
    return nn.Sequential(*layers)


def _through_functions(module: Any, mlp: MLP) -> Callable[[Any], Any]:
    """Returns a forward pass of in-place functions, which cost less per call than modules."""
    linear = require("torch").nn.functional.linear
    layers = [
        (layer.weight.data, layer.bias.data, _activation(name)[1])
        for layer, name in zip(module[::2], mlp.activations, strict=True)
    ]

    def forward(x: Any) -> Any:
        for weights, bias, activate in layers:
            x = activate(linear(x, weights, bias))
        return x

    return forward


RUNTIME = Runtime(
    "torch",
    ("mlp", "torch"),
    ("float32", "bfloat16", "float16", "int8"),
    ("torch",),
    TorchSession,
    races_by_default=False,
    cuda_precisions=("float32", "bfloat16", "float16"),
    opt_in=("float16",),
)
_VARIANT = dataclasses.replace(
    RUNTIME, precisions=("float32", "bfloat16", "float16"), opt_in=("bfloat16", "float16")
)
COMPILED = dataclasses.replace(
    _VARIANT, name="torch.compile", load=partial(TorchSession, variant="compile"), compile_s=1200
)
CHANNELS_LAST = dataclasses.replace(
    _VARIANT, name="torch.channels_last", load=partial(TorchSession, variant="channels_last")
)
