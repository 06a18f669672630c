"""The GPU: our MLP beside PyTorch's eager mode, CUDA graphs and torch.compile, against its targets.

    python tests/benchmarks/gpu.py
    python tests/benchmarks/gpu.py --row 0 --row 5 --no-compile

Half precision, data on the device, no softmax. Contestants take turns; a turn is a block of calls
and one wait, so a time is the GPU's unless the host cannot keep it fed. A ratio is the fastest
peer's time over ours. The exit status is 1 if a target is missed or an answer is wrong, or if
torch.compile fails; the row is then timed without it.

--rehearse needs no GPU but the emulator: it runs tiny batches, with PyTorch on the CPU, and checks
the answers. It prints no time.
"""

import argparse
import gc
import math
import random
import statistics
import sys
import time
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch

import tensortach as tt
from tensortach.backend.cuda.array import CudaArray
from tensortach.backend.cuda.device import require_gpu
from tensortach.backend.cuda.training import CudaMlpTrainer
from tensortach.backend.training_protocol import TrainOptions
from tensortach.base.cuda_driver import visible_gpu
from tensortach.base.errors import one_line

TURN_S, ROUNDS = 0.01, 15
LEARNING_RATE, WEIGHT_DECAY = 1e-4, 0.01
# Half's rounding is 5e-4 of a value, and each layer adds its own.
MAX_ERROR = 4e-3
PEERS = ("eager", "graph", "compile")
LINE = "{:<7} {:<24} {:>8} {:>8} {:>9} {:>9} {:>9} {:>9} {:>7} {:>7} {:>7}  {}"

Call = Callable[[], object]


class Row(NamedTuple):
    work: str
    shape: str
    batch_size: int
    target: float

    @property
    def sizes(self) -> list[int]:
        return [int(size) for size in self.shape.split("x")]


ROWS = (
    Row("forward", "32x64x64x64x16", 2**20, 5),
    Row("forward", "128x128x128x128x128x16", 2**20, 5),
    Row("forward", "784x128x64x10", 2**16, 1.4),
    Row("forward", "32x64x64x64x16", 1, 3),
    Row("forward", "1024x4096x1024", 8192, 1.0),
    Row("AdamW", "32x64x64x64x16", 2**18, 4),
    Row("AdamW", "784x128x64x10", 256, 2),
)


class Contest(NamedTuple):
    """`error()` is ours against float64, and is asked once the timing is done."""

    calls: dict[str, Call]
    error: Callable[[], float]


def twin_of(mlp: tt.MLP, device: str) -> Any:
    layers: list[torch.nn.Module] = []
    for weights, bias in zip(mlp.weights, mlp.biases, strict=True):
        linear = torch.nn.Linear(*weights.shape)
        linear.load_state_dict({"weight": torch.tensor(weights.T), "bias": torch.tensor(bias)})
        layers += [linear, torch.nn.ReLU(inplace=True)]
    return torch.nn.Sequential(*layers[:-1]).to(device)


def graph_of(call: Call) -> Call:
    side = torch.cuda.Stream()  # type: ignore[no-untyped-call]
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(3):
            call()
    torch.cuda.current_stream().wait_stream(side)
    gc.collect()  # Freeing an earlier row's model or graph would end the capture.
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        call()
    # The call holds the tensors that the graph reads.
    return lambda keep=call: graph.replay()  # type: ignore[misc]


def compiled(function: Any) -> Any:
    """Without its own graphs, which copy the input at each call. `graph_of` adds one."""
    torch.compiler.reset()
    return torch.compile(function, mode="max-autotune-no-cudagraphs", dynamic=False)


def forward(mlp: tt.MLP, batch_size: int, device: str, compiles: bool) -> Contest:
    x = torch.randn(batch_size, mlp.layer_sizes[0], device=device).half()
    twin = twin_of(mlp, device).half().requires_grad_(False)
    ours_x: Any = x
    y: Any = x.new_empty(batch_size, mlp.layer_sizes[-1])
    if device == "cpu":
        ours_x, y = CudaArray.upload(x.numpy()), CudaArray.upload(y.numpy())
    calls: dict[str, Call] = {"ours": lambda: mlp(ours_x, "float16", y), "eager": lambda: twin(x)}
    if device == "cuda":
        calls["graph"] = graph_of(calls["eager"])
    if compiles:
        tuned = compiled(twin)
        calls["compile"] = graph_of(lambda: tuned(x))

    def error() -> float:
        found = (y if device == "cuda" else torch.from_numpy(y.download()))[-4096:]
        wanted = twin_of(mlp, device).double().requires_grad_(False)(x[-4096:].double())
        return float((found - wanted).norm() / wanted.norm())

    return Contest(calls, error)


def training(mlp: tt.MLP, batch_size: int, device: str, compiles: bool) -> Contest:
    x, y = (torch.randn(batch_size, mlp.layer_sizes[end], device=device) for end in (0, -1))
    options = TrainOptions(
        "squared_error", "adamw", LEARNING_RATE, 0.0, WEIGHT_DECAY, batch_size, False, 0
    )
    trainer = CudaMlpTrainer(mlp._layers, options, "float16")
    data = [CudaArray.upload(tensor.cpu().numpy()) for tensor in (x, y)]
    trainer.step(*data)
    wanted = torch.nn.functional.mse_loss(twin_of(mlp, device).double()(x.double()), y.double())
    first_error = abs(trainer.score().loss / wanted.item() - 1)

    def peer(prepare: Callable[[Any], Any] = lambda function: function) -> Call:
        twin = twin_of(mlp, device)
        optimizer = torch.optim.AdamW(
            twin.parameters(),
            LEARNING_RATE,
            weight_decay=WEIGHT_DECAY,
            fused=True,
            capturable=device == "cuda",
        )

        @prepare
        def loss() -> Any:
            # No loss scaler, which spares the peer work that ours does.
            with torch.autocast(device, torch.float16, cache_enabled=False):
                return torch.nn.functional.mse_loss(twin(x), y)

        def step() -> None:
            optimizer.zero_grad()
            loss().backward()
            optimizer.step()

        return step

    calls: dict[str, Call] = {"ours": lambda: trainer.step(*data), "eager": peer()}
    if device == "cuda":
        calls["graph"] = graph_of(peer())
    if compiles:
        calls["compile"] = graph_of(peer(compiled))
    # Steps after a loss that is not finite do nothing, and so take no time.
    return Contest(calls, lambda: first_error if math.isfinite(trainer.score().loss) else math.nan)


def seconds_per_call(call: Call, count: int) -> float:
    tt.wait_for_gpu()  # PyTorch's default stream is ours too.
    start = time.perf_counter()
    for _ in range(count):
        call()
    tt.wait_for_gpu()
    return (time.perf_counter() - start) / count


def take_turns(calls: Mapping[str, Call], turn_s: float, rounds: int) -> dict[str, list[float]]:
    counts = {}
    for name, call in calls.items():
        seconds_per_call(call, 1)
        counts[name] = max(1, math.ceil(turn_s / seconds_per_call(call, 10 if turn_s else 1)))
    samples: dict[str, list[float]] = {name: [] for name in calls}
    order = random.Random(0)
    for _ in range(rounds):
        for name in order.sample(list(calls), len(calls)):
            samples[name].append(seconds_per_call(calls[name], counts[name]))
    return samples


def report(row: Row, samples: Mapping[str, list[float]], error: float) -> bool:
    medians = {name: statistics.median(times) for name, times in samples.items()}
    fastest = min((name for name in PEERS if name in medians), key=medians.__getitem__)
    ratio = float(np.median(np.divide(samples[fastest], samples["ours"])))
    outcome = "wrong" if not error <= MAX_ERROR else "met" if ratio >= row.target else "missed"
    macs = row.batch_size * int(np.dot(row.sizes[:-1], row.sizes[1:]))
    tflops = f"{2 * macs / medians['ours'] / 1e12:.0f}" if row.work == "forward" else "-"
    times = [f"{medians[name] * 1e6:.1f}" if name in medians else "-" for name in ("ours", *PEERS)]
    figures = tflops, f"{ratio:.2f}x", f"{row.target:g}x"
    note = "" if "compile" in medians else ", without torch.compile"
    print(LINE.format(*row[:3], f"{error:.1e}", *times, *figures, outcome + note), flush=True)
    return outcome == "met"


def run(row: Row, rehearses: bool, compiles: bool) -> bool:
    sizes = [min(size, 160) for size in row.sizes] if rehearses else row.sizes
    mlp = tt.MLP(sizes, ["relu"] * (len(sizes) - 2) + ["identity"]).to("cuda")
    prepare = forward if row.work == "forward" else training
    if rehearses:
        contest = prepare(mlp, min(row.batch_size, 5), "cpu", False)
        take_turns(contest.calls, 0, 1)
        print(f"{row.work} {row.shape}: error {(error := contest.error()):.1e}")
        return error <= MAX_ERROR
    try:
        contest = prepare(mlp, row.batch_size, "cuda", compiles)
    except RuntimeError as failure:  # The base of Dynamo's and Inductor's errors.
        if not compiles:
            raise
        print(f"{row.work} {row.shape}, with torch.compile: {one_line(failure)}", flush=True)
        run(row, rehearses, compiles=False)
        return False
    return report(row, take_turns(contest.calls, TURN_S, ROUNDS), contest.error())


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--row", action="append", type=int, choices=range(len(ROWS)))
    parser.add_argument("--no-compile", action="store_true", help="leave torch.compile out")
    parser.add_argument(
        "--compile-seconds",
        type=float,
        default=math.inf,
        help="start no more torch.compile after this long; its column then shows -",
    )
    parser.add_argument("--rehearse", action="store_true")
    options = parser.parse_args(arguments)
    require_gpu()
    torch.manual_seed(0)
    if not options.rehearse:
        if not torch.cuda.is_available():
            parser.error("this PyTorch has no CUDA")
        print(f"{visible_gpu().name}; PyTorch {torch.__version__}; medians, in us")
        titles = "work", "shape", "batch", "error", "ours", *PEERS, "TFLOP/s", "ratio", "target"
        print(LINE.format(*titles, "").rstrip())
    deadline = time.monotonic() + (-1 if options.no_compile else options.compile_seconds)
    chosen = [ROWS[index] for index in options.row] if options.row else ROWS
    met = [run(row, options.rehearse, time.monotonic() < deadline) for row in chosen]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
