from contextlib import suppress
from itertools import permutations

import numpy as np
import pytest

import slotwise as sw
from slotwise.compiler.encode import variants
from tests.support.checks import assert_like_numpy, assert_same, assert_traced_like_numpy, ints, reals, slow
from tests.support.rankings import assert_like_numpy_on, list_calls
from tests.support.unusual_inputs import deploy, deploy_in_the_clear
from tests.support.ways_out import compile_simulated

METHODS = ("inverted_cdf", "averaged_inverted_cdf", "closest_observation", "hazen", "lower", "higher", "midpoint")


def in_place(x):
    x.sort(axis=0)
    return x, x.argsort(kind="stable")


TRACES = {
    "axes": lambda x: (np.sort(x, 0), np.sort(x, axis=None), np.argsort(x, 1, "stable"), np.sort(x[:, :1, 0])),
    "in_place": in_place,
    "partitions": lambda x: (np.partition(x, 2)[..., 2], np.take_along_axis(x, x.argpartition(-1, 1), 1)[:, -1]),
    "medians": lambda x: (np.median(x), np.median(x, (0, 2)), np.nanmedian(x, 1, keepdims=True), np.median(x > 0)),
    "quantiles": lambda x: (np.quantile(x, [[0.1, 1], [0.5, 0]], 2), np.percentile(x, [25, 75], keepdims=True)),
    "methods": lambda x: tuple(np.quantile(x, [0.25, 0.33], axis=1, method=method) for method in METHODS),
}


@pytest.mark.parametrize("spec", [ints(3, 4, 5, bound=4, dtype="int8"), reals(3, 4, 5)])
@pytest.mark.parametrize("name", TRACES)
def test_the_trace_is_numpys(name, spec):
    assert_traced_like_numpy(TRACES[name], spec)


@pytest.mark.slow
def test_a_slice_computes_only_its_positions():
    spec = sw.Secret(128, "int64", (0, 255))
    whole, top = (assert_like_numpy(function, spec).stats for function in (np.sort, lambda x: np.sort(x)[::-1][:3]))
    assert [(each["depth"], each["ct_multiplies"]) for each in (whole, top)] == [(8, 72), (8, 26)]


@pytest.mark.slow
def test_a_maximum_of_many_takes_two_comparisons_and_not_a_tournament():
    assert assert_like_numpy(np.max, sw.Secret(64, "int64", (0, 100))).stats["depth"] == 7


def test_descending_floats_are_ranked_exactly_and_in_order_on_ties():
    x = np.array([0.5, np.nextafter(0.5, 1), -1, 0.5, 0.0, -0.0])
    program = compile_simulated(lambda x: np.argsort(-x, stable=True)[:5], sw.Secret(6, "float64", (-1, 1)))
    assert program(x).tolist() == [1, 0, 3, 4, 5]
    assert program.stats["scheme"] == "bgv"


def test_a_float_argument_that_gets_no_codes_is_ranked_as_computed_floats_are(monkeypatch):
    monkeypatch.setattr(variants, "CODED_BITS", 0)
    program = compile_simulated(np.sort, sw.Secret(3, "float64", (-1, 1)), tolerance=0.1)
    assert not program._bundle.signature.coded_forms
    for step in (0, 1e-5, 1e-4, 1e-3, 0.01, 0.03, 0.2):  # some of which make near ties go round in a circle
        for x in (0.5 + step * np.array(order) for order in permutations(range(3))):
            with suppress(sw.Error):
                assert_same(deploy_in_the_clear(program)(x), np.sort(x), 0.1)
    assert_same(program([0.9, -0.5, 0.1]), np.array([-0.5, 0.1, 0.9]), 0.1)


@pytest.mark.slow
def test_one_position_of_wide_floats_meets_the_tolerance():
    program = assert_like_numpy(lambda x: np.sort(x)[-1], sw.Secret(12, "float64", (0, 1e4)))
    assert program._bundle.signature.coded_forms


def test_floats_that_come_from_integers_are_sorted_as_those():
    program = assert_like_numpy(lambda x, y: np.median(x / 4 + y), ints(6), ints(6), tolerance=1e-12)
    assert program.stats["scheme"] == "bgv"


def test_a_public_argument_is_sorted_in_the_clear():
    program = assert_like_numpy(
        lambda x, p: x * np.sort(p) + np.argsort(p, stable=True), ints(5), ints(5, kind=sw.Public)
    )
    assert program.stats["ct_multiplies"] == 0


def test_a_short_batch_is_sorted_row_by_row():
    x = np.array([[3, 1, 2], [0, 0, -1]], "int32")
    assert_same(compile_simulated(np.sort, ints(4, 3, bound=3))(x), np.sort(x), 0)
    with pytest.raises(sw.Error, match="has shape"):
        compile_simulated(lambda x: np.sort(x, 0), ints(4, 3, bound=3))(x)


@pytest.mark.slow
def test_many_integers_of_a_wide_range_are_selected_a_digit_at_a_time():
    program = compile_simulated(np.median, spec := sw.Secret(800, "int32", (-5000, 10_000)))
    assert [form.code.unit for form in program._bundle.signature.forms] == [123, 1]
    neighbours = np.arange(800, dtype="int32") // 2 + 123 * 7 - 5200  # the middle two differ in their first digit
    assert_like_numpy_on([*list_calls([spec], 3), [neighbours], [neighbours - 1]], program, np.median)


def test_a_sort_with_too_many_comparisons_is_refused():
    with pytest.raises(sw.Error, match="ranking 10,000 elements takes 100,000,000 comparisons"):
        compile_simulated(np.median, sw.Secret(10_000, "int64", (0, 200_000)))


@pytest.mark.parametrize("run", [slow(deploy_in_the_clear), pytest.param(deploy, marks=pytest.mark.thorough)])
def test_the_quartiles_of_10_000_ages_are_exact(run):
    program = sw.compile(lambda x: np.percentile(x, [25, 50, 75]), sw.Secret(10_000, "int64", (0, 100)))
    ages = np.random.default_rng(0).permutation(np.repeat([0, 31, 64, 100], 2500))
    assert run(program)(ages).tolist() == [23.25, 47.5, 73]
    assert program.stats["bootstraps"] == 0
