"""Rings, moduli, digits and keys: that each cheaper way is found where it fits, and is right on the real libraries."""

from functools import reduce

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import slotwise as sw
from slotwise.api import build
from slotwise.compiler.frontends.numpy.trace import trace
from slotwise.compiler.ir.dialects import rlwe
from slotwise.compiler.ir.dialects.rlwe_types import state_of
from slotwise.fhe.parameters import Ring, Switching
from tests.support.checks import assert_like_numpy, assert_same, draw, ints, reals, samples

RANDOM = np.random.default_rng(0)
WEIGHTS = RANDOM.normal(size=(64, 64)) / 8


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
    circuit = circuit_of(network, reals(64), samples=samples([reals(64)]), backend="lattigo")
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
    matrix = RANDOM.integers(-3, 4, (48, 200))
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


def test_threads_change_no_result():
    specs = [reals(64)]
    options = {"backend": "lattigo", "scheme": None, "tolerance": 1e-3, "layouts": "search", "threads": 4}
    program = build(lambda: (trace(network, specs), samples(specs)), **options)
    inputs, _ = program.signature.fill_all(draw(specs))
    for _ in range(2):
        assert_same(program.runner.run(inputs)[0][0], network(*inputs), 1e-3)
        program.runner.open_session().renew_keys()


def test_keys_are_sent_seeded_and_packed(backend):
    program = sw.compile(lambda x: np.roll(x, 1) + x, ints(8), layouts="propagate", backend=backend)
    program(np.arange(8))
    circuit, traffic = program._with_weights.compiled.circuit, program._with_weights.runner.open_session().traffic
    parameters, (key,) = circuit.parameters, circuit.keys
    digits = len(parameters.switching.digits(parameters.sizes, key.digit_bits)) - parameters.rounds
    assert 1 <= traffic.key_bytes / (digits * parameters.ring_degree * parameters.log_qp / 8) < 1.6


@pytest.mark.parametrize("bound", [3, 16, 100])
def test_a_result_at_the_edge_of_its_proven_range_does_not_wrap(backend, bound):
    program = sw.compile(np.square, reals(bound=bound), backend=backend)
    for _ in range(8):
        assert abs(program(bound) - bound**2) < 1e-3
