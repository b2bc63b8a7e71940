"""A tolerance is met as cheaply as it can be, and a program that is too deep says what else would cost."""

import re

import numpy as np
import pytest

import slotwise as sw
from tests.support.unusual_inputs import count_refusals

RANDOM = np.random.default_rng(0)
FIRST, SECOND, LAST = RANDOM.normal(size=(8, 16)) / 3, RANDOM.normal(size=(16, 16)) / 4, RANDOM.normal(size=(16, 3)) / 4
SIZES = np.geomspace(1 / 8, 1, 16) ** 0.5 * np.where(np.arange(16) == 15, 4, 1) / 4
SPEC = sw.Secret(8, "float64", (-1, 1))
TYPICAL, NEW = RANDOM.uniform(-1, 1, (2, 200, 8))
SAMPLES = [[x] for x in TYPICAL]
TOLERANCE = 0.005  # too tight for series of degree 255


def relu(x):
    return np.maximum(x, 0)


def two_layers(x):
    return relu(relu(x @ FIRST) @ SECOND) @ LAST


def list_stages(program):
    return [len(fit.approximant.stages) for fit in program._with_weights.compiled.accuracy.fits.values()]


@pytest.mark.parametrize("samples", [None, SAMPLES], ids=["proven", "sampled"])
def test_units_of_unlike_sizes_cost_no_more_than_like_ones(samples):
    """The two functions are the same, since a ReLU passes a positive factor through."""
    like, unlike = (
        sw.compile(function, SPEC, samples=samples, tolerance=0.05, backend="simulate")
        for function in (
            lambda x: relu(x @ FIRST) @ LAST,
            lambda x: relu(x @ (FIRST * SIZES)) @ (LAST / SIZES[:, None]),
        )
    )
    assert unlike.stats["depth"] <= like.stats["depth"]
    assert max(np.abs(unlike.simulate(x) - relu(x @ FIRST) @ LAST).max() for x in NEW[:50]) <= 0.05
    assert count_refusals(unlike, NEW) == 0


def test_long_series_take_the_place_of_compositions_that_would_need_the_largest_ring():
    program = sw.compile(two_layers, SPEC, samples=SAMPLES, tolerance=TOLERANCE, backend="simulate")
    assert list_stages(program) == [1, 1] and program.stats["depth"] <= 22
    assert max(np.abs(program.simulate(x) - two_layers(x)).max() for x in NEW[:50]) <= TOLERANCE


@pytest.mark.thorough
def test_a_refusal_for_depth_says_what_a_looser_tolerance_and_agreement_would_cost():
    with pytest.raises(sw.Error) as refusal:
        sw.compile(two_layers, SPEC, samples=SAMPLES, tolerance=1e-3, backend="seal")
    offer = (
        r"A tolerance of (\S+) can be met, in about \S+ m?s at depth (\d+)\. If only the labels matter, an agreement "
    )
    found = re.match(offer + r"of 0.99 can be met, in about \S+ m?s at depth (\d+)\.", refusal.value.way_out)
    assert found, refusal.value.way_out
    cheaper = sw.compile(two_layers, SPEC, samples=SAMPLES, agreement=0.99, backend="seal")
    assert cheaper.stats["depth"] <= int(found[3]) + 2  # advice leaves out the checks


@pytest.mark.thorough
def test_a_program_that_bootstraps_says_what_would_spare_it_that():
    program = sw.compile(two_layers, SPEC, samples=SAMPLES, tolerance=1e-5, backend="simulate")
    found = re.search(
        r"Instead +A tolerance of (\S+) can be met, in about \S+ s at depth (\d+)\.\n +If only", str(program)
    )
    assert program.stats["bootstraps"] and found, str(program)
    looser = sw.compile(two_layers, SPEC, samples=SAMPLES, tolerance=float(found[1]), backend="simulate")
    assert (looser.stats["bootstraps"], looser.stats["depth"]) == (0, int(found[2])) and "Instead" not in str(looser)


@pytest.mark.thorough
def test_an_agreement_that_is_too_deep_names_a_lower_one():
    def deep(x):
        x = x @ FIRST
        for _ in range(4):
            x = relu(x) @ SECOND * 1.5
        return x @ LAST - middle

    middle = 0
    middle = deep(TYPICAL).mean(axis=0)
    with pytest.raises(sw.Error) as refusal:
        sw.compile(deep, SPEC, samples=[[x] for x in (*TYPICAL, *NEW)], agreement=0.99, backend="seal")
    assert re.match(r"An agreement of 0.9 can be met, in about .* Ask for less agreement", refusal.value.way_out)
    assert "looser tolerance" not in refusal.value.way_out
