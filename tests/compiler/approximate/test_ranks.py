"""Sorts and argmaxes of computed floats, which count comparisons into ranks, for a client that has only the bundle."""

from functools import cache

import numpy as np
import pytest

import slotwise as sw
from tests.support.checks import assert_same, slow, thorough
from tests.support.jobs import best_match
from tests.support.unusual_inputs import count_refusals, deploy, deploy_in_the_clear

TOLERANCE = 0.02
SIZE = 7


def argsort(x):
    return np.argsort(x, kind="stable")


SELECTIONS = {
    "argsort": argsort,
    "least_three": lambda x: argsort(x)[:3],
    "sort": np.sort,
    "median": np.median,
    "quantile": lambda x: np.quantile(x, 0.9),
    "argmax": np.argmax,
    "argmin": np.argmin,
}


@cache
def compile_selection(name, backend="simulate"):
    """The values are sums, so no code can compare them exactly."""
    spec = sw.Secret(SIZE, "float64", (-1, 1))
    return sw.compile(lambda x: SELECTIONS[name]((x + x) / 2), spec, tolerance=TOLERANCE, backend=backend)


def draw_with_ties(rng):
    """Returns values that are equal or the tolerance apart, and some at the ends of their range."""
    return rng.choice([-1, 1, 0.25, 0.25 + TOLERANCE, 0.25 + 2 * TOLERANCE], SIZE)


def assert_right_but_for_near_ties(name, result, x):
    expected = SELECTIONS[name](x)
    if result.dtype.kind == "f":
        assert np.abs(result[..., None] - x).min(-1).max() <= TOLERANCE or name == "quantile"
        assert_same(result, expected, TOLERANCE)
    else:
        assert len(np.unique(result)) == result.size
        assert np.abs(x[result] - x[expected]).max() < TOLERANCE


@pytest.mark.parametrize("name", [name if name in ("least_three", "median") else slow(name) for name in SELECTIONS])
def test_equal_values_keep_their_order(name):
    program, rng = compile_selection(name), np.random.default_rng(0)
    for call in (program, deploy_in_the_clear(program)):
        for x in (np.ones(SIZE), *(draw_with_ties(rng) for _ in range(4))):
            assert_same(call(x), SELECTIONS[name](x), TOLERANCE)


@pytest.mark.parametrize("name", [name if name == "least_three" else slow(name) for name in SELECTIONS])
def test_crowded_values_are_right_or_refused(name):
    call, rng, refusals = deploy_in_the_clear(compile_selection(name)), np.random.default_rng(1), 0
    for spread in (spreads := np.geomspace(1e-5, 0.3, 40)):
        x = rng.uniform(-0.5, 0.5) + spread * rng.uniform(-1, 1, SIZE)
        try:
            assert_right_but_for_near_ties(name, call(x), x)
        except sw.Error as error:
            assert "not clear which one wins" in error.cause
            refusals += 1
    assert 0 < refusals < len(spreads) / 2


def test_near_ties_away_from_the_wanted_positions_are_not_refused():
    call = deploy_in_the_clear(compile_selection("median"))
    for gap in np.geomspace(1e-5, TOLERANCE, 20):
        assert_same(call([-0.5, -0.5 + gap, -0.5 + 2 * gap, 0.1, 0.5, 0.5 + gap, 0.5 + 2 * gap]), 0.1, TOLERANCE)


@pytest.mark.slow
@pytest.mark.parametrize("before", [lambda x: x * x, lambda x: np.tanh(x + x[::-1] / 2)])
def test_a_typical_sort_is_seldom_refused(before):
    program = sw.compile(
        lambda x: argsort(before(x)), sw.Secret(12, "float64", (-1, 1)), tolerance=0.05, backend="simulate"
    )
    inputs = np.random.default_rng(2).uniform(-1, 1, (100, 12))
    assert count_refusals(program, inputs) <= 2


@pytest.mark.slow
def test_each_row_of_a_batch_is_refused_by_itself():
    def medians(x):
        return np.median(x + x, axis=1)

    program = sw.compile(medians, sw.Secret((3, 5), "float64", (-1, 1)), tolerance=TOLERANCE, backend="simulate")
    call, x = deploy_in_the_clear(program), np.tile([0.9, -0.5, 0.0, 0.0, -0.9], (3, 1))
    causes = set()
    for gap in np.geomspace(1e-5, TOLERANCE, 60):
        x[1, 2:4] = gap, 0
        try:
            assert_same(call(x), medians(x), TOLERANCE)
        except sw.Error as error:
            causes.add(error.cause[:9])
    assert causes == {"in row 1,"}


@pytest.mark.slow
def test_a_sorted_value_keeps_the_range_of_its_elements():
    def root(x):
        return np.sqrt(np.median(x * x) + 0.1)

    program = sw.compile(root, sw.Secret(5, "float64", (-1, 1)), tolerance=TOLERANCE, backend="simulate")
    x = np.array([0.9, -0.2, 0.5, 0, -0.7])
    assert_same(deploy_in_the_clear(program)(x), root(x), TOLERANCE)
    assert [each.kind for each in program._bundle.signature.checks.witnesses] == ["tie"]


@pytest.mark.parametrize("name", [slow("argmax"), thorough("least_three"), thorough("median")])
def test_noise_does_not_break_a_tie(name):
    call, rng = deploy(compile_selection(name, "lattigo")), np.random.default_rng(3)
    for x in (np.ones(SIZE), draw_with_ties(rng), draw_with_ties(rng)):
        assert_same(call(x), SELECTIONS[name](x), TOLERANCE)


@pytest.mark.slow
def test_the_best_of_a_hundred_matches_fits_a_ring_without_bootstrapping():
    job = best_match(100, 384)
    spec = sw.Secret(384, "float32", (-1, 1))
    stats = sw.compile(job.reference, spec, samples=job.samples(), tolerance=job.tolerance).stats
    assert stats["ring_degree"] == 32768 and stats["depth"] <= 25 and stats["relinearizations"] <= 46
