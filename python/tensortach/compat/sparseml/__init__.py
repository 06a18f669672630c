"""The interface of `sparseml.benchmark`: benchmarks over a data set."""
