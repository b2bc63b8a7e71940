"""Fits of functions, steps and tables, without any IR."""

import numpy as np
import pytest

from slotwise.compiler.approximate.polynomial_fits import ContinuousFunction, Domain, fit_step, fit_table
from tests.support.curves import to_expression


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


@pytest.mark.parametrize("count, threshold, depth", [(100, 0, 9), (100, 2, 10), (100, 99, 9), (100, 50, 12)])
def test_a_step_near_an_end_of_its_range_is_shallower(count, threshold, depth):
    fit = fit_step(Domain(-0.3, 0, count, count + 0.3), threshold + 0.15, threshold + 0.85, 1e-5)
    x = np.linspace(-0.3, count + 0.3, 200_001)
    is_clear = np.abs(x - threshold - 0.5) >= 0.35
    assert fit.depth == depth
    assert np.abs(fit(x) - (x > threshold + 0.5))[is_clear].max() <= 1e-5
    assert np.abs(fit(x) - 0.5).max() <= 0.5 + 1e-5
