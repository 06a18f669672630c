"""Reads ONNX Runtime's profiler."""

import json
import math
import tempfile
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tensortach.base.errors import UnsupportedModelError
from tensortach.base.optional import require
from tensortach.data.inputs import Feed
from tensortach.onnx_io.reading import all_nodes, read_onnx
from tensortach.runtimes.operators import CONTROL_FLOW, OperatorTime, bytes_moved, common_name
from tensortach.runtimes.profilers.rounds import typical_seconds

_WARM_UP_CALLS = 2
# Its profiler keeps up to a million events, but their file would take long to read.
_MOST_EVENTS = 50_000
_SUFFIX = "_kernel_time"

_Event = dict[str, Any]


def profile_nodes(
    path: Path,
    open_session: Callable[[Any, Path], Any],
    options: Any,
    feed: Feed,
    calls: int,
    on_gpu: bool,
    can_save_graph: bool,
) -> list[OperatorTime]:
    """Profiles the file at `path`, in a session that `open_session(options, path)` makes.

    The optimized graph tells which tensors a fused node makes, and the sizes of its weights.
    """
    with tempfile.TemporaryDirectory() as folder, _with_named_nodes(path) as (named, node_count):
        runs = max(1, min(calls, _MOST_EVENTS // max(node_count, 1)))
        optimized = Path(folder, "optimized.onnx")
        options.enable_profiling, options.profile_file_prefix = True, f"{folder}/profile"
        if can_save_graph:
            options.optimized_model_filepath = str(optimized)
            key = "session.optimized_model_external_initializers_file_name"
            options.add_session_config_entry(key, "optimized.data")
            options.log_severity_level = 3  # It warns that the saved graph suits only this CPU.
        session = open_session(options, named)
        for _ in range(_WARM_UP_CALLS + runs):
            session.run(None, feed)
        events = json.loads(Path(session.end_profiling()).read_bytes())
        graph = _OptimizedGraph(optimized)
    starts = sorted(e["ts"] for e in events if e["name"] == "model_run")[_WARM_UP_CALLS:]
    events = [e for e in events if e["ts"] >= starts[0] and "op_name" in e.get("args", {})]
    if on_gpu:
        _use_gpu_times(events)
    events = [event for event in events if event["name"].endswith(_SUFFIX)]
    if not on_gpu:
        subtract_bodies(events)
    by_node: dict[tuple[str, str], list[_Event]] = {}
    for event in events:
        key_of_node = event["name"].removesuffix(_SUFFIX), event["args"]["op_name"]
        by_node.setdefault(key_of_node, []).append(event)
    return [_timing(name, own, starts, graph) for (name, _), own in by_node.items()]


class _OptimizedGraph:
    """What each node of the optimized graph writes, and how many bytes of weights it reads."""

    def __init__(self, path: Path) -> None:
        self.outputs: dict[str, list[str]] = {}
        self.weight_bytes: dict[str, int] = {}
        if not path.exists():
            return
        onnx = require("onnx")
        graph = onnx.load(str(path), load_external_data=False).graph
        bodies = [attribute.g for node in all_nodes(graph) for attribute in node.attribute]
        sizes = {
            tensor.name: math.prod(tensor.dims)
            * onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type).itemsize
            for body in (graph, *bodies)
            for tensor in body.initializer
        }
        for node in all_nodes(graph):
            self.outputs[node.name] = [*filter(None, node.output)]
            self.weight_bytes[node.name] = sum(sizes.get(name, 0) for name in node.input)


@contextmanager
def _with_named_nodes(path: Path) -> Iterator[tuple[Path, int]]:
    """Yields the file, or a copy beside it if some nodes have no name, and its count of nodes."""
    # Imported here, since it brings the importers, which every worker would wait for.
    from tensortach.models.onnx_nodes import name_unnamed_nodes

    model = read_onnx(path, external_data=False)
    count = len(model.graph.node)
    if not name_unnamed_nodes(model):
        yield path, count
        return
    named = path.with_suffix(".named.onnx")
    try:
        named.write_bytes(model.SerializeToString())
        yield named, count
    finally:
        named.unlink(missing_ok=True)


def _timing(
    name: str, events: Sequence[_Event], starts: Sequence[int], graph: _OptimizedGraph
) -> OperatorTime:
    by_call = [0.0] * len(starts)
    for event in events:
        by_call[bisect_right(starts, event["ts"]) - 1] += event["dur"] / 1e6
    facts, runs = events[0]["args"], len(events) / len(starts)
    operator = facts["op_name"]
    # The profiler's own figure for the weights leaves out those that it has packed.
    weights = max(int(facts.get("parameter_size", 0)), graph.weight_bytes.get(name, 0))
    read, written = int(facts.get("activation_size", 0)), int(facts.get("output_size", 0))
    return OperatorTime(
        operator,
        common_name(operator) or operator,
        runs,
        typical_seconds(by_call),
        node=name,
        sources=(name, *graph.outputs.get(name, ())),
        inputs=_shapes(facts.get("input_type_shape", ())),
        outputs=_shapes(facts.get("output_type_shape", ())),
        bytes_moved=round(runs * bytes_moved(operator, read + weights, written)),
    )


def _shapes(entries: Sequence[Mapping[str, list[int]]]) -> tuple[tuple[int, ...], ...]:
    return tuple(tuple(shape) for entry in entries for shape in entry.values())


def _use_gpu_times(events: Sequence[_Event]) -> None:
    """Gives each node the time of its kernels, since its own event covers only their launch.

    The profiler writes a kernel's event right after that of the node which launched it.
    """
    if not any(event["cat"] == "Kernel" for event in events):
        raise UnsupportedModelError("this ONNX Runtime was built without CUDA profiling")
    node: _Event = {"name": "", "dur": 0}
    for event in events:
        if event["cat"] == "Kernel" and event["args"].get("parent_name") == node["name"]:
            node["dur"] += event["dur"]
        elif event["name"].endswith(_SUFFIX):
            node = event
            node["dur"] = 0


def subtract_bodies(events: Sequence[_Event]) -> None:
    """Reduces each If or Loop to its self time, since the nodes inside have their own events.

    The gaps between those nodes are subtracted too: they are mostly the profiler's own work.
    """
    spans = sorted((event["ts"], event["ts"] + event["dur"]) for event in events)
    for event in events:
        if event["args"]["op_name"] in CONTROL_FLOW:
            own = event["ts"], event["ts"] + event["dur"]
            within = spans[bisect_left(spans, (own[0], 0)) : bisect_left(spans, (own[1], 0))]
            if body := [span for span in within if span != own and span[1] <= own[1]]:
                event["dur"] -= max(end for _, end in body) - body[0][0]
