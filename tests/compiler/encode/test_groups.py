"""Counts, totals and means by group, of a private table."""

import numpy as np
import pytest

import slotwise as sw
from tests.support.checks import assert_like_numpy, assert_same, assert_traced_like_numpy, draw, samples, slow
from tests.support.unusual_inputs import deploy, deploy_in_the_clear

GROUP, AGE, PAY = (sw.Secret(40, "int64", (0, high)) for high in (3, 100, 200_000))


def mean_by_group(group, age):
    return np.bincount(group, age, minlength=4) / np.bincount(group, minlength=4)


def test_totals_of_integers_are_exact_though_they_are_floats(backend):
    def totals(group, age, pay):
        return np.bincount(group[age >= 65], pay[age >= 65], minlength=4)

    program = assert_like_numpy(totals, GROUP, AGE, PAY, backend=backend, tolerance=1e-12)
    assert program.stats["scheme"] == "bgv"


def test_the_rows_of_a_mask_are_counted_into_bins():
    def count(group, age, pay):
        rich = pay > 50_000
        bins = np.histogram(age[rich], [0, 18, 65, 100])[0], np.histogram(age[rich], 4, (0, 90), weights=pay[rich])[0]
        return np.bincount(group[rich], minlength=5), *bins

    assert_traced_like_numpy(count, GROUP, AGE, PAY)


@pytest.mark.parametrize("spec", [sw.Secret(9, "uint8", (0, 255)), slow(sw.Secret(9, "float32", (0, 100)))])
def test_a_histogram_takes_edges_at_the_end_of_their_type_and_infinite_ones(spec):
    for edges in (np.array([0, 40, 255], "uint8"), [-np.inf, 40.5, np.inf]):
        assert_like_numpy(lambda x, edges=edges: np.histogram(x, edges)[0], spec)


@pytest.mark.parametrize("run", [lambda program: program.simulate, deploy_in_the_clear, slow(deploy)])
def test_a_mean_by_group_needs_only_bounds_and_an_empty_group_is_refused(run):
    call, (group, age) = run(sw.compile(mean_by_group, GROUP, AGE, tolerance=0.01)), draw([GROUP, AGE])
    for groups in (group, np.minimum(np.arange(40), 3)):
        assert_same(call(groups, age), mean_by_group(groups, age), 0.01)
    with pytest.raises(sw.Error, match=r"divide (the sum )?by np\.maximum\(count, 1\)"):
        call(np.minimum(group, 2), age)


def test_samples_are_not_the_way_out_of_an_empty_group():
    rows, (group, age) = samples([GROUP, AGE]), draw([GROUP, AGE])
    empty = [np.minimum(group, 2), age]
    program = sw.compile(mean_by_group, GROUP, AGE, samples=rows, tolerance=0.01)
    with pytest.raises(sw.Error, match=r"(?s)a divisor here is 0.*np\.maximum\(count, 1\)"):
        program.simulate(*empty)
    with pytest.raises(sw.Error, match=r"(?s)a divisor here is 0.*np\.maximum\(count, 1\)"):
        sw.compile(mean_by_group, GROUP, AGE, samples=[*rows, empty], tolerance=0.01)


@pytest.mark.parametrize("count", [0, 16])
def test_the_way_out_of_an_empty_group_works(count):
    def mean_or_zero(group, age):
        return np.bincount(group, age, minlength=4) / np.maximum(np.bincount(group, minlength=4), 1)

    group, age = draw([GROUP, AGE])
    empty = [np.minimum(group, 2), age]
    rows = [*samples([GROUP, AGE], count), empty] if count else None
    program = sw.compile(mean_or_zero, GROUP, AGE, samples=rows, tolerance=0.01)
    assert_same(program.simulate(*empty), mean_or_zero(*empty), 0.01)
