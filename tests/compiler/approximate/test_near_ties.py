"""A near tie of floats goes one way or the other, or is refused, for a whole program and for a bundle's client."""

import re

import numpy as np
import pytest

import slotwise as sw
from slotwise import api
from slotwise.compiler.frontends.numpy.trace import trace
from slotwise.compiler.instrumentation import PassRecorder
from tests.support.checks import assert_same, slow
from tests.support.unusual_inputs import count_refusals, deploy, deploy_in_the_clear

TOLERANCE = 0.05


def computed(x):
    """Returns the same floats, as a sum. An argument itself would be compared exactly, through a code."""
    return (x + x) / 2


def compile_on_unit(function, size, **options):
    options = {"backend": "simulate", "tolerance": TOLERANCE, **options}
    return sw.compile(lambda x: function(computed(x)), sw.Secret(size, "float64", (-1, 1)), **options)


def has_witness(program):
    return bool(program._bundle.signature.checks.witnesses)


def find_transition(program, make_input):
    """Returns the gap at which the first element of the result is half way between its answers."""
    low, high = 0.0, TOLERANCE

    def run(gap):
        inner = program._with_weights
        return inner.executable.ports.unpack(inner.runner.simulate_slots([make_input(gap)]))[0].flat[0]

    first, last = run(low), run(high)
    for _ in range(20):
        middle = (low + high) / 2
        low, high = (middle, high) if abs(run(middle) - first) < abs(run(middle) - last) else (low, middle)
    return low


def choice(x):
    return np.where(x > 0.5, 7.0, 100.0)


@pytest.mark.parametrize("make_call", [lambda program: program, deploy_in_the_clear])
def test_a_choice_is_never_a_blend(make_call):
    program = compile_on_unit(choice, 1)
    call, middle, refused = make_call(program), find_transition(program, lambda gap: np.array([0.5 + gap])), []
    for x in 0.5 + middle + np.linspace(-1, 1, 41) ** 3 * TOLERANCE / 2:
        try:
            assert call([x])[0] in (7, 100)
        except sw.Error as error:
            assert "not clear which one wins" in error.cause and "smaller tolerance" in error.way_out
            refused.append(x)
    assert 0 < len(refused) < 30
    assert make_call(compile_on_unit(choice, 1, tolerance=TOLERANCE / 4))([0.5 + middle]).tolist() == [7]


@pytest.mark.parametrize("backend", [slow("lattigo"), pytest.param("seal", marks=pytest.mark.thorough)])
def test_an_encrypted_blend_is_refused(backend):
    program = compile_on_unit(choice, 1, backend=backend)
    call, middle = deploy(program), find_transition(program, lambda gap: np.array([0.5 + gap]))
    assert call([0.5]).tolist() == [100] and call([0.55]).tolist() == [7]
    with pytest.raises(sw.Error, match="not clear which one wins"):
        call([0.5 + middle])


@pytest.mark.parametrize(
    "function", [np.ceil, np.floor, np.sign, lambda x: (x > 0).sum(), lambda x: (x > 0) & (x[::-1] < 1)]
)
def test_a_mask_or_a_count_is_rounded_and_needs_no_witness(function):
    program = compile_on_unit(function, 2)
    assert not has_witness(program)
    for gap in np.linspace(-TOLERANCE, TOLERANCE, 21):
        result, either = program([gap, 0.5]), [function(np.array([end, 0.5])) for end in (-0.1, 0, 0.1)]
        assert any(np.array_equal(result, each) for each in either)


def test_a_choice_of_the_larger_has_no_near_ties():
    program = compile_on_unit(lambda x: np.where(x[:8] > x[8:], x[:8], x[8:]), 16)
    x = np.append(np.zeros(8), np.linspace(-TOLERANCE, TOLERANCE, 8))
    assert not has_witness(program)
    assert_same(deploy_in_the_clear(program)(x), np.maximum(x[:8], x[8:]), TOLERANCE)


@pytest.mark.slow
@pytest.mark.parametrize("rest", [(-1, 0.5), (0.5, 0.5), (0.49, 0.5), (-1, -1)])
def test_an_argmax_of_many_is_right_or_refused_however_the_others_crowd(rest, wide_argmax):
    rng = np.random.default_rng(0)
    for gap in (1e-5, 1e-4, 1e-3, 3e-3, 0.01, 0.03, TOLERANCE, 0.2):
        x = rng.uniform(*rest, 100)
        x[rng.choice(100, 2, replace=False)] = 0.5, 0.5 + gap
        try:
            found = wide_argmax(x)
        except sw.Error:
            assert gap < TOLERANCE
        else:
            assert found == x.argmax() or (gap < TOLERANCE and x.max() - x[found] < TOLERANCE)


@pytest.fixture(scope="module")
def wide_argmax():
    return deploy_in_the_clear(compile_on_unit(np.argmax, 100))


@pytest.mark.parametrize("size", [3, 6])
def test_an_argmax_that_near_ties_leave_without_a_winner_is_refused(size):
    program = compile_on_unit(lambda x: np.argmax(x)[None], size)
    rest = np.full(size - 3, -1.0)
    turn = find_transition(program, lambda gap: np.array([0, gap, -1, *rest]))
    for call in (program, deploy_in_the_clear(program)):
        assert call([-1, 0.5, 0.5, *rest]) == 1
        with pytest.raises(sw.Error, match="not clear which one wins"):
            call([0, 0.7 * turn, 1.4 * turn, *rest])


def test_many_comparisons_turn_more_sharply_so_that_a_typical_call_passes():
    program = compile_on_unit(lambda x: np.where(x > 0, 1.5, x[::-1]), 100)
    assert count_refusals(program, np.random.default_rng(1).uniform(-1, 1, (100, 100))) <= 1


@pytest.mark.slow
def test_comparisons_turn_as_sharply_as_the_backend_has_room_for():
    def tree(x):
        return np.where(x[:, 0] > 0.1, np.where(x[:, 1] > -0.3, 1.0, 2.0), np.where(x[:, 2] > 0.5, 3.0, 4.0))

    batches = np.random.default_rng(1).normal(size=(160, 64, 4))
    source, watch = (
        trace(lambda x: tree(computed(x)), [sw.Secret((64, 4), "float64", (-6, 6))]),
        PassRecorder(["approximate"]),
    )
    options = {"shared": api.SharedOptions("seal", tolerance=1e-2), "recorder": watch}
    program = sw.Program(api.build(lambda: (source, [[x] for x in batches[:60]]), **options))
    assert len(watch.seconds["approximate"]) > len(watch.texts) == 1
    assert count_refusals(program, batches[60:]) <= 10  # a quarter, if the turn is as wide as the tolerance


def test_the_printed_error_holds_for_a_forest():
    def forest(x):
        first = np.where(x[0] > 0.1, np.where(x[1] > -0.3, 0.9, 0.2), 0.45)
        return (first + np.where(x[1] > 0.4, 0.05, np.where(x[0] > -0.6, 0.7, 0.3))) / 2

    samples = [[x] for x in np.random.default_rng(0).uniform(-1, 1, (30, 2))]
    program = compile_on_unit(forest, 2, samples=samples)
    printed, call = float(re.search(r"at most (\S+) of", str(program))[1]), deploy_in_the_clear(program)
    for gap in np.linspace(0, TOLERANCE, 41):
        for run in (call, program):
            try:
                result = run([0.1 + gap, 0])
            except sw.Error:
                continue
            assert min(abs(result - forest([end, 0])) for end in (0, 0.2)) <= printed <= TOLERANCE


@pytest.mark.parametrize(
    "function", [lambda x: np.where((x > 0.3) & (x < 0.304), 1.0, x), lambda x: np.where(abs(x - 0.302) < 0.01, 1.0, x)]
)
def test_a_window_narrower_than_the_tolerance_is_kept(function):
    assert_same(deploy_in_the_clear(compile_on_unit(function, 1))([0.302]), np.ones(1), TOLERANCE)


@pytest.mark.parametrize("function", [lambda x: x.max() > 0.5, lambda x: np.maximum(x[0], x[1]) > 0.5])
def test_a_comparison_of_an_approximate_value_compiles_without_samples(function):
    program = sw.compile(function, sw.Secret(3, "float64", (-1, 1)), tolerance=0.05, backend="simulate")
    for x in np.array([[0.4, -1, 0.3], [0.2, 0.6, -0.9]]):
        assert program(x) == function(x)


def test_an_infinity_that_cannot_be_ruled_out_is_refused():
    with pytest.raises(sw.Error, match="may be NaN or infinite"):
        compile_on_unit(lambda x: np.isinf(1 / x), 2)
    assert not compile_on_unit(lambda x: np.isinf(1 / (x + 2)), 2)([0, -1]).any()
