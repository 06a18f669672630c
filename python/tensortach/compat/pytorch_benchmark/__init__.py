"""The interface of pytorch-benchmark: `benchmark(model, sample)`."""
