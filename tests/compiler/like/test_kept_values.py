"""Tables and States that were stored for an old program are carried on by a new one."""

import numpy as np
import pytest

import slotwise as sw
from tests.support.served import connect_saved, serving

WEIGHTS = np.array([0.3, 0.5, 0.7, 0.9])
TOTALS = sw.State(4, "int64", (0, 0), calls=40), sw.Secret(4, "int64", (0, 9))
SUMS = sw.State(4, "float64", (0, 0), calls=40), sw.Secret(4, "float64", (0, 1))


def test_a_stored_table_serves_new_weights(deploy):
    table, query = np.random.default_rng(0).uniform(-1, 1, (2, 300, 4))
    specs = sw.Stored(table.shape, "float64", (-1, 1)), sw.Secret(4, "float64", (-1, 1))
    call = deploy(old := sw.compile(lambda t, q: t @ (q * WEIGHTS), *specs))
    stored, request = call.client.encrypt(arg0=table), call.client.encrypt(arg1=query[0])
    server = sw.compile(lambda t, q: t @ (q * WEIGHTS[::-1]), like=old).server(call.keys)
    server.store(stored)
    assert np.abs(call.client.decrypt(server.run(request)) - table @ (query[0] * WEIGHTS[::-1])).max() < 1e-3


@pytest.mark.parametrize(
    ("specs", "factors"), [(TOTALS, ([1, 2, 3, 4], [1, 0, 3, 2], 1)), (SUMS, (WEIGHTS, WEIGHTS * 0.9, 0.3))]
)
def test_a_state_goes_through_three_versions_to_its_last_call(deploy, tmp_path, specs, factors):
    first = sw.compile(lambda s, x: s + x * factors[0], *specs)
    sw.compile(lambda s, x: s + x * factors[1], like=first).save(tmp_path / "second")
    versions = [
        first,
        sw.load(tmp_path / "second"),
        sw.compile(lambda s, x: s + x * factors[2], like=tmp_path / "second"),
    ]
    call, x = deploy(first), np.full(4, specs[1].bounds[1])
    state, expected = call.client.encrypt(arg0=0 * x), 0 * x
    for program, factor, calls in zip(versions, factors, (20, 10, 10), strict=True):
        (server := program.server(call.keys)).store(state)
        for _ in range(calls):
            server.run(call.client.encrypt(arg1=x))
        state, expected = server.state(), expected + calls * x * factor
    assert np.abs(call.client.decrypt(state) - expected).max() < 1e-3
    with pytest.raises(sw.Error, match="calls"):
        server.run(call.client.encrypt(arg1=x))


@pytest.mark.parametrize("specs", [TOTALS, SUMS])
def test_longer_steps_are_refused(specs):
    with pytest.raises(sw.Error, match="could take an element of the State arg0 anywhere from 0 to"):
        sw.compile(lambda s, x: s + 3 * x, like=sw.compile(lambda s, x: s + 2 * x, *specs))


def test_steps_that_fit_only_from_the_first_value_are_refused():
    """The second version may put the State at the end of its range at once, from where the third would add on."""
    first = sw.compile(lambda s, x: s + x, *TOTALS)
    second = sw.compile(lambda s, x: x * 39, like=first)
    sw.compile(lambda s, x: s + x, like=first)
    with pytest.raises(sw.Error, match="could take an element of the State"):
        sw.compile(lambda s, x: s + x, like=second)


def test_the_noise_of_old_calls_counts_against_a_new_result():
    """The new calls add little noise, but a result magnifies all that the old ones have left."""
    specs = sw.State(4, "float64", (0, 0), calls=1000), sw.Secret(4, "float64", (0, 1))
    old = sw.compile(lambda s, x: s + np.tanh(x), *specs, tolerance=0.1, backend="simulate")
    new = sw.compile(lambda s, x: s + np.tanh(x / 50), like=old)
    errors = [each.noise + each.polynomials for program in (old, new) for each in program._with_weights.compiled.errors]
    assert errors[1] >= 0.99 * errors[0]


@pytest.mark.slow
def test_an_average_may_change_its_decay_if_it_keeps_its_range():
    specs = sw.State(4, "float64", (0, 0)), sw.Secret(4, "float64", (-1, 1))
    old = sw.compile(lambda s, x: 0.9 * s + 0.1 * x, *specs, tolerance=0.01, backend="simulate")
    assert sw.compile(lambda s, x: 0.8 * s + 0.2 * x, like=old).stats["bootstraps"]
    with pytest.raises(sw.Error, match=r"anywhere from -1.1 to 1.1"):
        sw.compile(lambda s, x: 0.9 * s + 0.11 * x, like=old)


@pytest.mark.slow
def test_a_data_folder_outlives_the_program(tmp_path):
    old = sw.compile(lambda s, x: s + 2 * x, *TOTALS)
    with serving(tmp_path, "--data", "data", program=old) as (url, _), connect_saved(url, tmp_path / "key") as remote:
        remote.store([0, 0, 0, 0])
        remote([1, 2, 3, 4])
    new = sw.compile(lambda s, x: s + x, like=old)
    with serving(tmp_path, "--data", "data", program=new) as (url, _), connect_saved(url, tmp_path / "key") as remote:
        assert remote([1, 1, 1, 1]).tolist() == remote.state().tolist() == [3, 5, 7, 9]


def test_a_bundle_is_not_enough_for_a_state(tmp_path):
    sw.compile(lambda s, x: s + x, *TOTALS).save_bundle(tmp_path / "bundle")
    with pytest.raises(sw.Error, match="and not its bundle"):
        sw.compile(lambda s, x: s + x, like=tmp_path / "bundle")
