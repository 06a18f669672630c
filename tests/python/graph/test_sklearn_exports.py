"""Networks as skl2onnx writes them, with the operators of ai.onnx.ml around them."""

import numpy as np
import pytest
from skl2onnx import to_onnx
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from tensortach.backend import active
from tensortach.graph.importers.onnx import import_onnx

ROWS = np.random.default_rng(0).normal(3, 2, (40, 4)).astype("float32")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "labels",
    [(ROWS[:, 0] > 3) * 7, ROWS[:, :3].argmax(1) * 10 - 5, (ROWS[:, :3] > 3).astype(int)],
    ids=["two classes", "three classes", "multilabel"],
)
def test_a_scaled_classifier_gives_its_labels_and_probabilities(labels):
    network = MLPClassifier((6,), max_iter=30, learning_rate_init=0.05, random_state=0)
    pipeline = make_pipeline(StandardScaler(), network).fit(ROWS, labels)
    model = to_onnx(pipeline, ROWS[:1], options={"zipmap": labels.ndim == 1})
    predicted, probabilities = active.graph_engine(import_onnx(model)).call(ROWS)
    np.testing.assert_array_equal(predicted, pipeline.predict(ROWS))
    np.testing.assert_allclose(probabilities, pipeline.predict_proba(ROWS), atol=1e-5)
