"""Random NumPy programs are right or refused, and most are not refused."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import slotwise as sw
from tests.support.checks import assert_same, assert_traced_like_numpy, samples
from tests.support.random_programs import TOLERANCE, random_program

SEEDS = st.randoms(use_true_random=True)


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


def assert_most_run(count, most_steps, backend):
    ran = []

    @settings(max_examples=count)
    @given(SEEDS.map(lambda random: random_program(random, most_steps)))
    def check(program):
        ran.append(runs(program, backend))

    check()
    assert sum(ran) >= 0.75 * len(ran)


@settings(max_examples=60)
@given(SEEDS.map(lambda random: random_program(random, 8)))
def test_the_trace_means_what_numpy_does(program):
    assert_traced_like_numpy(program.function, *program.specs)


def test_a_few_on_the_simulator():
    assert_most_run(8, 3, "simulate")


@pytest.mark.thorough
def test_many_on_the_simulator():
    assert_most_run(40, 5, "simulate")


@pytest.mark.slow
def test_some_encrypted(library):
    assert_most_run(6, 3, library)
