"""A NaN or an infinity that a traced function makes itself gives NumPy's result, or a refusal."""

import numpy as np
import pytest
from scipy import special

import slotwise as sw
from tests.support.checks import assert_like_numpy, assert_same, reals

SPECS = reals(3, bound=2), sw.Public(3, "float64", (0, 2))
X, GOOD, BAD = np.array([1, -0.5, 1.5]), np.array([0.5, 1, 2]), np.array([1.0, 0, 2])
MASK = np.array([True, False, True])


@pytest.mark.parametrize(
    ("words", "decide"),
    [
        ("np.nan_to_num meets no NaN", lambda p: np.nan_to_num(p / p, nan=1.0) > 0.5),
        ("np.nan_to_num meets no infinity", lambda p: np.nan_to_num(1 / p, posinf=0.0) > 0.7),
        ("np.nansum meets no NaN", lambda p: np.nansum(p / p) > 0.5),
        ("np.nanargmax meets no NaN", lambda p: np.nanargmax(p * p / p)),
        ("np.argmax meets no NaN", lambda p: (p * p / p).argmax()),
        ("np.median meets no NaN", lambda p: np.median(p / p) > 0),
        ("np.searchsorted meets no NaN", lambda p: np.searchsorted([0.5, 1.5], p / p)),
        ("np.sign meets no NaN", lambda p: np.stack([np.sign(each / each) for each in p])),
        ("np.isclose meets no infinity", lambda p: np.isclose(p, 1 / p)),
        ("np.isclose meets no NaN", lambda p: np.isclose(p / p, p / p, equal_nan=True)),
        ("np.array_equal meets no NaN", lambda p: np.array_equal(p / p, p / p, equal_nan=True)),
        ("np.floor_divide meets no infinity", lambda p: (1 / p) // 1 > 0.5),
        ("np.hypot meets no NaN", lambda p: np.hypot(1 / p, p / p) > 1.5),
        ("np.heaviside meets no NaN", lambda p: np.heaviside(p + 1, 1 / p) > 0.5),
        ("np.interp meets no NaN", lambda p: np.interp([0, 1, 2], [0, 1, 2], 1 / p) > 0.7),
        ("np.gradient meets no NaN", lambda p: np.gradient(1 / p) > -0.6),
        ("a selection by index meets no NaN", lambda p: (1 / p)[2 * (p > 1.5)] > 0.7),
        ("a selection by index meets no NaN", lambda p: np.bincount(2 * (p < 0.7), 1 / p, minlength=3) > 0.7),
    ],
)
def test_a_call_is_refused_where_a_public_one_would_be_misread(words, decide):
    program = sw.compile(lambda x, p: x * decide(p), *SPECS, backend="simulate")
    assert_same(program(X, GOOD), X * decide(GOOD), 1e-3)
    with pytest.raises(sw.Error, match=words) as caught:
        program(X, BAD)
    assert caught.value.location.line == decide.__code__.co_firstlineno


@pytest.mark.filterwarnings("ignore:divide by zero")
@pytest.mark.parametrize(
    "decide",
    [
        lambda p: np.logaddexp(p, -1 / p) > -0.5,
        lambda p: np.logaddexp2(1 / p, 1 / p) > 1.7,
        lambda p: np.logaddexp(1000 * p, 0) < 1500,
        lambda p: special.log_expit(-1000 * p) > -1500,
    ],
)
def test_public_logarithms_are_added_without_overflow(decide):
    program = sw.compile(lambda x, p: x * decide(p), *SPECS, backend="simulate")
    assert_same(program(X, BAD), X * decide(BAD), 1e-3)


def test_a_constant_one_is_refused_when_compiling():
    with pytest.raises(sw.Error, match="isclose meets no infinity"):
        sw.compile(lambda x: np.isclose(x, np.inf), reals(3), backend="simulate")


def test_nan_to_num_replaces_the_infinities_of_a_mask():
    assert_like_numpy(lambda x: np.nan_to_num(np.where(MASK, x, -np.inf), neginf=1.0), reals(3))
    assert_like_numpy(lambda x: np.exp(np.nan_to_num(np.where(MASK, x, -np.inf), copy=False, neginf=0.0)), reals(3))


def test_a_long_public_argmax_passes_over_masked_elements():
    kept = np.arange(600) % 7 > 0
    assert_like_numpy(
        lambda x, p: x * (np.argmax(np.where(kept, p, -np.inf)) / 600), reals(3), reals(600, kind=sw.Public)
    )


@pytest.mark.parametrize(
    "undefined", [lambda x, y: np.log(x), lambda x, y: np.sqrt(x) * y, lambda x, y: np.sin(np.log(x))]
)
def test_isnan_of_what_may_be_nan_is_refused_as_that(undefined):
    with pytest.raises(sw.Error, match="a secret that may be NaN"):
        sw.compile(lambda x, y: np.isnan(undefined(x, y)), reals(4), reals(4), backend="simulate")
