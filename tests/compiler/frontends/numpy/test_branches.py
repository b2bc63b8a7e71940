"""A traced function takes the branches that it takes in NumPy, or is refused."""

import collections
import contextlib
import functools
import numbers
from collections import abc

import numpy as np
import pytest

import slotwise as sw
from slotwise.compiler.frontends.numpy.trace import trace
from tests.support.checks import assert_traced_like_numpy, draw, ints, reals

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
