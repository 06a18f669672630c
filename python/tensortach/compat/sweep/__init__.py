"""The MLP sweep: `run_benchmarks` and the measurements that it is made of."""
