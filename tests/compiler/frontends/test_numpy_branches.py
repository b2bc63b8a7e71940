"""A traced function takes the branches that it takes in NumPy, and sees the same writes and signs, or is refused."""

import collections
import contextlib
import copy
import functools
import numbers
import operator
from collections import abc

import numpy as np
import pytest

import slotwise as sw
from slotwise.compiler.frontends.numpy.trace import trace
from slotwise.compiler.ir.dialects.functions import entry_function
from slotwise.compiler.ir.evaluate.interpreter import evaluate
from tests.support.checks import assert_like_numpy, assert_same, assert_traced_like_numpy, draw, ints, reals

KINDS = (np.ndarray, np.generic, np.floating, np.integer, np.bool_, float, int, bool, numbers.Real, numbers.Integral)
PROTOCOLS = (abc.Iterable, abc.Sized, abc.Sequence, abc.Hashable, abc.Container)
NAMES = ("__len__", "__iter__", "__array__", "dtype", "tolist", "sort", "is_integer", "value", "apply", "tape")
VALUES = [
    *(lambda x: x, np.sum, np.ravel, lambda x: np.allclose(x, x), lambda x: round(x.sum())),
    *(lambda x: x[0, 0], lambda x: x[0, 0, ...], lambda x: x[0, 0, ...] + 1, lambda x: x[0, 0] > 0),
    *(lambda x: x.sum().T, lambda x: np.squeeze(x[0, 0]), lambda x: np.squeeze(x[:1, :1]), lambda x: x[0, 0].imag),
    *(lambda x: np.tensordot(x, x), lambda x: x[0] @ x[0], lambda x: np.where(True, x[0, 0], 0), lambda x: x[x > 0]),
]


@functools.singledispatch
def dispatch(value):
    return "other"


dispatch.register(np.ndarray, lambda value: "array")


def ask_about(value):
    return (
        [isinstance(value, kind) for kind in (*KINDS, *PROTOCOLS)],
        [type(value) in (np.ndarray, np.generic), type(value), value.__class__, dispatch(value)],
        [np.isscalar(value), np.iterable(value) if np.ndim(value) != 1 else None, np.ndim(value)],
        [hasattr(value, name) for name in NAMES] if type(value) not in (int, bool) else None,
    )


@pytest.mark.parametrize("dtype", ["float64", "float32", "int16"])
def test_type_tests_get_numpys_answers(dtype):
    answers, spec = [], sw.Secret((2, 2), dtype, (1, 2))

    def function(x):
        answers.append([ask_about(make(x)) for make in VALUES])
        return x

    trace(function, [spec])
    function(*draw([spec]))
    assert answers[0] == answers[1]


def test_type_is_itself_for_all_else_and_afterwards():
    def function(x):
        class Meta(type):
            pass

        made = type("Made", (), {})
        assert type(made) is type and isinstance(made, type) and not isinstance(x, type) and type([]) is list
        assert type(Meta("Other", (), {})) is Meta and issubclass(Meta, type)
        return x * 2 if type(x) is np.ndarray else x

    assert_traced_like_numpy(function, ints(2))
    assert "type" not in globals()


def test_any_collection_of_arrays_is_taken():
    pair = collections.namedtuple("Pair", "a b")
    assert_traced_like_numpy(lambda x: pair(np.stack(collections.deque(x)), np.stack(pair(*x))), ints(2, 2))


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


def test_in_place_of_assigning_an_attribute():
    assert_traced_like_numpy(lambda x: (operator.setitem(x, ..., x[::-1]), x.reshape(2, 1))[1], ints(2))


def falling_back(attempt):
    def function(x):
        with contextlib.suppress(BaseException):
            return attempt(x)
        return -x

    return function


@pytest.mark.parametrize(
    ("cause", "attempt"),
    [
        ("np.unique cannot run", np.unique),
        ("cannot branch", lambda x: x if x[0] else x + 1),
        ("Python number", lambda x: x * float(x[0])),
        ("ordinary NumPy array", np.asarray),
        ("Python number", lambda x: np.zeros(2).__setitem__(0, x[0]) or x),
        ("strides is not supported", lambda x: x * x.strides[0]),
        ("length of x.mask.", lambda x: x * len(x[x > 0])),
        ("unhashable", lambda x: x * len({x[0]})),
        ("format", lambda x: x * len(f"{x[0]:.1f}")),
        ("shape cannot be assigned", lambda x: setattr(x, "shape", (2, 1)) or x),
    ],
)
def test_a_failure_that_numpy_would_not_have_refuses_though_it_is_caught(cause, attempt):
    with pytest.raises(sw.Error, match=cause) as caught:
        trace(falling_back(attempt), [reals(2)])
    assert caught.value.location.file == __file__


@pytest.mark.parametrize(
    "attempt",
    [
        *(float, bool, lambda x: x.item(), lambda x: len(x[0]), lambda x: [*x.sum()], lambda x: range(x[0])),
        *(lambda x: x[5], lambda x: x.reshape(3), lambda x: x + np.ones(3), lambda x: x.sum(2), lambda x: x.value),
    ],
)
def test_numpys_own_errors_may_be_caught(attempt):
    def function(x):
        try:
            attempt(x)
        except (TypeError, ValueError, IndexError, AttributeError) as error:
            return x * len(type(error).__name__)

    assert_traced_like_numpy(function, reals(2))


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
