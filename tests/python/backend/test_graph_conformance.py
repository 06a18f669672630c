"""The C graph engine agrees with the NumPy executor on random nodes, at any strides and sizes."""

import dataclasses
import os
import random

import numpy as np
import pytest

import tensortach as tt
from programs import Draft
from random_layouts import BATCH, LENGTH
from random_nodes import ADD_NODE, random_draft
from tensortach import backend
from tensortach.backend.numpy_backend import NumpyBackend
from tensortach.backend.numpy_graph.nodes import RUN
from tensortach.backend.program import Requirement
from tensortach.backend.protocol import PRECISIONS
from tensortach.backend.sizes import Sizes
from tensortach.base.errors import UnsupportedModelError

# For a longer search, set RANDOM_PROGRAMS to the number of programs of each kind.
SEEDS = range(int(os.environ.get("RANDOM_PROGRAMS", "12")))
# About enough values for three threads to share a stage.
MANY_VALUES = 500_000


@pytest.fixture
def isas(core):
    """The ISAs that run here. The test may change the ISA and the thread count."""
    default, threads, found = core.get_isa(), tt.get_num_threads(), []
    for isa in ("portable", "avx2", "avx512", "neon"):
        try:
            core.set_isa(isa)
        except UnsupportedModelError:
            continue
        found.append(isa)
    yield found
    core.set_isa(default)
    tt.set_num_threads(threads)


def axes_to_try(program, chance, is_large):
    """Sizes in no order, since one session serves them all. Some axes are 0 or 1."""
    found = [(chance.randint(2, 14), chance.randint(2, 20)), (1, chance.randint(0, 2))]
    found.append((chance.choice([0, 2, 49]), chance.randint(0, 1)))
    if is_large:
        axes = [chance.randint(1, 3), chance.randint(1, 3)]
        grown = chance.choice([[0], [0, 1], [1]])
        while max(axes) < 3000 and _values(program, axes) < MANY_VALUES:
            axes[chance.choice(grown)] *= 2
            axes[chance.choice(grown)] += 1
        found.append(tuple(axes))
    return chance.sample(found, len(found))


def _values(program, axes):
    sizes = Sizes(program, axes)
    return sum(np.prod(sizes.shape(tensor.shape)) for tensor in program.tensors)


def outputs_of(engine, program, axes, arrays, precision):
    """The outputs start as ones, so a write into a gap between a view's values shows."""
    sizes = Sizes(program, axes)
    tensors = (program.tensors[index] for _, index in program.outputs)
    out = tuple(np.ones(sizes.shape(shape), dtype) for _, dtype, shape in tensors)
    engine.call(*arrays, precision=precision, out=out)
    return out


def assert_close(ours, wanted, error, case):
    if wanted.dtype != np.float32:
        np.testing.assert_array_equal(ours, wanted, err_msg=case)
    else:
        np.testing.assert_allclose(ours, wanted, error, error, err_msg=case)


def test_every_kind_has_random_nodes():
    assert set(ADD_NODE) == set(RUN)


@pytest.mark.parametrize("kind", ADD_NODE)
def test_random_nodes_agree_with_numpy_and_threads_change_no_bit(core, isas, kind):
    for seed in SEEDS:
        chance = random.Random(f"{kind} {seed}")
        draft = random_draft(kind, chance)
        program = draft.program()
        engine, reference = (b.graph_engine(program) for b in (backend.active, NumpyBackend()))
        precision = PRECISIONS[seed % 3]
        # A last bit of one step's state can move an int8 input of the next step by a whole unit.
        error = 2e-2 if (kind, precision) == ("recurrent", "int8") else 5e-5
        for axes in axes_to_try(program, chance, is_large=seed % 4 == 0):
            call = (program, axes, draft.feed(program, axes), precision)
            wanted = outputs_of(reference, *call)
            for isa in isas:
                core.set_isa(isa)
                tt.set_num_threads(1)
                alone = outputs_of(engine, *call)
                tt.set_num_threads(3)
                shared = outputs_of(engine, *call)
                case = f"seed {seed}, sizes {axes}, {isa}, {precision}"
                for one, several, right in zip(alone, shared, wanted, strict=True):
                    assert_close(one, right, error, case)
                    assert one.tobytes() == several.tobytes(), case


@pytest.mark.usefixtures("core")
@pytest.mark.parametrize("shortest", [0, 12])
def test_leaving_out_padding_changes_no_result(shortest):
    """A model that refuses the shorter lengths runs whole."""
    draft = Draft("batch", "length")
    draft.requirements.append(Requirement(shortest, LENGTH, "too short"))
    x, mask = draft.input("x", (BATCH, LENGTH, 3)), draft.input("mask", (BATCH, LENGTH))
    repeated = mask._replace(shape=x.shape, strides=(*mask.strides, 0))
    kept = draft.node("elementwise", [x, repeated], [draft.tensor(x.shape)], (), ["mul", 0, 1])
    columns = kept._replace(shape=(BATCH, 3, LENGTH), strides=(kept.strides[0], 1, 3))
    draft.node("reduce", [columns], [draft.output("y", (BATCH, 3))], (), ["sum"])
    engine = backend.active.graph_engine(dataclasses.replace(draft.program(), padding_mask=1))
    generator = np.random.default_rng(0)
    for batch, length in [(9, 40), (1, 13), (0, 12), (50, 30)]:
        x = generator.integers(-9, 9, (batch, length, 3))
        mask = np.arange(length) < generator.integers(0, length + 1, (batch, 1))
        mask = mask * generator.choice([1, 1, 1, 0, 0.5], mask.shape)
        np.testing.assert_array_equal(engine.call(x, mask), (x * mask[..., None]).sum(axis=1))
