"""Whatever the old clients' checks let through, the new program gets right."""

from functools import cache

import numpy as np
import pytest

import slotwise as sw
from slotwise.deploy.client import load_client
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


def list_refused_sizes(call, new, function):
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
    refusals = list_refused_sizes(deploy(old), new, function)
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


def test_a_check_with_the_first_versions_weights_does_not_vouch_for_a_later_version():
    """The first version takes an input of any size along the one direction that it ignores."""
    first, second = np.random.default_rng(0).normal(size=(2, 6, 6)) / 5

    def network(weights):
        return lambda x: np.tanh(x @ weights) @ second

    old = sw.compile(network(first * (np.arange(6) > 0)[:, None]), SPEC, samples=draw_samples(0), tolerance=TOLERANCE)
    new = sw.compile(network(first * 0.8), samples=draw_samples(1), like=old)
    client, x = old.client(), np.eye(2, 6) * [60, 0, 0, 0, 0, 0]
    keys, request = client.evaluation_keys(), client.encrypt(x)
    assert np.abs(client.decrypt(old.server(keys).run(request))).max() <= TOLERANCE
    with pytest.raises(sw.Error, match=r"outside the range|unlike the samples"):
        client.decrypt(new.server(keys).run(request))
    assert (
        np.abs(client.decrypt(new.server(keys).run(client.encrypt(x / 60))) - new.simulate(x / 60)).max() <= TOLERANCE
    )


def test_an_input_beyond_the_extents_is_refused_by_a_later_version():
    old = compile_first(np.square)
    new = sw.compile(make_network(np.square, 2, 0.8), samples=draw_samples(3), like=old)
    ((_, _, high, _),) = old._bundle.signature.checks.extents
    # The first layer has full rank, so no such input passes the check in the clear, which is left out here.
    client = load_client(old._bundle, None, lambda arguments: None)
    with pytest.raises(sw.Error, match="an earlier version's weights"):
        new.server(client.evaluation_keys()).run(client.encrypt(np.eye(2, 6) * 1.1 * high))
