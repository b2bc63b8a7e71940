"""A public zero keeps its sign, and asking for that of a secret one is refused."""

import numpy as np
import pytest

import slotwise as sw
from slotwise.compiler.frontends.numpy.trace import trace
from slotwise.compiler.ir.dialects.functions import entry_function
from slotwise.compiler.ir.evaluate.interpreter import evaluate
from tests.support.checks import assert_like_numpy, assert_same, reals

ZEROS = np.array([-0.0, 0.0, -0.0, 0.0])


SIGNED = [
    *(
        lambda w: ZEROS,
        lambda w: w,
        lambda w: -w,
        lambda w: w * 0,
        lambda w: w * -0.0,
        lambda w: w + 0,
        lambda w: 0 - w,
    ),
    *(lambda w: w - ZEROS, lambda w: -np.zeros_like(w), lambda w: np.concatenate([w[2:], ZEROS[::2]])),
    *(lambda w: np.stack([-v * 0 for v in w]), lambda w: w[:, None].sum(1), lambda w: np.fmod(w, 1), lambda w: w % -1),
]


def test_public_zeros_keep_their_signs():
    def function(x, w):
        zeros = np.stack([make(w) for make in SIGNED])
        return np.copysign(x, zeros), x + np.signbit(zeros), x + np.tanh(1 / zeros), np.copysign(x, -0.0)

    specs = sw.Secret(4, "float64", (0.25, 1)), reals(4, bound=2, kind=sw.Public)
    arguments = np.full(4, 0.5), np.array([0.0, -0.0, -2, 2])
    program = sw.compile(function, *specs, backend="simulate", tolerance=0.01)
    with np.errstate(divide="ignore"):
        assert_same(program(*arguments), function(*arguments), 0.01)


def test_an_angle_on_the_axis_goes_by_the_sign_of_zero():
    def function(x):
        return np.arctan2([0.0, -0.0, -0.0, 1.0], x)

    x = np.array([-1.0, -1.0, 1.0, -1.0])
    assert_same(evaluate(entry_function(trace(function, [reals(4)]).module), [x])[0], function(x), 1e-9)


@pytest.mark.parametrize(
    ("refused", "advised"),
    [
        (lambda x: np.copysign(2, -(x * 0)), lambda x: np.copysign(2, -x)),
        (lambda x: np.signbit(np.where(x > 0, -0.0, 1)), lambda x: np.signbit(np.where(x > 0, -1.0, 1))),
    ],
)
def test_the_sign_of_a_secret_zero_is_refused(refused, advised):
    spec = sw.Secret(2, "float64", (1, 2))
    with pytest.raises(sw.Error, match="sign of a secret zero"):
        trace(refused, [spec])
    assert_like_numpy(advised, spec, tolerance=0.01)
