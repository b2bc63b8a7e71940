"""The proofs about curves: each bound holds, wherever the curve is then evaluated."""

import math

import numpy as np
import pytest
from numpy.polynomial import chebyshev
from scipy import special

import slotwise as sw
from slotwise.compiler.approximate import sign
from slotwise.compiler.approximate.chebyshev import ChebyshevSeries
from slotwise.compiler.approximate.curve_bounds import ModulusOfContinuity, bound_image
from slotwise.compiler.approximate.enclosures import Enclosure
from slotwise.compiler.approximate.error_proofs import SeriesProof
from slotwise.compiler.approximate.polynomial_fits import ContinuousFunction, Domain
from tests.support.checks import assert_same, slow, thorough
from tests.support.curves import to_expression

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

SMOOTH = [
    *(np.exp, np.exp2, np.expm1, np.log, np.log2, np.log10, np.log1p, np.sqrt, np.cbrt, np.reciprocal, special.erf),
    *(np.sin, np.cos, np.tan, np.sinh, np.cosh, np.tanh, np.arcsin, np.arccos, np.arctan, np.arcsinh, np.arctanh),
    *(lambda x: np.arccosh(x + 1), lambda x: x**-2.0, lambda x: x**1.5, lambda x: 3**x, np.square),
]
SHARP = [np.abs, np.sign, lambda x: np.where(x > 0.2, np.sqrt(x), x), lambda x: np.fmax(np.log(x), -1)]
BINARY = [np.add, np.subtract, np.multiply, np.divide, np.maximum, np.minimum, lambda a, b: np.where(a < b, a, 2 * b)]
PLACE = 0.30003  # between two nodes


def draw_function(random, depth):
    if not depth:
        scale, shift = random.normal(size=2)
        return lambda x: scale * x + shift
    a, b = draw_function(random, depth - 1), draw_function(random, random.integers(depth))
    unary, binary = random.choice(SMOOTH + 2 * SHARP), random.choice(BINARY)
    return lambda x: binary(unary(a(x)), b(x))


def fit(function, low, high, error):
    return ContinuousFunction(to_expression(function), Domain(low, low, high, high)).fit_within(error, 1023)


@pytest.mark.parametrize("seeds", [range(9), slow(range(9, 60)), thorough(range(60, 1500))])
def test_enclosures_hold_the_values_and_chords_of_random_expressions(seeds):
    bounded = []
    for seed in seeds:
        random = np.random.default_rng(seed)
        curve = to_expression(draw_function(random, 1 + seed % 3))
        starts, widths = random.uniform(-2, 2, 64), 10 ** random.uniform(-4, 0, 64)
        bounds = Enclosure(curve, -2, 3).enclose(np.stack([starts, starts + widths]), 2).taylor.bounds
        values = curve(starts + widths * np.linspace(0, 1, 33)[:, None])
        bounded.append(finite := np.isfinite(bounds[:, 0]).all(axis=0))
        assert np.isfinite(values[:, finite]).all(), seed
        for order in range(3):
            scale = (widths / 32) ** order * math.factorial(order)
            found, (low, high) = np.diff(values, order, axis=0) / scale, bounds[:, order]
            slack = 1e-11 * (1 + np.abs(values).max(axis=0)) / scale + 1e-7 * np.abs(found)
            assert not ((found < low - slack) | (found > high + slack))[:, finite].any(), (seed, order)
    assert np.mean(bounded) > 0.4


@pytest.mark.slow
@pytest.mark.parametrize("function", [*SMOOTH, np.sinc, np.polynomial.Chebyshev(np.ones(12))])
def test_the_taylor_coefficients_up_to_the_fifth_are_the_functions_own(function):
    series = np.polynomial.Chebyshev.interpolate(function, 24, (0.3, 0.7))
    bounds = Enclosure(to_expression(function), 0.3, 0.7).enclose(np.array([[0.5], [0.5 + 1e-10]]), 5).taylor.bounds
    wanted = [series.deriv(order)(0.5) / math.factorial(order) for order in range(6)]
    np.testing.assert_allclose(bounds[:, :, 0], [wanted, wanted], rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    "function",
    [
        np.tanh,
        slow(lambda x: np.sin(200 * x)),
        lambda x: np.abs(x - PLACE),
        slow(lambda x: np.sqrt(x + 1)),
        slow(lambda x: np.where(x > PLACE, x + 0.01, x)),
        lambda x: np.cos(x) + 0.1 * np.exp(-(((x - PLACE) / 1e-6) ** 2)),
    ],
)
def test_the_error_the_image_and_the_change_are_bounded_and_nearly_met(function):
    curve = ContinuousFunction(to_expression(function), Domain(-1, -1, 1, 1))
    x = np.concatenate([np.linspace(-1, 1, 20_001), PLACE + np.linspace(-1e-5, 1e-5, 2001)])
    values, series = function(x), ChebyshevSeries(curve.values).coefficients[:12]
    error = np.abs(chebyshev.chebval(x, series) - values).max()
    assert error <= SeriesProof(curve.enclosure, curve.x, curve.values).bound_error(series, error) <= 1.01 * error
    low, high = bound_image(curve.enclosure)
    assert values.min() - 1e-4 <= low <= values.min() <= values.max() <= high <= values.max() + 1e-4
    modulus = ModulusOfContinuity(curve.enclosure)
    for distance in (1e-7, 1e-3):
        change = np.abs(function(np.minimum(x + distance, 1)) - values).max()
        assert change * (1 - 1e-6) <= modulus(distance) <= 2.2 * change


@pytest.mark.parametrize(
    ("function", "low", "high", "error"),
    [
        (np.sinc, -3, 4, 1e-9),
        slow(lambda x: np.log(x) / (x - 1), 0.2, 3, 1e-9),
        slow(lambda x: x / (1 - np.exp(-x)), -3, 2, 1e-6),
        slow(lambda x: (1 - np.cos(x)) / (x * x), -3, 2, 1e-4),
        slow(lambda x: 1 / np.tanh(x) - 1 / x, -2, 3, 1e-6),
        slow(lambda x: np.where(x != 0, np.sin(abs(x)) / abs(x), 1), -3, 4, 1e-6),
        (lambda x: -x * np.log(x) - (1 - x) * np.log(1 - x), 0, 1, 1e-3),
        slow(lambda x: np.where(np.log(x) > 0, np.log(x), 0), -1, 3, 1e-2),
        slow(lambda x: np.sqrt(x - x * x), 0, 1, 1e-2),
        slow(np.polynomial.Chebyshev(np.ones(40)), -1, 1, 1e-6),
    ],
)
def test_holes_undefined_sides_and_terms_that_cancel_do_not_hinder_a_proof(function, low, high, error):
    x = np.linspace(low, high, 500)[1:-1]
    assert np.abs(fit(function, low, high, error)(x) - function(x)).max() <= error


HIDDEN = {
    "tent": lambda x: np.maximum(1 - 1e6 * np.abs(x - PLACE), 0),
    "gaussian": lambda x: np.exp(-(((x - PLACE) / 1e-6) ** 2)),
    "notch": lambda x: np.tanh(x) - 1 / (1 + ((x - PLACE) * 1e9) ** 2),
    "window": lambda x: np.where((x > PLACE) & (x < PLACE + 1e-9), 1, x),
    "point": lambda x: np.where(x == PLACE, 1, x),
    "pole": lambda x: x + 1e-12 / (x - PLACE),
    "pole of a tangent": lambda x: x + 1e-12 * np.tan(2 * x),
    "gap": lambda x: x + 1e-9 * np.sqrt(np.abs(x - PLACE) - 1e-9),
    "peak beside a kink": lambda x: np.abs(x) + np.exp(-(((x - PLACE) / 1e-6) ** 2)),
}


@pytest.mark.parametrize("name", [*[*HIDDEN][:3], *map(slow, [*HIDDEN][3:])])
def test_what_hides_between_two_nodes_has_no_fit(name):
    assert fit(HIDDEN[name], -1, 1, 1e-3) is None


@pytest.mark.slow
def test_an_oscillation_that_is_flat_at_every_node_has_no_fit():
    assert fit(lambda x: np.cos(65536 * np.arccos(x)), -1, 1, 1e-3) is None


def test_a_pole_between_two_nodes_leaves_no_image():
    assert bound_image(Enclosure(to_expression(HIDDEN["pole"]), -1, 1)) == (-np.inf, np.inf)


def test_a_narrow_peak_is_refused_and_computed_within_the_tighter_bounds_that_are_advised():
    peak = HIDDEN["gaussian"]
    with pytest.raises(sw.Error, match="Give tighter bounds"):
        sw.compile(peak, sw.Secret(9, "float64", (-1, 1)), backend="simulate", tolerance=1e-2)
    x = PLACE + np.linspace(-2e-6, 2e-6, 9)
    program = sw.compile(peak, sw.Secret(9, "float64", (x[0], x[-1])), backend="simulate", tolerance=1e-2)
    assert_same(program(x), peak(x), 1e-2)


@pytest.mark.thorough
def test_a_narrow_peak_made_of_kinks_is_computed_within_wide_bounds():
    tent = HIDDEN["tent"]
    program = sw.compile(tent, sw.Secret(9, "float64", (-1, 1)), backend="simulate", tolerance=1e-2)
    for x in (PLACE + np.linspace(-2e-6, 2e-6, 9), np.linspace(-1, 1, 9)):
        assert_same(program(x), tent(x), 1e-2)


@pytest.mark.slow
def test_the_noise_model_sees_a_long_series_at_its_peak():
    def peak(x):
        return np.exp(-(((x - 0.3015) / 0.006) ** 2))

    approximant = fit(peak, -1, 1, 1e-3).approximant
    assert chebyshev.chebval(approximant.points, approximant.stages[0].coefficients).max() > 0.998


@pytest.mark.slow
@pytest.mark.parametrize("error", [1e-2, 1e-4])
def test_a_composition_for_the_sign_holds_between_the_points_of_its_grid(error):
    def evaluate(stages, x):
        for series in stages:
            x = chebyshev.chebval(x, series)
        return x

    x = np.geomspace(1e-3, 1, 50_000)
    assert np.abs(evaluate(sign.fit_sign(1e-3, error), x) - 1).max() <= error
    x = np.geomspace(error / 10, 1, 50_000)
    assert np.abs(x * evaluate(sign.fit_sign_for_abs(error), x) - x).max() <= error
