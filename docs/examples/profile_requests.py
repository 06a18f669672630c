"""Profiles overlapping requests to a model, prints where the time went, and writes trace.json."""

import asyncio

import numpy as np
from numpy.typing import NDArray

import tensortach as tt

model = tt.MLP([784, 128, 10])


@tt.timeit("score")
def score(rows: NDArray[np.float32]) -> NDArray[np.intp]:
    return np.asarray(model(rows).argmax(axis=1))


@tt.timeit("request")
async def handle(seed: int) -> NDArray[np.intp]:
    with tt.Timer("fetch"):
        await asyncio.sleep(0.002)
        rows = np.random.default_rng(seed).random((32, 784), np.float32)
    return score(rows)


async def serve() -> None:
    await asyncio.gather(*(handle(seed) for seed in range(10)))


with tt.MemoryTracker() as memory:
    asyncio.run(serve())
tt.get_profiler().print_summary()
tt.get_profiler().save_trace("trace.json")
print(f"peak memory: {memory.peak() / 2**20:.1f} MiB")
