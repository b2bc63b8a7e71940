"""Polynomials, without any IR."""

import numpy as np
import pytest
from numpy.polynomial import chebyshev, polynomial

from slotwise.compiler.approximate.polynomial_fits import ContinuousFunction, Domain, fit_step, fit_table
from slotwise.fhe.interpolation import interpolate
from slotwise.fhe.polynomial_evaluation import evaluate_polynomial
from tests.support.curves import to_expression


class Counting:
    """A value is an array and its depth."""

    products = 0

    def mul(self, a, b):
        self.products += 1
        return a[0] * b[0], max(a[1], b[1]) + 1

    def add(self, a, b):
        return a[0] + b[0], max(a[1], b[1])

    def sub(self, a, b):
        return a[0] - b[0], max(a[1], b[1])

    def plus(self, a, constant):
        return a[0] + constant, a[1]

    def weighted_sum(self, values, weights):
        return sum(w * v for w, (v, _) in zip(weights, values, strict=True)), max(depth for _, depth in values) + 1


@pytest.mark.parametrize("basis", [chebyshev.chebval, polynomial.polyval])
@pytest.mark.parametrize("parity", [None, 0, 1])
def test_a_series_takes_the_least_depth_and_few_products(basis, parity):
    x, random = np.linspace(-1, 1, 9), np.random.default_rng(0)
    for degree in (*range(1, 70), 127, 128, 255, 1000, 1023):
        if parity is not None and degree % 2 != parity:
            continue
        coefficients = random.normal(size=degree + 1) * (parity is None or np.arange(degree + 1) % 2 == parity)
        values, depth = evaluate_polynomial(coefficients, (x, 0), counting := Counting(), basis is chebyshev.chebval)
        np.testing.assert_allclose(values, basis(x, coefficients), atol=1e-8)
        assert depth == degree.bit_length()
        assert counting.products <= 2.3 * degree**0.5 + degree.bit_length()


@pytest.mark.parametrize(
    ("function", "low", "high", "error", "depth"),
    [
        (lambda x: 1 / (1 + np.exp(-x)), -8, 8, 1e-3, 4),
        (lambda x: np.maximum(x, 0), -1, 1, 1e-2, 5),
        (lambda x: np.maximum(x, 0), -3, 1.1, 1e-2, 5),
        (lambda x: np.where(x > 1, x - 1, 0.1 * (x - 1)) + 2, -1, 2, 1e-5, 19),
        (np.abs, -1, 1, 1e-7, 28),
        (np.sqrt, 0, 4, 1e-3, 9),
        (np.reciprocal, 0.01, 10, 1e-5, 8),
        (lambda x: np.sin(x) / x, -9, 9, 1e-9, 5),
    ],
)
def test_a_fit_keeps_within_its_error_everywhere(function, low, high, error, depth):
    fit, x = (
        ContinuousFunction(to_expression(function), Domain(low, low, high, high)).fit_within(error, 1023),
        np.linspace(low, high, 20_000),
    )
    assert np.abs(fit(x) - function(x)).max() <= error
    assert fit.depth == depth


@pytest.mark.parametrize(("gap", "error", "depth"), [(0.1, 0.1, 4), (1e-2, 1e-3, 10), (1e-5, 1e-6, 23)])
def test_a_step_is_flat_outside_its_rise_and_bounded_within(gap, error, depth):
    fit, x = fit_step(Domain(-1, -1, 1, 1), -gap, gap, error), np.geomspace(gap, 1, 20_000)
    assert max(np.abs(fit(x) - 1).max(), np.abs(fit(-x)).max()) <= error
    assert np.abs(fit(np.linspace(-gap, gap, 999)) - 0.5).max() <= 0.5 + error
    assert fit.depth == depth


@pytest.mark.parametrize("count", [2, 3, 16, 200])
def test_a_table_of_floats_is_met_without_swinging(count):
    values = np.random.default_rng(0).uniform(-9, 9, count)
    fit = fit_table(-5, values, 1e-6)
    np.testing.assert_allclose(fit(np.arange(count) - 5.0), values, atol=1e-6)
    assert np.abs(fit(np.linspace(-5, count - 6, 5000))).max() < 40


@pytest.mark.parametrize("prime", [12289, 2**61 - 1])
def test_a_table_of_integers_is_interpolated_exactly(prime):
    table = np.random.default_rng(0).integers(-999, 999, 40)
    coefficients = interpolate(-7, table, prime).astype(object)
    assert (polynomial.polyval(np.arange(-7, 33).astype(object), coefficients) % prime == table % prime).all()
