"""The search's estimates are held to the prices of the circuits that they turn into."""

from functools import cache

import numpy as np
import pytest

from slotwise.compiler.compiled import Compiled
from slotwise.compiler.costs.rates import typical_rates
from slotwise.compiler.costs.tally import Tally
from slotwise.compiler.parameters.schedule import Schedule
from tests.support.candidates import record_candidates
from tests.support.checks import slow
from tests.support.suites import SUITES, build

QUICK = ("matvec_128x128", "conv_4x16x16", "logistic_1024x30", "mlp", "dot_4096", "box_blur_64", "sigmoid", "look_up")
CASES = {
    name: make for suite in ("tensors", "loops", "arithmetic", "functions") for name, make in SUITES[suite].items()
}
DEEP = ("recurrence",)  # SEAL cannot bootstrap


@cache
def compile_candidates(name, backend):
    """Returns each finalist that was compiled, with its circuit."""
    with record_candidates() as outcomes:
        build(CASES[name](), backend=backend)
    return [(candidate.finalist, outcome.circuit) for candidate, outcome in outcomes if isinstance(outcome, Compiled)]


def list_ratios(names, backend):
    pairs = [pair for name in names for pair in compile_candidates(name, backend)]
    return np.array([finalist.ms / circuit.price(finalist.sketch.target) for finalist, circuit in pairs])


@pytest.mark.parametrize("names", [QUICK, slow([name for name in CASES if name not in DEEP])], ids=["some", "all"])
def test_most_estimates_are_within_a_quarter_of_the_compiled_price(names, backend):
    ratios = list_ratios(names, backend)
    assert len(ratios) >= len(names)
    assert np.median(np.abs(ratios - 1)) < 0.1
    assert np.mean(np.abs(ratios - 1) <= 0.25) >= 0.75
    # The rest have a prime too many or too few, where a modulus has only one or two.
    assert ratios.min() > 0.4 and ratios.max() < 2.5


@pytest.mark.parametrize("name", [name for name in QUICK if name != "mlp"])
def test_a_sketch_counts_the_key_switches_and_the_products_of_its_circuit(name, backend):
    """The network is left out: no sketch has the folds that total its witness."""

    def count(tally, *steps):
        return sum(times for (step, _), times in tally.ops.items() if step in steps)

    for finalist, circuit in compile_candidates(name, backend):
        sketch, written = finalist.sketch, Tally.of(circuit.function)
        schedule = Schedule.for_stages(sketch.depth, sketch.squares, "pairs")
        planned = sketch.to_tally(lambda step, at=schedule: at.nominal_state(step, False), lambda depth: True)
        for steps in (["switch"], ["mul"], ["encrypt"], ["decrypt"]):
            assert count(planned, *steps) == pytest.approx(count(written, *steps), rel=0.15, abs=1), steps


def test_the_rates_of_the_steps_without_a_target_are_in_order():
    rates = typical_rates()
    assert 0 < rates.diagonal < rates.product < rates.mask < 1 < rates.ciphertext
