"""`np.piecewise` gives its functions only the chosen elements."""

import numpy as np
import pytest

import slotwise as sw
from tests.support.checks import assert_traced_like_numpy, ints, reals, slow

MASK = np.arange(9) % 3 == 0


def by_sign(piece):
    return lambda x: np.piecewise(x, [x > 0], [piece, piece])


@pytest.mark.parametrize(
    "function",
    [
        by_sign(lambda v: v - v.mean()),
        by_sign(lambda v: v * np.sum(v)),
        by_sign(lambda v: 3),
        by_sign(lambda v: np.where(v > 0.5, v, 1) + np.clip(v, -0.2, 0.2) + v.clip(max=0) + np.ones_like(v)),
        slow(by_sign(lambda v: np.polyval([1, 2], v) + np.polynomial.Polynomial([1, 2, 3])(v) + np.poly1d([2, 1])(v))),
        slow(by_sign(lambda v: np.interp(v, [-1, 0, 1], [0, 2, 1]) + np.sinc(v) + np.round(v) + v.copy() ** 2)),
        slow(by_sign(lambda v: np.select([v > 0.5, v < -0.5], [v, 2], 1) + sw.take([4, 5], (v > 0.3).astype(int)))),
        lambda x: np.piecewise(x, [MASK, MASK & False], [np.cumsum, np.max, lambda v: v[::-1]]),
        lambda x: np.piecewise(x, x > 0, [lambda v, k: v * k], 2),
        lambda x: np.piecewise(x[0], [x[0] > 0, x[0] < -0.5], [np.exp, 2, np.negative]),
        lambda x: np.piecewise(x.reshape(3, 3), [x.reshape(3, 3) > 0], [lambda v: v - v.sum(), 1]),
        lambda x: np.piecewise(x.reshape(3, 3), x.reshape(3, 3) > 0, [1, lambda v: v - v.sum(0), 3]),
    ],
)
def test_piecewise_is_numpys(function):
    assert_traced_like_numpy(function, reals(9))


@pytest.mark.parametrize("piece", [np.cumsum, np.max, len, lambda v: v[::-1], lambda v: v * np.arange(4)])
def test_a_piece_that_depends_on_which_elements_are_chosen_is_refused(piece):
    with pytest.raises(sw.Error, match=r"length of x\[mask\]"):
        sw.compile(by_sign(piece), ints(4), backend="simulate")
