"""Reads PyTorch's profiler, and names each operator after the module that ran it."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

from tensortach.base.optional import require
from tensortach.base.text import outer_names
from tensortach.models.eager import leaves
from tensortach.runtimes.operators import OperatorTime, Shape, common_name
from tensortach.runtimes.profilers.pytorch_work import with_work
from tensortach.runtimes.profilers.rounds import typical_seconds

# Fused layers, whose inner operators say more than their own names.
_CONTAINERS = ("aten::_transformer_encoder_layer_fwd", "aten::_native_multi_head_attention")
_CALL, _MODULE = "tensortach call", "tensortach module "

# A module's name, an operator's name, and how often the pair came earlier in the same call.
_Key = tuple[str, str, int]


def profile_nodes(
    module: Any, call: Callable[[], object], calls: int, on_gpu: bool
) -> list[OperatorTime]:
    profiler = require("torch").profiler
    activities = [profiler.ProfilerActivity.CPU, *[profiler.ProfilerActivity.CUDA] * on_gpu]
    call()
    with (
        _module_ranges(module) as output_shapes,
        profiler.profile(activities=activities, record_shapes=True) as found,
    ):
        for _ in range(calls):
            with profiler.record_function(_CALL):
                call()
    roots = [e for e in found.events() if e.name == _CALL and e.device_type.name == "CPU"]
    firsts: dict[_Key, tuple[Any, str | None]] = {}
    seconds: dict[_Key, list[float]] = {}
    for number, root in enumerate(roots):
        earlier = Counter[tuple[str, str]]()
        for owner, event, kind in _operators(root, ""):
            key = owner, event.name, earlier[owner, event.name]
            earlier[owner, event.name] += 1
            firsts.setdefault(key, (event, kind))
            seconds.setdefault(key, [0.0] * len(roots))[number] = _seconds(event, kind, on_gpu)
    parts = dict(module.named_modules())
    computing = Counter(key[0] for key, (_, kind) in firsts.items() if kind not in (None, "Layout"))
    single = {name for name, count in computing.items() if name and count == 1}
    single -= outer_names(computing)
    # Only the raw events have the inputs' types in every version of PyTorch.
    raw = {(e.correlation_id(), e.name()): e for e in found.profiler.kineto_results.events()}
    timings = []
    for key, (event, kind) in firsts.items():
        owner, operator, repeat = key[0], key[1].removeprefix("aten::"), key[2]
        # A module that is one operator, such as a Conv2d, lends it its name and its result's shape.
        is_whole = owner in single and kind not in (None, "Layout")
        label = f"{owner}/{operator}".lstrip("/") + f"_{repeat}" * (repeat > 0)
        node = owner if is_whole else label
        unsorted = "Other" if event.cpu_children else operator
        timing = OperatorTime(operator, kind or unsorted, 1, typical_seconds(seconds[key]), node)
        outputs = output_shapes.get(owner, ()) if is_whole else ()
        if kind:
            dtypes = raw[event.id, event.name].dtypes()
            timing = with_work(timing, event, dtypes, parts.get(owner), outputs)
        timings.append(timing)
    return timings


def _operators(parent: Any, owner: str) -> Iterator[tuple[str, Any, str | None]]:
    """Yields each operator with its module and kind. One of no common kind is opened up too."""
    for event in parent.cpu_children:
        if event.name.startswith(_MODULE):
            yield from _operators(event, event.name.removeprefix(_MODULE))
        elif "::" not in event.name:  # A range: TorchScript's `forward`, or a `record_function`.
            if event.cpu_children:
                yield owner, event, None
                yield from _operators(event, owner)
        elif event.name not in _CONTAINERS and (kind := common_name(event.name)):
            yield owner, event, kind
        else:
            yield owner, event, None
            yield from _operators(event, owner)


def _seconds(event: Any, kind: str | None, on_gpu: bool) -> float:
    """An operator of a common kind counts whole, and any other has its self time."""
    if on_gpu:
        return float(event.device_time_total if kind else event.self_device_time_total) / 1e6
    return float(event.cpu_time_total if kind else event.self_cpu_time_total) / 1e6


@contextmanager
def _module_ranges(module: Any) -> Iterator[Mapping[str, tuple[Shape, ...]]]:
    """Makes each submodule's call a range. Yields the shapes of their results, by their names.

    The hooks are global, since a Transformer layer with hooks of its own leaves its fast path.
    """
    torch, hooks = require("torch"), require("torch.nn.modules.module")
    names = {id(part): name for name, part in module.named_modules()}
    shapes: dict[str, tuple[Shape, ...]] = {}
    ranges: list[Any] = []

    def enter(part: Any, arguments: object) -> None:
        if id(part) in names:
            ranges.append(torch.profiler.record_function(_MODULE + names[id(part)]))
            ranges[-1].__enter__()

    def leave(part: Any, arguments: object, result: object) -> None:
        if id(part) in names:
            ranges.pop().__exit__(None, None, None)
            tensors = (leaf for leaf in leaves(result) if isinstance(leaf, torch.Tensor))
            shapes[names[id(part)]] = tuple(tuple(t.shape) for t in tensors if not t.is_nested)

    with ExitStack() as stack:
        # Hooks would make torch.compile compile the module again, in other pieces.
        if not any(map(_is_compiled, module.modules())):
            stack.callback(hooks.register_module_forward_pre_hook(enter).remove)
            stack.callback(hooks.register_module_forward_hook(leave, always_call=True).remove)
        yield shapes


def _is_compiled(module: Any) -> bool:
    return hasattr(module, "_orig_mod") or getattr(module, "_compiled_call_impl", None) is not None
