"""Bootstrapping: when it is used, and its parameters. `benchmarks/bootstrap.py` is the full-size run."""

import re
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from xdsl.dialects.builtin import ModuleOp
from xdsl.parser import Parser
from xdsl.utils.exceptions import VerifyException

import slotwise as sw
from slotwise.compiler.ir.dialects.rlwe import BootstrapOp
from slotwise.compiler.ir.dialects.rlwe_types import ParametersAttr
from slotwise.compiler.ir.dialects.syntax import context
from slotwise.compiler.parameters.ckks_noise import bound_noise
from slotwise.compiler.parameters.ckks_polynomials import CircuitOutline
from slotwise.compiler.parameters.ckks_scenarios import SampledScenario
from slotwise.compiler.parameters.ckks_trace import CircuitTrace
from slotwise.fhe.parameters import Ring
from slotwise.runtime.backends import BACKENDS
from slotwise.runtime.session import Session
from tests.support.checks import assert_reparses, draw, reals, samples

SPECS = [sw.Secret(16, "float32", (0, 1))] * 2


def recurrence(rounds):
    def function(x, y):
        for _ in range(rounds):
            x = x + 0.02 * (np.roll(y, 1) - x * x)
        return x

    return function


@cache
def deep(tolerance):
    return sw.compile(recurrence(45), *SPECS, samples=samples(SPECS), backend="simulate", tolerance=tolerance)


@pytest.mark.slow
def test_a_program_that_no_ring_holds_is_bootstrapped():
    program, inputs = deep(1e-3), draw(SPECS)
    np.testing.assert_allclose(program(*inputs), recurrence(45)(*inputs), atol=1e-5)
    stats, circuit = program.stats, program._with_weights.compiled.circuit
    assert (stats["depth"], stats["bootstraps"], stats["ring_degree"], stats["secret_weight"]) == (90, 4, 65536, 0)
    assert sum(circuit.parameters.sizes) + 600 < stats["log_qp"] <= 1747
    assert_reparses(ModuleOp([circuit.function.clone()])).verify()


def test_parameters_of_format_1_keep_lattigos_keys_and_new_ones_take_fewer():
    spec = deep(1e-3)._with_weights.executable.spec
    older = replace(spec.parameters, bootstrapping=spec.parameters.bootstrapping._replace(few_keys=False))
    for parameters in (spec.parameters, older):
        text = str(ParametersAttr(parameters))
        assert ("few_keys" in text) == (parameters is not older)
        assert Parser(context(), text).parse_attribute().data == parameters
    library = BACKENDS["lattigo"].library
    few, many = (library.open_client(each).sizes.traffic.key_bytes for each in (spec, replace(spec, parameters=older)))
    assert few < many and library.predict_traffic(spec).key_bytes == pytest.approx(few, rel=0.1)


def test_the_attribute_refuses_insecure_bootstrapping():
    parameters = deep(1e-3)._with_weights.compiled.circuit.parameters
    own = parameters.bootstrapping
    for changes in (
        {"bootstrapping": own._replace(upper=own.upper * 2)},
        {"bootstrapping": own._replace(special_primes=(2**100,))},
        {"ring": Ring(65536, full=True)},
    ):
        with pytest.raises(VerifyException, match="128-bit"):
            ParametersAttr(replace(parameters, **changes))


@pytest.mark.thorough
@pytest.mark.parametrize(("rounds", "bootstraps"), [(36, False), (52, True)])
def test_a_program_that_fits_is_bootstrapped_only_where_that_is_cheaper(rounds, bootstraps):
    def function(x, y):
        for _ in range(rounds):
            x = 0.3 * (np.roll(x, 1) + np.roll(x, 2) * np.roll(y, 3))
        return x

    program = sw.compile(function, *SPECS, samples=samples(SPECS, 2), backend="simulate", tolerance=0.1)
    assert bool(program.stats["bootstraps"]) == bootstraps


def test_seal_points_to_lattigo():
    with pytest.raises(sw.Error, match=r'(?s)too deep.*backend="lattigo".*, which bootstraps'):
        sw.compile(recurrence(45), *SPECS, backend="seal")


@pytest.mark.thorough
def test_a_refusal_names_a_tolerance_that_bootstrapping_meets():
    options = {"samples": samples(SPECS), "backend": "simulate"}
    with pytest.raises(sw.Error, match="out of reach") as caught:
        sw.compile(recurrence(45), *SPECS, tolerance=1e-14, **options)
    tolerance = float(re.search(r"about (\S+) can be met", str(caught.value))[1])
    assert tolerance < 1e-7
    assert sw.compile(recurrence(45), *SPECS, tolerance=tolerance, **options).stats["bootstraps"]


@pytest.mark.slow
def test_bootstrapping_needs_no_samples():
    program = sw.compile(recurrence(45), reals(16, bound=0.3), reals(16, bound=0.3), backend="simulate")
    assert program.stats["bootstraps"]


@pytest.mark.parametrize(("tolerance", "twice"), [(1e-3, False), pytest.param(1e-8, True, marks=pytest.mark.slow)])
def test_the_executable_is_right_in_a_ring_too_small_to_be_secure(tolerance, twice):
    """The values repeat, so only the ring changes: the primes, the scales and the ops are those that would run."""
    inner, inputs = deep(tolerance)._with_weights, draw(SPECS)
    circuit, spec = inner.compiled.circuit, inner.executable.spec
    assert circuit.parameters.bootstrapping.twice == twice
    bootstrapping = spec.parameters.bootstrapping._replace(period=min(spec.parameters.bootstrapping.period, 512))
    small = replace(spec, parameters=replace(spec.parameters, ring=Ring(1024), bootstrapping=bootstrapping))
    weights = {number: rows[:, :512] for number, rows in inner.executable.weights.items()}
    session = Session(replace(inner.executable, spec=small, weights=weights), BACKENDS["lattigo"].library)
    outputs, _ = session.run([vector[:512] for vector in circuit.interface.pack_secrets(inputs)], {})
    result, _witness = circuit.interface.unpack([np.tile(output, 64) for output in outputs])
    trace = CircuitTrace(circuit.function, SampledScenario(circuit.function, circuit.tables, [inputs]))
    bound, _ = bound_noise(trace, circuit.parameters, BACKENDS["lattigo"].capabilities)
    assert np.abs(result - recurrence(45)(*(x.astype(float) for x in inputs))).max() < bound / 4 < tolerance / 4
    assert session.traffic.key_bytes > 10 * 2**20


@pytest.mark.thorough
def test_a_chaotic_recurrence_is_refused_though_its_peaks_cancel():
    def logistic(x):
        for _ in range(60):
            x = 3.9 * x * (1 - x)
        return x

    specs = [sw.Secret(8, "float64", (0.1, 0.9))]
    with pytest.raises(sw.Error, match="out of reach"):
        sw.compile(logistic, *specs, samples=samples(specs), backend="simulate")


@pytest.mark.slow
def test_a_bootstrap_may_fall_within_a_polynomial():
    specs, inputs = [reals(100)], draw([reals(100)])
    program = sw.compile(lambda x: np.max(x + 1), *specs, samples=samples(specs), backend="simulate", tolerance=1e-4)
    outline = CircuitOutline(program._with_weights.compiled.circuit.function)
    assert any(isinstance(op, BootstrapOp) for polynomial in outline.polynomials.values() for op in polynomial.ops)
    assert abs(program(*inputs) - inputs[0].max() - 1) < 1e-4
