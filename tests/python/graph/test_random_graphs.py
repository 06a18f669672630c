"""The fused engine agrees with ONNX Runtime on random graphs."""

import numpy as np
import pytest

from random_graphs import RandomGraph
from tensortach.backend import active
from tensortach.graph.importers.onnx import import_onnx
from tensortach.onnx_io.reading import checking_session


def check(seed):
    graph = RandomGraph(seed)
    engine = active.graph_engine(import_onnx(graph.model))
    session = checking_session(graph.model.SerializeToString(), threads=1)
    # The large batch is taken through several nodes a block at a time.
    for axes in ({"B": 3, "T": 7}, {"B": 1, "T": 1}, {"B": 70 if seed % 3 else 2, "T": 2}):
        feed = graph.feed(**axes)
        for result, wanted in zip(engine.run(feed), session.run(None, feed), strict=True):
            assert result.shape == wanted.shape, f"seed {seed}"
            tolerance = 2e-5 * max(1, np.abs(wanted).max())
            np.testing.assert_allclose(result, wanted, 0, tolerance, err_msg=f"seed {seed}")


@pytest.mark.parametrize("first", range(0, 300, 100))
def test_random_graphs_agree_with_onnx_runtime(first):
    for seed in range(first, first + 100):
        check(seed)
