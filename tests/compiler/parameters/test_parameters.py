"""Rings, moduli, digits and keys: that each cheaper way is found where it fits, and is right on the real libraries."""

from dataclasses import replace
from functools import reduce

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from slotwise import api
from slotwise.compiler.ir.dialects import rlwe
from slotwise.compiler.ir.dialects.rlwe_types import state_of
from slotwise.fhe.costs import NARROW_BITS, Costs, load_costs
from slotwise.fhe.parameters import Ring, Switching
from tests.support.checks import assert_like_numpy, ints, reals, samples

WEIGHTS = np.random.default_rng(0).normal(size=(64, 64)) / 8


def circuit_of(function, *specs, **options):
    return assert_like_numpy(function, *specs, **options)._with_weights.compiled.circuit


def count(circuit, kind):
    return sum(isinstance(op, kind) for op in circuit.ops)


def levels(values):
    return [state_of(value).level for value in values]


def test_a_shallow_program_takes_one_prime_and_no_special_one():
    parameters = circuit_of(
        lambda x: WEIGHTS @ x, reals(64), samples=samples([reals(64)]), backend="lattigo"
    ).parameters
    assert (parameters.ring, len(parameters.primes)) == (Ring(2048, full=True), 1)
    assert parameters.switching == Switching(special=0, rounds=True)


def test_products_that_are_only_decrypted_need_no_key(backend):
    circuit = circuit_of(lambda x, y: (x * y + 1) * x - y, ints(8), ints(8), backend=backend)
    assert (circuit.keys, count(circuit, rlwe.RescaleOp), state_of(circuit.outputs[0]).degree) == ([], 0, 3)


def test_a_late_input_is_encrypted_low_and_an_early_result_is_sent_low(backend):
    circuit = circuit_of(lambda x, y: (x**8 * y, x + 1), reals(4), reals(4), backend=backend)
    first, second = levels(circuit.inputs)
    assert first == second + 3 and levels(circuit.outputs)[1] == 0


def test_a_late_integer_input_is_encrypted_low(backend):
    specs = [ints(4, bound=3, dtype="int64")] * 2
    circuit = circuit_of(lambda x, y: ((x**4 + 1) ** 4 + y, x + 1), *specs, backend=backend)
    assert levels(circuit.inputs)[1] == min(levels(circuit.outputs)) == max(levels(circuit.outputs))


@pytest.mark.slow
@pytest.mark.parametrize("factor", [0.37, -1 / 3, 1234.5, 1e-6])
def test_a_last_constant_goes_into_the_scale(backend, factor):
    stats = assert_like_numpy(lambda x: (x * x).sum() * factor, reals(16), backend=backend).stats
    assert (stats["depth"], stats["pt_multiplies"]) == (1, 0)
    assert assert_like_numpy(lambda x: x * factor, reals(8), backend=backend).stats["depth"] == 0


def network(x):
    return reduce(lambda h, _: WEIGHTS @ h**2 + 0.1, range(2), WEIGHTS @ x)


def test_a_square_and_its_weights_share_a_prime_and_keys_stop_at_their_level():
    circuit = circuit_of(network, reals(64), samples=samples([reals(64)]), backend="lattigo", tolerance=0.1)
    assert count(circuit, rlwe.RescaleOp) == 2
    assert len({key.level for key in circuit.keys}) > 1
    assert any(isinstance(op, rlwe.DotOp) and state_of(op.result).extended for op in circuit.ops)


@pytest.mark.slow
@pytest.mark.parametrize("scheme", ["bgv", "ckks"])
def test_a_deep_program_groups_its_primes(scheme):
    def function(x):
        return reduce(lambda h, _: np.roll(h, 1) * h, range(12), x)

    spec = reals(4) if scheme == "ckks" else ints(4, bound=1)
    assert circuit_of(function, spec, backend="lattigo").parameters.switching.special > 1


@pytest.mark.slow
@pytest.mark.parametrize("scheme", ["bgv", "bfv"])
def test_integers_fill_both_rows(backend, scheme):
    matrix = np.random.default_rng(0).integers(-3, 4, (100, 200))
    for function, spec in [(lambda x: 3 * x - 1, ints(2048)), (np.sum, ints(8192)), (lambda x: matrix @ x, ints(200))]:
        assert circuit_of(function, spec, backend=backend, scheme=scheme).parameters.ring.full


@pytest.mark.slow
@settings(max_examples=12)
@given(
    rows=st.sampled_from([1, 2, 3, 64]),
    size=st.sampled_from([1500, 2048, 4096]),
    shift=st.integers(-2100, 2100),
    axis=st.sampled_from([None, 0, 1]),
    clean_slots=st.booleans(),
)
def test_moves_across_the_rows_are_right(rows, size, shift, axis, clean_slots):
    def function(x):
        moved = np.roll(x, shift, axis) + x[::-1]
        return moved if axis is None else moved.sum(axis)

    assert_like_numpy(function, ints(rows, size // rows), backend="seal", clean_slots=clean_slots)


@pytest.mark.slow
@pytest.mark.parametrize(("size", "divided"), [(1000, True), (4096, True), (256, False)])
def test_a_sum_over_a_whole_row_keeps_its_noise_small(size, divided):
    circuit = circuit_of(np.dot, *[ints(size, bound=2)] * 2, backend="lattigo")
    assert count(circuit, rlwe.DownscaleOp) == divided
    assert circuit.parameters.ring_degree == 2048 or not divided


@pytest.mark.parametrize("spec", [reals(4, 16, 16), ints(1000, bound=600)])
def test_narrow_primes_are_chosen_only_where_they_are_faster(spec, monkeypatch):
    def widest(factor):
        costs = load_costs("lattigo").measurements
        narrow = [each for each in costs if not each.wide]
        wide = [replace(each, wide=True, ms={op: factor * ms for op, ms in each.ms.items()}) for each in narrow]
        monkeypatch.setattr(api, "load_costs", lambda name: Costs(narrow + wide))
        function = (lambda x: (x * x).sum()) if spec.dtype.kind == "i" else (lambda x: x + np.roll(x, 1, axis=2))
        return max(circuit_of(function, spec, backend="lattigo", tolerance=0.01).parameters.sizes)

    assert widest(10) <= NARROW_BITS < widest(1)


def test_a_fold_that_only_feeds_another_is_not_divided_by_the_special_primes():
    circuit = circuit_of(lambda x: (x * x).sum() ** 4, reals(256, bound=0.1), backend="lattigo", public_key=True)
    *inner, last = (state_of(op.result).extended for op in circuit.ops if isinstance(op, rlwe.RotateSumOp))
    assert circuit.parameters.special_primes and inner and all(inner) and not last
