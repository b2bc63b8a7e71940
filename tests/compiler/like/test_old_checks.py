"""Whatever the old clients' checks let through, the new program gets right."""

from functools import cache

import numpy as np
import pytest

import slotwise as sw
from tests.support.checks import slow

TOLERANCE = 0.02
SPEC = sw.Secret((2, 6), "float64", (-200, 200))


def make_network(activation, seed, gain=1.0):
    first, second, third = np.random.default_rng(seed).normal(size=(3, 6, 6)) / 5
    if activation is np.square:
        return lambda x: np.square(np.square(np.square(x @ (first * gain)) @ second) @ third)
    return lambda x: activation(x @ (first * gain)) @ second


def draw_samples(seed, size=1.0):
    return [[x] for x in np.random.default_rng(seed).normal(0, size, (40, 2, 6))]


@cache
def compile_first(activation):
    return sw.compile(make_network(activation, 0), SPEC, samples=draw_samples(0), tolerance=TOLERANCE)


def count_refusals(call, new, function):
    """Tries ever more unusual inputs: plain ones, ones with a single large element, and ones along the weights."""
    random, refusals = np.random.default_rng(9), []
    for size in (0.5, 1.5, 2.5, 4, 7, 30):
        for x in (random.normal(size=(2, 6)), np.eye(2, 6) * 2, random.choice([-1.0, 1.0], (2, 6))):
            try:
                assert np.abs(call(new, x * size) - function(x * size)).max() <= TOLERANCE
            except sw.Error:
                refusals.append(size)
    return refusals


@pytest.mark.parametrize(
    ("activation", "seed", "gain", "size"),
    [(np.square, 2, 0.8, 1), slow(np.tanh, 2, 0.8, 1), slow(np.tanh, 0, 0.5, 0.3)],
)
def test_an_unusual_input_is_right_or_refused(deploy, activation, seed, gain, size):
    old, function = compile_first(activation), make_network(activation, seed, gain)
    assert old._bundle.signature.checks.witnesses
    new = sw.compile(function, samples=draw_samples(seed + 1, size), like=old)
    refusals = count_refusals(deploy(old), new, function)
    assert 30 in refusals and 0.5 not in refusals


def test_a_witness_that_is_no_longer_needed_holds_zero(deploy):
    old, weights = compile_first(np.square), np.eye(6) / 3
    new, (x,) = sw.compile(lambda x: x @ weights / 100, samples=draw_samples(1), like=old), draw_samples(2)[0]
    assert np.abs(deploy(old)(new, x) - x / 300).max() <= TOLERANCE


def test_a_model_that_needs_a_check_which_the_clients_lack_is_refused():
    """The old logarithm is safe for all inputs. The new one is on the samples, and not within the bounds."""
    spec, samples = sw.Secret(2, "float64", (0, 1)), [[x] for x in np.random.default_rng(0).uniform(0, 0.2, (30, 2))]
    old = sw.compile(lambda x: np.log(x @ [[0.5], [0.3]] + 1), spec, tolerance=TOLERANCE, backend="simulate")
    with pytest.raises(sw.Error, match="would need a check of its range"):
        sw.compile(lambda x: np.log(x @ [[0.5], [-1.3]] + 1), samples=samples, like=old)


def test_a_comparison_that_the_clients_do_not_watch_for_ties_is_refused():
    spec = sw.Secret(2, "float64", (-1, 1))
    old = sw.compile(lambda x: np.abs(x + x[::-1] / 2), spec, tolerance=TOLERANCE, backend="simulate")
    with pytest.raises(sw.Error, match="near ties"):
        sw.compile(lambda x: np.where(x + x[::-1] / 2 > 0, x, 0.5), like=old)


def test_results_beyond_the_old_ceiling_are_refused():
    with pytest.raises(sw.Error, match="times as large as"):
        sw.compile(make_network(np.square, 0, 4), samples=draw_samples(0), like=compile_first(np.square))


def test_checks_that_rest_on_samples_need_samples():
    with pytest.raises(sw.Error, match="Pass samples"):
        sw.compile(make_network(np.square, 0), like=compile_first(np.square))


def test_a_later_versions_own_client_is_checked_by_the_first_versions_server():
    old = compile_first(np.square)
    client = sw.compile(make_network(np.square, 0, 0.01), samples=draw_samples(0), like=old).client()
    with pytest.raises(sw.Error, match="unlike the samples"):
        client.decrypt(old.server(client.evaluation_keys()).run(client.encrypt(np.full((2, 6), 9.0))))
