"""Each test of tensors, gradients and modules in tests/python that takes `device`, on the GPU."""

import inspect

import pytest

import test_gradients
import test_modules
import test_tensor
import test_torch_habits
import test_transformer

model = test_modules.model

globals().update(
    (f"{module.__name__}_{name.removeprefix('test_')}", test)
    for module in (test_gradients, test_modules, test_tensor, test_torch_habits, test_transformer)
    for name, test in vars(module).items()
    if name.startswith("test_") and {"device", "model"} & {*inspect.signature(test).parameters}
)

# It writes through NumPy; test_devices.py has the GPU's side of freezing.
del globals()["test_modules_a_frozen_model_packs_once_and_never_goes_stale"]


@pytest.fixture
def device():
    return "cuda"


@pytest.fixture
def each_backend():
    """The CPU's instruction set does not matter here."""


@pytest.fixture(autouse=True)
def _no_large_model_on_the_emulator(request, emulated):
    if emulated and "tutorials_model" in request.node.name:
        pytest.skip("needs a GPU")


@pytest.mark.parametrize(("causal", "padded"), [(False, False), (True, True)])
def test_training_a_transformer_matches_pytorch(causal, padded, emulated):
    shape, steps = ((2, 9), 3) if emulated else ((3, 67), 10)
    test_transformer.check_training(test_transformer.SMALL, shape, causal, padded, "cuda", steps)
