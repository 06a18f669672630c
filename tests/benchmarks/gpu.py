"""Times our MLP on the GPU beside PyTorch's eager mode, CUDA graphs and torch.compile.

    python tests/benchmarks/gpu.py
    python tests/benchmarks/gpu.py --row 0 --row 5 --no-compile

All run in half precision, on data that is on the device, without softmax. Ours runs both directly
and in a CUDA graph. They take turns, and each turn is a block of calls between two CUDA events, so
a time is the GPU's unless the host cannot launch fast enough. A ratio is the fastest peer's time
over the faster of ours.

The exit status is 1 if a target is missed, an answer is wrong or torch.compile fails. Otherwise it
is 3 if a row is undecided, as it is without torch.compile.

--rehearse needs only the emulator: it runs tiny batches, with PyTorch on the CPU, and checks the
answers. It prints no time.
"""

import argparse
import gc
import math
import random
import sys
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import torch

import tensortach as tt
from gpu_table import HEADER, MAX_ERROR, ROWS, Row, report
from tensortach.backend.cuda.array import CudaArray
from tensortach.backend.cuda.device import require_gpu
from tensortach.backend.cuda.training import CudaMlpTrainer
from tensortach.backend.training_protocol import TrainOptions
from tensortach.base.cuda_driver import visible_gpu

TURN_S, ROUNDS = 0.01, 15
LEARNING_RATE, WEIGHT_DECAY = 1e-4, 0.01

Call = Callable[[], object]


class Workload(NamedTuple):
    """Makes each call to time. `error()` compares our result with float64, after the timing."""

    makers: dict[str, Callable[[], Call]]
    error: Callable[[], float]


def torch_copy(mlp: tt.MLP, device: str) -> Any:
    layers: list[torch.nn.Module] = []
    for weights, bias in zip(mlp.weights, mlp.biases, strict=True):
        linear = torch.nn.Linear(*weights.shape)
        linear.load_state_dict({"weight": torch.tensor(weights.T), "bias": torch.tensor(bias)})
        layers += [linear, torch.nn.ReLU(inplace=True)]
    return torch.nn.Sequential(*layers[:-1]).to(device)


def graph_of(call: Call, stream: Any = None) -> Call:
    """Capture the call on `stream`, or on a new stream, after warming it up there."""
    stream = torch.cuda.Stream() if stream is None else stream  # type: ignore[no-untyped-call]
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        for _ in range(3):
            call()
    torch.cuda.synchronize()
    gc.collect()  # Freeing an earlier row's graph would end the capture.
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=stream):
        call()
    # The call holds the tensors that the graph reads.
    return lambda keep=call: graph.replay()  # type: ignore[misc]


def compiled(function: Any) -> Any:
    """Compile without Inductor's own graphs, which copy the input at each call."""
    torch.compiler.reset()
    return torch.compile(function, mode="max-autotune-no-cudagraphs", dynamic=False)


def forward(mlp: tt.MLP, batch_size: int, device: str) -> Workload:
    x = torch.randn(batch_size, mlp.layer_sizes[0], device=device).half()
    module = torch_copy(mlp, device).half().requires_grad_(False)
    ours_x: Any = x
    y: Any = x.new_empty(batch_size, mlp.layer_sizes[-1])
    if device == "cpu":
        ours_x, y = CudaArray.upload(x.numpy()), CudaArray.upload(y.numpy())
    ours, eager = partial(mlp.forward, ours_x, "float16", y), partial(module, x)
    makers: dict[str, Callable[[], Call]] = {
        "ours": lambda: ours,
        "eager": lambda: eager,
        "graph": lambda: graph_of(eager),
        "our graph": lambda: graph_of(ours),
        "compile": lambda: graph_of(partial(compiled(module), x)),
    }

    def error() -> float:
        found = (y if device == "cuda" else torch.from_numpy(y.download()))[-4096:]
        wanted = torch_copy(mlp, device).double().requires_grad_(False)(x[-4096:].double())
        return float((found - wanted).norm() / wanted.norm())

    return Workload(makers, error)


def training(mlp: tt.MLP, batch_size: int, device: str) -> Workload:
    x, y = (torch.randn(batch_size, mlp.layer_sizes[end], device=device) for end in (0, -1))
    options = TrainOptions(
        "squared_error", "adamw", LEARNING_RATE, 0.0, WEIGHT_DECAY, batch_size, False, 0
    )
    trainer = CudaMlpTrainer(mlp._layers, options, "float16")
    data = [CudaArray.upload(tensor.cpu().numpy()) for tensor in (x, y)]
    trainer.step(*data)
    wanted = torch.nn.functional.mse_loss(torch_copy(mlp, device).double()(x.double()), y.double())
    first_error = abs(trainer.score().loss / wanted.item() - 1)

    def peer(prepare: Callable[[Any], Any] = lambda function: function) -> Call:
        module = torch_copy(mlp, device)
        optimizer = torch.optim.AdamW(
            module.parameters(),
            LEARNING_RATE,
            weight_decay=WEIGHT_DECAY,
            fused=True,
            capturable=device == "cuda",
        )

        @prepare
        def loss() -> Any:
            # No loss scaler, which spares the peer work that ours does.
            with torch.autocast(device, torch.float16, cache_enabled=False):
                return torch.nn.functional.mse_loss(module(x), y)

        def step() -> None:
            optimizer.zero_grad()
            loss().backward()
            optimizer.step()

        return step

    trainers = [trainer]

    def our_graph() -> Call:
        """The graph replays the step number that it captured, which changes none of the work."""
        stream = torch.cuda.Stream()  # type: ignore[no-untyped-call]
        trainers.append(CudaMlpTrainer(mlp._layers, options, "float16", stream.cuda_stream))
        return graph_of(partial(trainers[-1].step, *data), stream)

    makers: dict[str, Callable[[], Call]] = {
        "ours": lambda: partial(trainer.step, *data),
        "eager": peer,
        "graph": lambda: graph_of(peer()),
        "our graph": our_graph,
        "compile": lambda: graph_of(peer(compiled)),
    }

    def error() -> float:
        # Steps after a loss that is not finite do nothing, and so take no time.
        is_finite = all(math.isfinite(each.score().loss) for each in trainers)
        return first_error if is_finite else math.nan

    return Workload(makers, error)


def seconds_per_call(call: Call, count: int) -> float:
    """The events are on PyTorch's default stream, which is ours too."""
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))  # type: ignore[no-untyped-call]
    torch.cuda.synchronize()
    start.record()
    for _ in range(count):
        call()
    end.record()
    end.synchronize()
    return float(start.elapsed_time(end)) / 1e3 / count


def take_turns(calls: Mapping[str, Call]) -> dict[str, list[float]]:
    counts = {}
    for name, call in calls.items():
        seconds_per_call(call, 1)
        counts[name] = math.ceil(TURN_S / seconds_per_call(call, 10))
    times: dict[str, list[float]] = {name: [] for name in calls}
    order = random.Random(0)
    for _ in range(ROUNDS):
        for name in order.sample(list(calls), len(calls)):
            times[name].append(seconds_per_call(calls[name], counts[name]))
    return times


def run(row: Row, rehearses: bool, compiles: bool) -> str:
    """Return the row's verdict."""
    sizes = [min(size, 160) for size in row.sizes] if rehearses else row.sizes
    mlp = tt.MLP(sizes, ["relu"] * (len(sizes) - 2) + ["identity"]).to("cuda")
    prepare = forward if row.work == "forward" else training
    if rehearses:
        workload = prepare(mlp, min(row.batch_size, 5), "cpu")
        for name in ("ours", "eager"):
            workload.makers[name]()()
        print(f"| {row.work} | {row.shape} | error {(error := workload.error()):.3%} |")
        return "undecided" if error <= MAX_ERROR else "wrong"
    workload, calls = prepare(mlp, row.batch_size, "cuda"), {}
    for name, make in workload.makers.items():
        if compiles or name != "compile":
            calls[name] = make()
            # This first figure survives in the log if a later capture or compilation fails.
            seconds = min(seconds_per_call(calls[name], 10) for _ in range(3))
            print(f"{row.work} {row.shape}, {name}: about {seconds * 1e6:.1f} us", file=sys.stderr)
    return report(row, take_turns(calls), workload.error())


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--row", action="append", type=int, choices=range(len(ROWS)))
    parser.add_argument("--no-compile", action="store_true", help="leave torch.compile out")
    parser.add_argument("--rehearse", action="store_true")
    options = parser.parse_args(arguments)
    require_gpu()
    torch.manual_seed(0)
    if not options.rehearse:
        if not torch.cuda.is_available():
            parser.error("this PyTorch has no CUDA")
        print(f"{visible_gpu().name}; PyTorch {torch.__version__}; medians\n{HEADER}")
    chosen = [ROWS[index] for index in options.row] if options.row else ROWS
    verdicts = {run(row, options.rehearse, not options.no_compile) for row in chosen}
    return 1 if verdicts & {"missed", "wrong"} else 3 if "undecided" in verdicts else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
