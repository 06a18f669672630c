"""Imports small ONNX models that are written as text, and compares them with ONNX Runtime."""

import numpy as np

from onnx_graphs import text_model
from tensortach.backend import active
from tensortach.backend.sizes import Sizes
from tensortach.graph.importers.onnx import import_onnx
from tensortach.onnx_io.reading import checking_session


def random_feed(program, *axes):
    """Inputs for these lengths of the free axes, or for lengths of 3."""
    lengths, rng = Sizes(program, axes or [3] * len(program.axes)), np.random.default_rng(2)
    feed = {}
    for name, index in program.inputs:
        _, dtype, shape = program.tensors[index]
        values = rng.normal(size=lengths.shape(shape))
        feed[name] = np.asarray(values if dtype == "float32" else values > 0, dtype)
    return feed


def assert_agrees(model, program, *axes):
    feed = random_feed(program, *axes)
    wanted = checking_session(model.SerializeToString(), threads=1).run(None, feed)
    for result, reference in zip(active.graph_engine(program).run(feed), wanted, strict=True):
        assert (result.dtype, result.shape) == (reference.dtype, reference.shape)
        np.testing.assert_allclose(result, reference, rtol=2e-5, atol=2e-5)


def checked(text, **constants):
    """The program of a model in ONNX's text format, once it has given ONNX Runtime's results."""
    model = text_model(text, **constants)
    program = import_onnx(model)
    assert_agrees(model, program)
    return program


def summary(program):
    """Each node as its kind and its words, such as "dense relu"."""
    return [
        " ".join([node.kind, *(word for word in node.options if isinstance(word, str))])
        for node in program.nodes
    ]
