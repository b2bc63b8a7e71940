"""Random chains of moves and sums, laid out and packed in each way."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.lib.stride_tricks import sliding_window_view

from slotwise.compiler.frontends.numpy.trace import trace
from slotwise.compiler.ir.dialects.functions import entry_function
from slotwise.compiler.ir.dialects.syntax import context
from slotwise.compiler.ir.evaluate.interpreter import evaluate
from slotwise.compiler.layout.hoist_conversions import HoistConversions
from slotwise.compiler.layout.layout_propagation import LayoutPropagation
from slotwise.compiler.layout.layout_search import LayoutSearch
from slotwise.compiler.normalize.merge_linear_maps import MergeLinearMaps
from slotwise.compiler.pack.implement_shift_network import ImplementShiftNetwork
from slotwise.compiler.pack.to_ciphertext_tensors import ToCiphertextTensors
from slotwise.compiler.parameters.to_rlwe import ToRlwe
from slotwise.compiler.pipeline import NORMALIZATION_PASSES
from tests.support.checks import assert_like_numpy, assert_same, draw, ints, reals, samples


def draw_step(data, x):
    """A random function of one array, which takes arrays of the shape of `x`."""
    axis = data.draw(st.integers(0, x.ndim - 1))
    size, shift = x.shape[axis], data.draw(st.integers(-9, 9))
    weights = np.random.default_rng(size).integers(-2, 3, (size, data.draw(st.integers(1, 12))))
    part = (slice(None),) * axis + (
        slice(data.draw(st.integers(0, size - 1)), None, data.draw(st.sampled_from([1, 2, -1]))),
    )
    order = data.draw(st.permutations(range(x.ndim)))
    steps = [
        lambda x: np.roll(x, shift, axis) + x,
        lambda x: x[part],
        lambda x: x.transpose(order),
        lambda x: x.reshape(x.shape[::-1]) - x.T,
        lambda x: x.reshape(size, -1),
        lambda x: x.sum(axis, keepdims=True),
        lambda x: shift - x.sum(axis, keepdims=True) + x,
        lambda x: np.tensordot(x, weights, (axis, 0)),
        lambda x: np.concatenate([x, x[part] * 2], axis),
        lambda x: np.pad(x, 1),
        lambda x: sliding_window_view(x, min(size, 2), axis).sum(-1),
        lambda x: x * np.flip(x, axis),
        lambda x: (
            np.moveaxis(x, axis, 0).reshape(size, -1)[:, :9] @ x.reshape(-1, size)[:1].repeat(min(9, x.size // size), 0)
        ),
    ]
    return data.draw(st.sampled_from(steps))


def draw_chain(data, most_steps=4):
    shape = tuple(data.draw(st.lists(st.integers(1, 9), min_size=1, max_size=3)))
    steps, x = [], np.zeros(shape, "int64")
    for _ in range(data.draw(st.integers(1, most_steps))):
        steps.append(draw_step(data, x))
        x = steps[-1](x)

    def program(x):
        for step in steps:
            x = step(x)
        return x

    return program, shape


@pytest.mark.slow
@settings(max_examples=150)
@given(st.data(), st.sampled_from([4, 16, 128, 1024]), st.sampled_from(["search", "propagate", "hoist", "networks"]))
def test_random_programs_pack_correctly_at_any_slot_count(data, slots, strategy):
    program, shape = draw_chain(data)
    module = trace(program, [spec := ints(*shape, bound=3, dtype="int64")]).module
    laying_out = {
        "search": [MergeLinearMaps(), LayoutSearch(slots)],
        "propagate": [LayoutPropagation(slots)],
        "hoist": [LayoutPropagation(slots), HoistConversions(slots)],
        "networks": [LayoutPropagation(slots), ImplementShiftNetwork(slots)],
    }
    for each in (*NORMALIZATION_PASSES, *laying_out[strategy], ToCiphertextTensors(slots), ToRlwe("bgv")):
        each.apply(context(), module)
    module.verify()
    (x,) = draw([spec])
    assert_same(evaluate(entry_function(module), [x])[0], program(x), 0)


@pytest.mark.slow
@settings(max_examples=25)
@given(st.data(), st.sampled_from(["bgv", "bfv", "ckks"]))
def test_random_programs_run_encrypted(data, scheme):
    program, shape = draw_chain(data, most_steps=3)
    spec = reals(*shape) if scheme == "ckks" else ints(*shape, bound=3, dtype="int64")
    assert_like_numpy(program, spec, backend="seal", scheme=scheme, samples=samples([spec]))
