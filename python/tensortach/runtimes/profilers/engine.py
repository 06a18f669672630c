"""Reads the regions of our own kernels, for an MLP, a graph or a module of tensortach.nn."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

from tensortach import nn
from tensortach.backend.graph_arguments import GraphArguments
from tensortach.backend.program import Program, View
from tensortach.backend.recording.protocol import GPU_PREFIX
from tensortach.backend.signature import source_inputs
from tensortach.backend.sizes import Sizes
from tensortach.base.text import outer_names
from tensortach.data.inputs import Feed
from tensortach.models.eager import leaves
from tensortach.models.node_kinds import operator_kind
from tensortach.nn import _functional
from tensortach.profiling import Profiler, Timer
from tensortach.profiling.figures import RegionNode
from tensortach.runtimes.operators import FUSED_CONVOLUTIONS, OperatorTime, Shape, common_name
from tensortach.runtimes.profilers.rounds import rounds_of, typical_round

_MODULE = "module "
_DEPTHWISE_KINDS = {"depthwise": "DepthwiseConv", "dense_depthwise": FUSED_CONVOLUTIONS}


def profile_mlp(
    call: Callable[[], object], calls: int, rows: int, sizes: Sequence[int]
) -> list[OperatorTime]:
    """A layer is one kernel, with its bias and activation; on a GPU, so may all of them be."""
    timings = []
    for _, kernel in _kernels(call, calls):
        layer = re.match(r"mlp layer (\d+):", kernel.node)
        widths = sizes[int(layer[1]) :][:2] if layer else sizes
        inputs = ((rows, widths[0]), *([tuple(widths)] if layer else []))
        outputs = ((rows, widths[-1]),)
        timings.append(kernel._replace(kind="MatMul", runs=1, inputs=inputs, outputs=outputs))
    return timings


def profile_graph(
    call: Callable[[], object], calls: int, program: Program, feed: Feed
) -> list[OperatorTime]:
    """The nodes of one source node share a region, which goes by the one with most weights."""
    slots = source_inputs(program)
    sizes = Sizes(program, GraphArguments(program).cleaned(slots, [feed[s.name] for s in slots])[1])
    ranked = sorted(program.nodes, key=lambda node: (len(node.weights), node.kind != "copy"))
    nodes = {node.name: node for node in ranked}

    def shapes(views: Sequence[View | None]) -> tuple[Shape, ...]:
        return tuple(sizes.shape(view.shape) for view in views if view)

    timings = []
    for _, kernel in _kernels(call, calls):
        # A fused node has the names of both its parts.
        timing = kernel._replace(kind="Layout", sources=(kernel.node, *kernel.node.split(", ")))
        if node := nodes.get(kernel.node):
            # A gather's first view is its table, repeated for each index.
            inputs = shapes(node.inputs[node.kind == "gather" :])
            if node.kind in ("dense", *_DEPTHWISE_KINDS):
                inputs = (inputs[0], sizes.shape(program.tensors[node.weights[0] or 0].shape))
            timing = timing._replace(
                kind=_DEPTHWISE_KINDS.get(node.kind) or operator_kind(node),
                inputs=inputs,
                outputs=shapes(node.outputs),
            )
        timings.append(timing)
    return timings


def profile_module(call: Callable[[], object], calls: int, module: nn.Module) -> list[OperatorTime]:
    """Names each kernel after the submodule that ran it, whose shapes it has if it is alone."""
    profiler = Profiler(trace_events=0)
    with _module_regions(module, profiler) as shapes:
        kernels = _kernels(call, calls, profiler)
    counts = Counter(owner for owner, _ in kernels)
    timings, outer = [], outer_names(counts)
    for owner, kernel in kernels:
        timing = kernel._replace(kind=common_name(kernel.name) or kernel.name)
        if owner and counts[owner] == 1 and owner not in outer:
            timing = timing._replace(node=owner, inputs=shapes[owner][0], outputs=shapes[owner][1])
        elif owner:
            timing = timing._replace(node=f"{owner}/{kernel.name}", inputs=shapes[owner][0])
        timings.append(timing)
    return timings


@contextmanager
def _module_regions(
    module: nn.Module, profiler: Profiler
) -> Iterator[dict[str, list[tuple[Shape, ...]]]]:
    """Makes each submodule's call a region. Yields their input and output shapes, by their names.

    A block may use a Linear's weights without calling it, so a product goes by its weights.
    """
    names = {id(part): name.removesuffix(".weight") for name, part in module._walk()}
    shapes: dict[str, list[tuple[Shape, ...]]] = {}

    def timed(function: Callable[..., Any], owner_at: int) -> Callable[..., Any]:
        def call(*arguments: Any, **keywords: Any) -> Any:
            if (name := names.get(id(arguments[owner_at]))) is None:
                return function(*arguments, **keywords)
            with Timer(profiler, _MODULE + name):
                result = function(*arguments, **keywords)
            if name not in shapes:
                shapes[name] = [_shapes(arguments), _shapes(result)]
            return result

        return call

    # On the class, since a module whose own `forward` is replaced would not be fused.
    with ExitStack() as stack:
        for holder, attribute, owner_at in ((nn.Module, "__call__", 0), (_functional, "linear", 1)):
            stack.callback(setattr, holder, attribute, plain := getattr(holder, attribute))
            setattr(holder, attribute, timed(plain, owner_at))
        yield shapes


def _shapes(values: object) -> tuple[Shape, ...]:
    return tuple(leaf.shape for leaf in leaves(values) if isinstance(leaf, nn.Tensor))


def _kernels(
    call: Callable[[], object], calls: int, profiler: Profiler | None = None
) -> list[tuple[str, OperatorTime]]:
    """Returns each kernel's figures for one call, with the name of the module that ran it."""
    profiler = profiler or Profiler(trace_events=0)
    rounds, each = rounds_of(calls)
    by_path: dict[tuple[str, ...], list[RegionNode]] = {}
    for number in range(rounds):
        if each > 1 or number == 0:  # Reading the last round has cooled a quick model's caches.
            call()
        profiler.reset()
        with Timer(profiler, "round"):
            for _ in range(each):
                call()
        for path, kernel in _paths(next(r for r in profiler.tree() if r.name == "round"), ("",)):
            by_path.setdefault(path, []).append(kernel)
    return [(path[-2], _timing(regions, each)) for path, regions in by_path.items()]


def _paths(parent: RegionNode, path: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], Any]]:
    for region in parent.children:
        if region.name.startswith(_MODULE) and (region.children or not region.bytes):
            yield from _paths(region, (*path, region.name.removeprefix(_MODULE)))
        else:
            yield (*path, region.name), region


def _timing(rounds: Sequence[RegionNode], calls: int) -> OperatorTime:
    first, seconds = rounds[0], typical_round([region.total_s for region in rounds]) / calls
    name = first.name.removeprefix(GPU_PREFIX)
    flops, moved = first.flops // calls, first.bytes // calls
    return OperatorTime(
        name, "", first.calls / calls, seconds, name, flops=flops, bytes_moved=moved
    )
