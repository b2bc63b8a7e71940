"""Evaluating a series in the fewest levels, and interpolating a table modulo a prime."""

import numpy as np
import pytest
from numpy.polynomial import chebyshev, polynomial

from slotwise.fhe.interpolation import interpolate
from slotwise.fhe.polynomial_evaluation import evaluate_polynomial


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


@pytest.mark.parametrize("prime", [12289, 2**61 - 1])
def test_a_table_of_integers_is_interpolated_exactly(prime):
    table = np.random.default_rng(0).integers(-999, 999, 40)
    coefficients = interpolate(-7, table, prime).astype(object)
    assert (polynomial.polyval(np.arange(-7, 33).astype(object), coefficients) % prime == table % prime).all()
