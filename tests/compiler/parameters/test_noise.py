"""The noise models against real decryptions. A model must be above the noise, and not uselessly far above it."""

import numpy as np
import pytest

import slotwise as sw
from slotwise.compiler.parameters.ckks_noise import bound_noise
from slotwise.compiler.parameters.ckks_scenarios import ProvenScenario, SampledScenario
from slotwise.compiler.parameters.ckks_trace import CircuitTrace
from slotwise.compiler.parameters.integer_noise import noise_budget
from slotwise.runtime.backends import BACKENDS
from tests.support.checks import draw, ints, samples, slow, thorough
from tests.support.suites import run_unrounded

RANDOM = np.random.default_rng(0)
WEIGHTS = RANDOM.normal(size=(64, 64)) / 8
INTEGERS = RANDOM.integers(-3, 4, (16, 16))
OFFSETS = RANDOM.integers(-3, 4, (16, 2048))
TIERS = {"rotation": pytest.param, "folds": pytest.param, "fresh": slow, "network": slow, "rounded_constant": slow}


def shared_digits(x):
    """The rows differ only by plaintexts, so one key adds the same noise to each."""
    rows = x + OFFSETS
    return (rows + np.roll(rows, 1, axis=1)).sum(axis=0)


REALS = {
    "shared_digits": (shared_digits, (2048,)),
    "fresh": (lambda x: x, (1024,)),
    "rotation": (lambda x: np.roll(x, 1), (2048,)),
    "one_key_on_many_ciphertexts": (lambda x: np.roll(x, 1, axis=1).sum(axis=0), (16, 2048)),
    "noise_shared_between_slots": (lambda x: (x.sum(axis=1, keepdims=True) + x).sum(axis=1), (32, 64)),
    "rounded_constant": (lambda x: (x * 0.1 + x * x).sum(axis=1), (32, 100)),
    "network": (lambda x: WEIGHTS @ (WEIGHTS @ x) ** 2, (64,)),
    "power": (lambda x: x**9 + x, (500,)),
}


@pytest.mark.parametrize("name", [TIERS.get(name, thorough)(name) for name in REALS])
def test_ckks_errors_stay_under_the_bound(library, name):
    function, shape = REALS[name]
    specs = [sw.Secret(shape, "float64", (-1, 1))]
    rows = samples(specs)
    program = sw.compile(function, *specs, samples=rows, backend=library)
    circuit, capabilities = program._with_weights.compiled.circuit, BACKENDS[library].capabilities
    scenarios = (
        SampledScenario(circuit.function, circuit.tables, rows),
        ProvenScenario(circuit.function, circuit.tables, specs),
    )
    sampled, proven = (
        bound_noise(CircuitTrace(circuit.function, each), circuit.parameters, capabilities)[0] for each in scenarios
    )
    error = max(
        np.abs(run_unrounded(program, x)[0] - function(x)).max() for (x,) in (draw(specs, seed) for seed in range(3))
    )
    assert 1.5 * error < min(sampled, proven)
    assert sampled < min(300 * error, 1e-3)


@pytest.mark.slow
def test_the_bound_covers_the_unused_slots_of_a_step():
    """Twelve verdicts are summed with four slots of padding, where the step passes noise on."""

    def count(x, y):
        return (x + y > 0).sum() * 1000.0

    specs = [ints(12, bound=300, dtype="int64")] * 2
    program = sw.compile(count, *specs)
    (bound,) = program._with_weights.compiled.errors
    for call in (draw(specs, seed) for seed in range(3)):
        assert abs(run_unrounded(program, *call)[0] - count(*call)) < bound.noise + bound.polynomials


INTEGER_PROGRAMS = {
    "shared_digits": (shared_digits, (2048,)),
    "fresh": (lambda x: 1 - 3 * x, (8,)),
    "folds": (lambda x: x @ x, (4096,)),
    "network": (lambda x: INTEGERS @ (INTEGERS @ x) ** 2, (16,)),
    "power": (lambda x: x**8 - x, (2048,)),
}


@pytest.mark.parametrize("scheme", ["bgv", "bfv"])
@pytest.mark.parametrize("name", [TIERS.get(name, thorough)(name) for name in INTEGER_PROGRAMS])
def test_integer_noise_stays_under_the_bound(library, scheme, name):
    function, shape = INTEGER_PROGRAMS[name]
    specs = [ints(*shape, bound=4, dtype="int64")]
    program = sw.compile(function, *specs, backend=library, scheme=scheme)
    (x,) = draw(specs)
    np.testing.assert_array_equal(program(x), function(x))
    circuit = program._with_weights.compiled.circuit
    modelled = noise_budget(circuit.function, circuit.parameters, BACKENDS[library].capabilities)
    assert (
        0
        < modelled
        < program._with_weights.runner.open_session().measure_noise_budget()
        < modelled + 12 * (program.stats["depth"] + 1)
    )


def test_a_tighter_tolerance_or_wider_bounds_take_more_modulus():
    def bits(bound, tolerance):
        return sw.compile(np.square, sw.Secret(4, "float64", (-bound, bound)), tolerance=tolerance).stats["log_qp"]

    assert bits(1, 1e-1) < bits(1, 1e-3) < bits(1, 1e-8) < bits(100, 1e-8)


def test_a_program_always_compiles_the_same_way():
    specs = [sw.Secret(64, "float64", (-1, 1))]
    programs = [sw.compile(REALS["network"][0], *specs, samples=samples(specs)) for _ in range(2)]
    assert len({program._with_weights.compiled.circuit.parameters for program in programs}) == 1
