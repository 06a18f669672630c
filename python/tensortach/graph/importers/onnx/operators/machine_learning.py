"""The operators of the domain ai.onnx.ml that skl2onnx puts around a network."""

from tensortach.graph.importers.onnx.node import Entry, Node
from tensortach.graph.ir import Value


def _scaler(n: Node) -> Value:
    b = n.b
    offset, scale = b.constant(n.attribute("offset", 0.0)), b.constant(n.attribute("scale", 1.0))
    return b.mul(b.sub(b.cast(n[0], "float32"), offset), scale)


def _binarizer(n: Node) -> Value:
    is_above = n.b.elementwise("less", n.attribute("threshold", 0.0), n.b.cast(n[0], "float32"))
    return n.b.cast(is_above, n[0].dtype)


def _feature_extractor(n: Node) -> Value:
    table = n.b.with_rank(n[0], 2)
    return n.b.gather(table, n.b.reshape(n[1], [-1]), -1, strict=True)


def _zip_map(n: Node) -> Value:
    """Gives the scores as a matrix, with a column for each label, in place of a list of dicts."""
    n.ignore("classlabels_int64s", "classlabels_strings")
    return n[0]


OPERATORS: dict[str, Entry] = {
    "ai.onnx.ml.ArrayFeatureExtractor": _feature_extractor,
    "ai.onnx.ml.Binarizer": _binarizer,
    "ai.onnx.ml.Scaler": _scaler,
    "ai.onnx.ml.ZipMap": _zip_map,
}
