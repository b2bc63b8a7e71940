"""Random NumPy programs are right or refused, and most are not refused."""

from collections import Counter
from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import slotwise as sw
from tests.support.checks import assert_same, assert_traced_like_numpy, samples
from tests.support.random_programs import TOLERANCE, random_program
from tests.support.unusual_inputs import judge_random_program


def runs(program, backend):
    """False if it is refused. A wrong result fails, and so does any other exception."""
    options = {"samples": samples(program.specs), "tolerance": TOLERANCE, "backend": backend}
    try:
        result = sw.compile(program.function, *program.specs, **options)(*program.inputs)
    except sw.Error as error:
        assert error.way_out
        return False
    assert_same(result, program.function(*program.inputs), TOLERANCE)
    return True


def assert_most_run(seeds, most_steps, backend):
    ran = [runs(random_program(Random(seed), most_steps), backend) for seed in seeds]
    assert sum(ran) >= 0.75 * len(ran)


@settings(max_examples=60)
@given(st.randoms(use_true_random=True).map(lambda random: random_program(random, 8)))
def test_the_trace_means_what_numpy_does(program):
    assert_traced_like_numpy(program.function, *program.specs)


def test_a_few_on_the_simulator():
    assert_most_run(range(8, 16), 3, "simulate")


@pytest.mark.thorough
def test_many_on_the_simulator():
    assert_most_run(range(40), 5, "simulate")


@pytest.mark.slow
def test_some_encrypted(library):
    assert_most_run(range(6), 3, library)


def assert_safe_with_only_the_bundle(seeds, backend, most_refused, most_ms):
    """`most_refused` counts the programs that do not compile, and the typical inputs that a client refuses."""
    outcomes = sum((judge_random_program(seed, backend, most_ms) for seed in seeds), Counter())
    assert outcomes["programs refused"] + outcomes["typical inputs refused"] <= most_refused
    assert outcomes["unusual inputs right"] > outcomes["unusual inputs refused"] > 0


@pytest.mark.slow
def test_some_on_unusual_inputs_through_a_bundle(backend):
    assert_safe_with_only_the_bundle(range(100, 112), backend, most_refused=0, most_ms=300)


@pytest.mark.thorough
def test_many_on_unusual_inputs_through_a_bundle(backend):
    assert_safe_with_only_the_bundle(range(200, 300), backend, most_refused=3 if backend == "seal" else 2, most_ms=1000)
