"""The public `MLP` class."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import numpy.typing as npt

from tensortach import backend
from tensortach.backend import Layer
from tensortach.backend.forwarder import Forwarder
from tensortach.base.arrays import FloatArray
from tensortach.base.errors import InputError
from tensortach.base.files import StrPath, write_atomically
from tensortach.mlp.columns import check_column_order, column_names
from tensortach.mlp.layers import checked_layers, random_layers
from tensortach.mlp.onnx_export import onnx_model
from tensortach.mlp.readout import Readout

if TYPE_CHECKING:
    from tensortach.backend.cuda.device import Device
    from tensortach.graph.importers.traceable import Traceable
    from tensortach.mlp.training import History


class MLP(Forwarder):
    """A multilayer perceptron: layer i computes `activations[i](x @ weights[i] + biases[i])`.

    `layer_sizes` lists the input width, then each layer's width. `activations` has one of
    identity, relu, sigmoid, tanh, gelu, gelu_tanh, silu, elu, leaky_relu or softmax for each layer;
    the default is relu, with softmax last. `seed` fixes the random weights.

    `forward(x, precision="float32", out=None)`, or a call of the model, takes shape (..., inputs)
    and gives float32 of shape (..., outputs). `precision` is float32, float16 or int8. The result
    goes into `out` where it is given. Many threads may call it at once.

    After `to("cuda")` it computes on the GPU, fastest at float16. A PyTorch tensor there gives one
    of the same type, float32 or float16, and any other array there gives a float32 `Tensor`. Data
    on the host still gives a NumPy array.
    """

    _device: Device = "cpu"
    # The columns of the data frame that it was last trained on, if any.
    _columns: tuple[str, ...] = ()

    def __init__(
        self,
        layer_sizes: Sequence[int],
        activations: Sequence[str] | None = None,
        seed: int | None = 42,
    ) -> None:
        self._readout: Readout | None = None
        self._set_layers(random_layers(layer_sizes, activations, seed))

    @classmethod
    def from_weights(
        cls,
        weights: Sequence[npt.ArrayLike],
        biases: Sequence[npt.ArrayLike],
        activations: Sequence[str] | None = None,
    ) -> MLP:
        """Make a model from copies of these arrays; `weights[i]` has shape (inputs, outputs)."""
        return cls._of(checked_layers(weights, biases, activations), None)

    @classmethod
    def from_model(cls, source: object) -> MLP:
        """Import an ONNX path or ModelProto, a torch module, a scikit-learn MLP or our module.

        Scalers and batch norm are folded into the weights, and the result is checked against
        `source` on sample inputs. What is not an MLP raises a ValueError that names the node,
        and says so if `Graph` can run the model.
        """
        # Here, so that `import tensortach` does not pay for the importers.
        from tensortach.mlp.importers import import_model

        mlp = cls._of(*import_model(source))
        mlp._columns = tuple(getattr(source, "feature_names_in_", ()))
        return mlp

    @classmethod
    def load(cls, path: StrPath) -> MLP:
        """Read a file of `save` or `tensortach convert`. The model runs at any precision."""
        from tensortach.mlp.files import read_model

        return cls._of(*read_model(path))

    def save(self, path: StrPath, precision: str = "float32") -> None:
        """Write a safetensors file, atomically, for `load` and the C library. It keeps the labels.

        float16 and int8 store rounded weights, in about a half and a quarter of the size. Run at
        the precision that it was saved at, the file gives this model's answers, to the bit.
        """
        from tensortach.mlp.files import write_model

        write_model(path, self._layers, self._readout, precision)

    def to(self, device: object) -> MLP:
        """Compute on "cuda" or "cpu" from now on, and return this model. `weights` stay NumPy's."""
        from tensortach.backend.cuda.device import parse_device, require_gpu

        wanted = parse_device(device)
        if wanted == "cuda":
            require_gpu()
        if wanted != self._device:
            previous, self._device = self._device, wanted
            try:
                self._set_layers(self._layers)
            except BaseException:  # The GPU may lack an activation.
                self._device = previous
                raise
        return self

    def cpu(self) -> MLP:
        return self.to("cpu")

    def cuda(self) -> MLP:
        return self.to("cuda")

    @property
    def device(self) -> str:
        return self._device

    def predict(self, x: npt.ArrayLike, precision: str = "float32") -> npt.NDArray[Any]:
        """Return each row's label, 0/1 flags or values, as the source's own `predict` does.

        A model that does not say what it is for gives the index of its largest output. A lone
        output gives 0 or 1 after a sigmoid, and its value otherwise.
        """
        check_column_order("predict: x", x, self._columns)
        readout = self._readout or Readout.assumed(self._layers[-1])
        outputs = self.forward(x, precision)
        if self._device == "cpu":
            return readout.answers(outputs)
        from tensortach.mlp.cuda_engine import answers_beside

        return answers_beside(outputs, readout)  # type: ignore[no-any-return]

    def fit(
        self,
        X: npt.ArrayLike,
        y: npt.ArrayLike,
        epochs: int = 10,
        alpha: float = 0.1,
        batch_size: int = 32,
        *,
        shuffle: bool = True,
        seed: int | None = 42,
        optimizer: str = "sgd",
        momentum: float = 0.0,
        l2: float = 0.0,
        loss: str | None = None,
        X_val: npt.ArrayLike | None = None,
        y_val: npt.ArrayLike | None = None,
        patience: int | None = None,
        progress: bool = False,
        precision: str = "float32",
    ) -> History:
        """Train from the present weights; return each epoch's `loss`, `accuracy` and `val_loss`.

        `y` is labels, one-hot rows or values. `alpha` is the learning rate of `optimizer`, sgd or
        adamw. `loss` is cross_entropy after a softmax and squared_error otherwise. Training stops
        after `patience` epochs without a lower validation loss, and keeps the best weights.
        Ctrl-C keeps what was learnt; a loss that diverges raises, and keeps earlier weights.
        On the GPU, `precision="float16"` trains in mixed precision.
        """
        # Here, so that a program that only runs models does not pay for loading it.
        from tensortach.mlp.training import Training, checked_options

        check_column_order("fit: X", X, self._columns)
        columns = column_names(X) or self._columns
        check_column_order("fit: X_val", X_val, columns)
        options = checked_options(
            self._layers[-1],
            loss,
            optimizer,
            alpha=alpha,
            momentum=momentum,
            l2=l2,
            batch_size=batch_size,
            shuffle=shuffle,
            seed=seed,
        )
        training = Training(
            self._layers, self._readout, options, (X, y), (X_val, y_val), self._device, precision
        )
        try:
            return training.run(epochs, patience, progress)
        finally:
            if training.layers is not self._layers:
                self._set_layers(training.layers)
                self._readout = training.readout
                self._columns = columns

    def to_onnx(self, path: StrPath) -> None:
        """Write the model as float32 ONNX, from input "x" to output "y", for any batch size."""
        write_atomically(path, onnx_model(self._layers, self._readout).SerializeToString())

    @property
    def layer_sizes(self) -> list[int]:
        return [len(self._layers[0].weights), *(len(layer.bias) for layer in self._layers)]

    @property
    def activations(self) -> list[str]:
        return [layer.activation for layer in self._layers]

    @property
    def weights(self) -> tuple[FloatArray, ...]:
        """Read-only arrays of shape (inputs, outputs). Assign a whole list to change them."""
        return tuple(layer.weights for layer in self._layers)

    @weights.setter
    def weights(self, weights: Sequence[npt.ArrayLike]) -> None:
        self._replace(weights, self.biases)

    @property
    def biases(self) -> tuple[FloatArray, ...]:
        """Read-only arrays of shape (outputs,). Assign a whole list to change them."""
        return tuple(layer.bias for layer in self._layers)

    @biases.setter
    def biases(self, biases: Sequence[npt.ArrayLike]) -> None:
        self._replace(self.weights, biases)

    def __repr__(self) -> str:
        return f"MLP({self.layer_sizes}, {self.activations})"

    def __getstate__(self) -> dict[str, Any]:
        """Leaves out the packed weights, which depend on this process and its backend."""
        return vars(self) | {"_layers": (self.weights, self.biases, self.activations)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._set_layers(checked_layers(*state["_layers"]))

    def _traceable(self, sample: object) -> Traceable:
        """Describes this model as a source for `Graph.from_model`."""
        from tensortach.graph.importers.traceable import Traceable, dense_layers

        layers, engine = self._layers, backend.active.mlp_engine(self._layers)
        return Traceable(
            {"x": np.zeros((1, self.layer_sizes[0]), np.float32)},
            lambda builder, inputs: {"y": dense_layers(builder, inputs["x"], layers)},
            lambda feed: [engine.forward(feed["x"], "float32", None)],
            *(() if self._readout is None else (self._readout.task, self._readout.labels)),
        )

    @classmethod
    def _of(cls, layers: tuple[Layer, ...], readout: Readout | None) -> MLP:
        mlp = cls.__new__(cls)
        mlp._readout = readout
        mlp._set_layers(layers)
        return mlp

    def _replace(self, weights: Sequence[npt.ArrayLike], biases: Sequence[npt.ArrayLike]) -> None:
        layers = checked_layers(weights, biases, self.activations)
        shapes = [layer.weights.shape for layer in layers]
        if shapes != [matrix.shape for matrix in self.weights]:
            raise InputError(f"weights of shapes {shapes} do not fit {self!r}: use from_weights")
        self._set_layers(layers)

    def _set_layers(self, layers: tuple[Layer, ...]) -> None:
        # A new engine each time, so no packed copy can outlive its weights.
        if self._device == "cuda":
            from tensortach.mlp.cuda_engine import CudaEngine

            self._forward = CudaEngine(layers).forward
        else:
            self._forward = backend.active.mlp_engine(layers).forward
        self._layers = layers
