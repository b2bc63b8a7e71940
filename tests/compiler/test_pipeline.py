"""The pipeline and its search: what becomes of candidates that do not fit, and what the user is told then."""

from dataclasses import replace
from functools import reduce

import numpy as np
import pytest
from xdsl.dialects.func import FuncOp
from xdsl.utils.exceptions import VerifyException

import slotwise as sw
from slotwise.compiler import pipeline
from slotwise.compiler.compiled import Compiled
from slotwise.compiler.does_not_fit import DoesNotFit, Reason
from slotwise.compiler.ir.dialects import rlwe
from slotwise.compiler.pack import slot_builder
from slotwise.errors import CapacityError
from slotwise.fhe.parameters import MAX_LOG_QP
from tests.support.checks import assert_like_numpy, ints, reals, slow


def squarings(count):
    return lambda x: reduce(lambda h, _: h * h, range(count), x)


def test_a_ring_that_is_too_small_says_how_many_bits_it_lacks(outcomes):
    program = assert_like_numpy(np.square, sw.Secret(4, "float64", (-100, 100)), tolerance=1e-8)
    (first, failure), (last, compiled) = outcomes[0], outcomes[-1]
    assert failure.reason is Reason.MODULUS and first.target.budget < failure.bits <= last.target.budget
    assert isinstance(compiled, Compiled) and program.stats["ring_degree"] == last.target.ring.degree


def test_the_search_does_not_read_refusals(monkeypatch):
    def compile_program():
        return sw.compile(squarings(4), reals(4), backend="simulate")._with_weights.compiled.circuit.parameters

    def mislead(*arguments):
        outcome = compile_candidate(*arguments)
        return replace(outcome, refusal=None) if isinstance(outcome, DoesNotFit) else outcome

    expected, compile_candidate = compile_program(), pipeline.compile_candidate
    monkeypatch.setattr(pipeline, "compile_candidate", mislead)
    assert compile_program() == expected


def test_layouts_that_cross_the_rows_give_way_to_others(outcomes):
    assert_like_numpy(lambda x: np.roll(x, 1) + x, ints(2048))
    assert any(isinstance(outcome, DoesNotFit) and outcome.reason is Reason.ROWS for _, outcome in outcomes)


@pytest.mark.parametrize(
    ("function", "spec", "options", "reason", "complaint"),
    [
        (squarings(2), ints(4, bound=2**20, dtype="int64"), {}, Reason.LIMIT, "before it wraps"),
        (squarings(12), reals(4, bound=9), {}, Reason.LIMIT, "without bound"),
        (squarings(50), reals(4, bound=0.5), {}, Reason.MODULUS, "too deep"),
        (squarings(2), reals(4), {"tolerance": 1e-17}, Reason.PRECISION, "out of reach"),
    ],
)
def test_if_nothing_fits_the_refusal_of_the_last_ring_is_raised(outcomes, function, spec, options, reason, complaint):
    with pytest.raises(CapacityError, match=complaint) as caught:
        sw.compile(function, spec, backend="seal", **options)
    assert all(isinstance(outcome, DoesNotFit) for _, outcome in outcomes)
    assert (outcomes[-1][1].reason, outcomes[-1][1].refusal.cause) == (reason, caught.value.cause)


def test_too_many_plaintexts_rule_a_candidate_out(outcomes, monkeypatch):
    monkeypatch.setattr(slot_builder, "PLAINTEXT_NUMBERS", 10)
    with pytest.raises(CapacityError, match=r"test_pipeline.py:\d+: the program's plaintexts would hold more than 10"):
        sw.compile(lambda x: x * np.arange(16) + np.arange(16), ints(16), backend="simulate")
    assert {outcome.reason for _, outcome in outcomes} == {Reason.LIMIT}


def test_only_the_winner_is_verified(outcomes, monkeypatch):
    verified = []
    monkeypatch.setattr(FuncOp, "verify", lambda function: verified.append(function))
    program = sw.compile(squarings(4), reals(4), backend="simulate")
    assert len(outcomes) > 1 and verified == [program._with_weights.compiled.circuit.function]


def test_a_circuit_that_does_not_verify_is_not_returned(monkeypatch):
    def overwrite_a_live_value(function, library):
        alloc_to_inplace(function, library)
        first = rlwe.encrypted_ops(function)[0]
        first.connect(first.sources, [function.args[0]])

    alloc_to_inplace = pipeline.alloc_to_inplace
    monkeypatch.setattr(pipeline, "alloc_to_inplace", overwrite_a_live_value)
    with pytest.raises(VerifyException, match="overwrites a value that is used later"):
        sw.compile(lambda x: x * x + x, ints(4), backend="simulate")


@pytest.mark.parametrize(
    ("function", "spec", "scheme"),
    [
        (squarings(20), ints(4, bound=1, dtype="int64"), "bfv"),
        (squarings(19), sw.Secret(4, "float64", (-1, 1)), "ckks"),
    ],
    ids=["bfv", "ckks"],
)
def test_a_program_that_just_misses_seal_is_pointed_to_lattigo(monkeypatch, function, spec, scheme):
    with pytest.raises(CapacityError, match=r'the default, backend="lattigo".*, which .*1747 bits.* holds 868'):
        sw.compile(function, spec, scheme=scheme, backend="seal")
    assert_like_numpy(function, spec, scheme=scheme)
    monkeypatch.setitem(MAX_LOG_QP, 32768, 881)
    assert 868 < sw.compile(function, spec, scheme=scheme, backend="seal").stats["log_qp"] <= 881


@pytest.mark.parametrize(
    ("backend", "function", "spec", "options", "points"),
    [
        ("seal", squarings(19), ints(4, bound=1), {}, True),
        ("seal", squarings(50), reals(4, bound=0.5), {}, True),
        slow("seal", lambda x: np.tanh(squarings(15)(x)), reals(4), {"tolerance": 1e-4}, True),
        ("openfhe", squarings(99), reals(4, bound=0.5), {}, True),
        ("openfhe", np.square, ints(4, bound=2**23, dtype="int64"), {"scheme": "bfv"}, True),
        slow("openfhe", squarings(60), ints(4, bound=1), {}, False),
        ("seal", squarings(2), ints(4, bound=2**20, dtype="int64"), {}, False),
        slow("lattigo", squarings(60), ints(4, bound=1), {}, False),
    ],
    ids=["bgv", "depth", "polynomial", "openfhe", "openfhe bfv", "same ring", "plaintext modulus", "lattigo"],
)
def test_a_refusal_points_to_lattigo_where_that_has_more_room(backend, function, spec, options, points):
    with pytest.raises(CapacityError) as caught:
        sw.compile(function, spec, backend=backend, **options)
    assert caught.value.way_out.count('backend="lattigo"') == points
