"""A write to a traced array is seen through the same views as in NumPy."""

import copy
import operator

import numpy as np
import pytest

from tests.support.checks import assert_like_numpy, assert_traced_like_numpy, ints, reals

MAYBE_VIEWS = [
    *(lambda x: x.conj(), lambda x: x.conjugate(), np.conj, np.positive, np.real, np.real_if_close, np.squeeze),
    *(lambda x: np.diff(x, 0), lambda x: np.polyder(x, 0), lambda x: np.nan_to_num(x, False), np.nan_to_num, np.round),
    *(lambda x: x.astype(x.dtype, copy=False), lambda x: x.astype(x.dtype), copy.copy, np.ravel, np.flip),
    *(lambda x: x.flat, lambda x: x.flat[:2], lambda x: x.flatten(), lambda x: np.broadcast_to(x, (2, 4))),
    *(lambda x: np.split(x, 2)[0], lambda x: np.diagonal(x.reshape(2, 2)), lambda x: np.roll(x, 0), np.atleast_2d),
]


@pytest.mark.parametrize("make", MAYBE_VIEWS)
def test_a_later_write_is_seen_just_where_numpy_shares_memory(make):
    def function(x):
        before = make(x)
        x[0] = 11
        return before[...] * 1, np.array(before is x)

    assert_traced_like_numpy(function, ints(4))


def writes_through_flat(x):
    x.T.flat[::3] += 1
    return x


def writes_constants_after_their_use(x):
    weights, index = np.array([1, 2]), np.array([1, 0])
    used, (_, view) = x[index] * weights, np.broadcast_arrays(x, weights)
    weights[0], index[0] = 5, 0
    return used, x * view


def writes_in_callbacks(x):
    buffer = np.zeros_like(x[0])
    rows = np.apply_along_axis(lambda row: np.add(row, 1, out=buffer), 1, x)
    return rows, np.piecewise(x, [x > 0], [lambda v: operator.imul(v, 2), 1]), x


@pytest.mark.parametrize("function", [writes_through_flat, writes_constants_after_their_use, writes_in_callbacks])
def test_writes_reach_what_they_reach_in_numpy(function):
    assert_traced_like_numpy(function, ints(2, 2))


def test_reshape_stands_for_assigning_to_shape():
    assert_traced_like_numpy(lambda x: (operator.setitem(x, ..., x[::-1]), x.reshape(2, 1))[1], ints(2))


def test_a_scalar_is_never_written_through_a_view_but_an_array_of_rank_0_is():
    def function(x):
        total, chosen = x.sum(), np.where(True, x[0], x[1])
        view, alias = total.reshape(1), chosen
        view += 5
        chosen += 1
        return total, view, alias

    assert_like_numpy(function, ints(3, dtype="int64"))


def test_an_argument_of_rank_0_can_be_assigned_to_but_a_computed_scalar_cannot():
    def function(x):
        clipped, doubled = x.copy(), 2 * x
        clipped[clipped < 0] = 0
        clipped[...] += 1
        try:
            doubled[doubled < 0] = 0
        except TypeError:
            doubled = -doubled
        return clipped, doubled

    assert_traced_like_numpy(function, reals())
