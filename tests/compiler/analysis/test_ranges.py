import numpy as np
import pytest

import slotwise as sw
from tests.support.checks import assert_like_numpy, assert_same, draw, ints, reals, samples


def test_floats_take_the_range_of_the_samples_with_a_margin():
    program = sw.compile(np.square, sw.Secret(2, "float32"), samples=[[[0, 1]], [[2, 4]]])
    assert_same(program([-0.9, 4.9]), np.square([-0.9, 4.9]), 1e-3)
    with pytest.raises(sw.Error, match=r"holds 5\.1, outside the range -1 to 5"):
        program([0, 5.1])


def test_integers_take_as_much_more_as_the_parameters_hold():
    program = sw.compile(np.square, sw.Secret(2, "int32"), samples=[[[-3, 3]]])
    limit = int(np.sqrt(program._with_weights.compiled.circuit.parameters.plain_modulus // 2))
    assert limit > 50
    assert program([-limit, limit]).tolist() == [limit**2] * 2
    with pytest.raises(sw.Error, match="outside the range"):
        program([0, limit + 1])


def test_an_integer_without_bounds_may_be_any_of_its_dtype():
    x = np.array([-32768, 32767, 181], "int16")
    assert_same(sw.compile(lambda x: x * x + x, sw.Secret(3, "int16"))(x), x * x + x, 0)


def test_a_bound_admits_its_own_rounding():
    x = np.full(1, 0.1, "float32")
    assert_same(sw.compile(np.negative, sw.Secret(1, "float32", (0, 0.1)))(x), -x, 1e-3)


def test_widening_an_integer_that_may_have_wrapped_is_refused():
    def function(x):
        return (x * x).sum()

    assert_like_numpy(function, ints(4, bound=11, dtype="int8"))
    with pytest.raises(sw.Error, match=r"test_ranges.py:\d+: this widens an integer that may already have wrapped"):
        sw.compile(function, ints(4, bound=12, dtype="int8"))


def network(x):
    for seed in range(3):
        x = (np.random.default_rng(seed).normal(size=(64, 64)) / 8 @ x) ** 2
    return x


@pytest.mark.slow
def test_samples_make_possible_what_bounds_alone_cannot_prove():
    with pytest.raises(sw.Error, match="pass samples"):
        sw.compile(network, reals(64, bound=2), backend="seal")
    assert_like_numpy(network, reals(64, bound=2), samples=samples([reals(64, bound=2)]), backend="seal")


def test_inputs_like_the_samples_are_admitted():
    specs = [reals(64)]
    program = sw.compile(network, *specs, samples=samples(specs, 32), backend="simulate")
    for seed in range(50):
        (x,) = draw(specs, seed)
        assert_same(program(x), network(x.astype(float)), 1e-3)


@pytest.mark.parametrize("size", [0.01, 0.1, 10, 100])
def test_an_input_unlike_the_samples_is_right_or_refused(size):
    program = sw.compile(lambda x: x**4, reals(8, bound=100), samples=samples([reals(8, bound=0.01)]))
    x = np.linspace(-size, size, 8)
    if size < 1:
        assert_same(program(x), x**4, 1e-3)
    else:
        with pytest.raises(sw.Error, match="too unlike the samples"):
            program(x)


@pytest.mark.parametrize("sampled", [False, True])
def test_a_large_offset_cancels(sampled):
    now = 1.7e9
    rows = [[[now + 40]], [[now - 40]]] if sampled else None
    program = sw.compile(
        lambda x: (x - now) ** 2, sw.Secret(1, "float64", (now - 50, now + 50)), samples=rows, tolerance=0.1
    )
    assert_same(program([now + 40]), np.array([1600.0]), 0.1)


@pytest.mark.parametrize("function", [np.square, lambda x: x + 1])
def test_sparse_samples_leave_room_for_a_dense_input(function):
    program = sw.compile(function, sw.Secret(1024, "float64"), samples=[[10 * np.eye(1024)[0]]])
    assert_same(program(np.full(1024, 10.0)), function(np.full(1024, 10.0)), 1e-3)


def test_a_dense_sample_counts_among_sparse_ones_with_larger_peaks():
    spec, zeros = sw.Secret(1024, "float64", (0, 10)), np.zeros(1024)
    rows = [[row, zeros] for row in (*10 * np.eye(1024)[:20], np.full(1024, 9.0))]
    assert_same(sw.compile(lambda x, y: (x - y) ** 2, spec, spec, samples=rows)(*rows[-1]), np.full(1024, 81.0), 1e-3)


def test_a_result_too_large_for_its_dtype_to_hold_the_tolerance_is_refused():
    program = sw.compile(np.square, reals(1024, bound=1e5), samples=[[np.full(1024, 20.0)]])
    with pytest.raises(sw.Error, match="too unlike the samples"):
        program(200.37 * np.eye(1024)[0])
