"""Comparisons and roundings of floats that come from integers give what NumPy does, whatever the tolerance."""

import numpy as np
import pytest

import slotwise as sw
from slotwise.compiler.approximate.exact_decisions import make_decisions_exact
from slotwise.compiler.ir.building.decisions import find_decisions
from slotwise.compiler.ir.dialects.functions import entry_function, only_generic, secret_values
from slotwise.compiler.ir.evaluate.interpreter import evaluate
from tests.support.checks import assert_same, slow, thorough
from tests.support.normal_form import trace_normalized

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

WEIGHTS = np.array([0.25, -0.5, 1.5, 0.125])


def spec_of(x, kind=sw.Secret):
    return kind(x.shape, x.dtype, (x.min(), x.max()))


def rewrite(function, specs):
    """Returns the function after the rewriting, and the decisions on floats that are left."""
    module = trace_normalized(function, *specs).module
    make_decisions_exact(entry := entry_function(module), specs, [], 1e-2)
    module.verify()
    return entry, find_decisions(only_generic(entry).body.block, secret_values(entry))


def assert_exact(function, specs, *inputs):
    entry, left = rewrite(function, specs)
    assert not left
    for arguments in inputs:
        wanted = function(*arguments)
        pairs = zip(evaluate(entry, arguments), wanted if isinstance(wanted, tuple) else [wanted], strict=True)
        for number, (got, expected) in enumerate(pairs):
            np.testing.assert_array_equal(got, expected, f"result {number}")


def last_bits(n):
    """At some integer, each differs from what another order of the ops would give."""
    return n / 10 > 0.3, n * 0.1 > 0.3, n / 49 == 1, n / 10 != 0.7, n / 100 * 100 >= 29, n * 0.1 * 3 > 0.9


ONE_INTEGER = {
    "last bits": last_bits,
    "curves": lambda n: (np.sqrt(n) > 3, np.log(n) <= 2, n / (n + 101) > 0.2, np.sin(n / 40) > 0.5),
    "windows": lambda n: (abs(n / 100 - 0.5) < 0.1, np.isclose(n / 100, 0.5)),
    "select": lambda n: np.where(n > 3, n / 10, 1.0) >= np.array([[0.1], [0.4], [0.7], [0.9]]),
    "edges": lambda n: (np.digitize(n / 100, [0.1, 0.3, 0.7]), np.histogram(n / 100, 5, (0, 1))[0]),
    "roundings": lambda n: (np.floor(n / 49), np.ceil(n / -7), np.rint(n / 4), (n / 3).astype(int)),
    "divisors": lambda n: np.floor(n / np.array([[49], [10], [-3]])),
    "in a row": lambda n: np.floor(n / 3) / 7 > 1,
    "never": lambda n: (n / 10 > 100, np.floor(n / 1e4 + 0.5)),
}


@pytest.mark.parametrize("ends", [(-50, 100), slow((0, 700))])
@pytest.mark.parametrize("name", [*[*ONE_INTEGER][:3], *map(slow, [*ONE_INTEGER][3:])])
def test_a_function_of_one_integer_is_decided_as_in_numpy(name, ends):
    n = np.arange(ends[0], ends[1] + 1)
    assert_exact(ONE_INTEGER[name], [spec_of(n)], [n])


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["int16", "uint8"])
def test_a_narrow_integer_is_followed_through_its_own_ops(dtype):
    n = np.arange(200).astype(dtype)
    assert_exact(lambda n: np.sqrt(n / 7) + (n > 2) * 0.1 > n % 5, [spec_of(n)], [n])


def test_a_single_element_keeps_its_last_bit_too():
    assert_exact(last_bits, [sw.Secret((), "int64", (0, 60))], *([np.asarray(n)] for n in (3, 7, 29, 49)))


def test_a_threshold_is_found_in_a_range_too_wide_to_list():
    n = np.array([0, 3 * 10**11 - 1, 3 * 10**11, 3 * 10**11 + 1, 10**12])
    assert_exact(lambda n: (n / 1e12 > 0.3, np.sqrt(n) >= np.sqrt(3e11)), [spec_of(n)], [n])


@pytest.mark.parametrize("kind", [sw.Secret, slow(sw.Public)])
def test_fractions_of_two_integers_are_decided_exactly(kind):
    def decide(a, b):
        ratios = a / b > 0.3, a / b >= 1 / 3, 100 * a / b <= 75, a / -b < 0.5, a / b > b / (b + 1)
        roundings = np.floor(a / b), np.rint(a / b), (a / b).astype(int), np.ceil(a / 4 + b / 8)
        return a / 4 > b / 3, a / 4 == b / 3, a / 4 + b / 8 > np.pi, a.astype(float) > b, *ratios, *roundings

    a, b = (each.ravel() for each in np.mgrid[-12:13, 1:13])
    assert_exact(decide, [spec_of(a), spec_of(b, kind)], [a, b])


@pytest.mark.slow
@pytest.mark.parametrize("most", [4, 600])
def test_sums_and_extremes_on_a_lattice_are_decided_exactly(most):
    def decide(x):
        means = x.mean(1) > 2.25, x > x.mean(), x.var(1) > 1.5 if most < 9 else x.sum() / 10 > 0.3
        extremes = (x / 1024).max(1) > 0.003, abs(x[0] / 1024 - x[1] / 512) >= 1 / 512
        return *means, *extremes, x @ WEIGHTS >= 0.5, np.argmax(x / 1000, 1), np.argmin(x.mean(0))

    inputs = np.random.default_rng(0).integers(0, 5, (3, 1, 40, 4))
    assert_exact(decide, [sw.Secret((40, 4), "int64", (0, most))], *inputs)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x @ np.sqrt([2, 3, 5, 7]) > 5,
        lambda x: x[0] / x[1] > 0.5,
        lambda x: x @ np.array([1e4, 1e-4, 1, 1]) > 5,
    ],
)
def test_real_weights_a_divisor_that_may_be_zero_and_too_fine_a_lattice_stay_floats(function):
    assert rewrite(function, [sw.Secret(4, "int64", (0, 9))])[1]


@pytest.mark.parametrize("backend_name", ["simulate", thorough("seal")])
def test_a_ratio_is_right_beside_its_threshold(backend_name):
    n = np.array([4999, 5000, 5001, 5002], "int16")
    program = sw.compile(lambda n: n / 10_000 > 0.5, sw.Secret(4, "int16", (0, 10_000)), backend=backend_name)
    assert_same(program(n), n / 10_000 > 0.5, 0)
    assert program.stats["depth"] <= 16


@pytest.mark.slow
@pytest.mark.parametrize("function", [lambda a, b: a / b > 0.5, lambda a, b: np.floor(a / 4 + b / 8)])
def test_a_loose_tolerance_blurs_no_decision(function):
    a, b = (each.ravel() for each in np.mgrid[0:8, 1:8])
    assert_same(
        sw.compile(function, spec_of(a), spec_of(b), tolerance=0.2, backend="simulate")(a, b), function(a, b), 0.2
    )


@pytest.mark.slow
def test_a_threshold_beyond_the_samples_is_not_forgotten():
    spec, samples = sw.Secret(2, "int64"), [[np.array([0, 100])]]
    program = sw.compile(lambda n: n + (n / 1e6 < 5e-4), spec, samples=samples, backend="simulate")
    assert program([0, 100]).tolist() == [1, 101]
    with pytest.raises(sw.Error):
        program([0, 600])


@pytest.mark.slow
def test_a_rounding_takes_its_range_from_the_samples_if_the_bounds_are_too_wide():
    spec, samples = sw.Secret(9, "int64", (0, 10**6)), [[np.arange(0, 99, 11)]]
    program, n = sw.compile(lambda n: np.floor(n / 49), spec, samples=samples, backend="simulate"), np.arange(45, 54)
    assert_same(program(n), np.floor(n / 49), 1e-3)


@pytest.mark.slow
def test_a_range_too_wide_for_an_exact_comparison_is_refused_and_both_ways_out_work():
    def compile_for(dtype, most):
        return sw.compile(lambda n: n.sum(1) / 1e9 > 5e-6, sw.Secret((2, 2), dtype, (0, most)), backend="seal")

    with pytest.raises(sw.Error, match="narrower range, or pass them as floats"):
        compile_for("int64", 10**9)
    assert compile_for("int64", 10**4).simulate([[4000, 1000], [1, 5000]]).tolist() == [False, True]
    assert compile_for("float64", 10**9).simulate([[0, 0], [0, 1e8]]).tolist() == [False, True]
