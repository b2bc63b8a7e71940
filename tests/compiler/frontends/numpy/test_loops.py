"""A Python loop over elements or rows must cost no more than the same function on whole arrays."""

from itertools import permutations

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from numpy.lib.stride_tricks import sliding_window_view

import slotwise as sw
from slotwise.compiler.frontends.numpy.trace import trace
from slotwise.compiler.ir.dialects.functions import entry_function
from slotwise.compiler.ir.evaluate.interpreter import evaluate
from tests.support.checks import assert_like_numpy, assert_same, assert_traced_like_numpy, ints, reals
from tests.support.random_loops import SECRET, Program

RANDOM = np.random.default_rng(0)
W, KERNEL = RANDOM.normal(size=(12, 10)) / 3, RANDOM.integers(1, 5, (3, 3))
COSTS = ("depth", "rotations", "ct_multiplies")


def elementwise(a, b):
    out = np.zeros_like(a)
    for i in range(len(a)):
        out[i] = a[i] * b[i] + 1
    return out


def matmul(a, b):
    out = np.zeros_like(a, shape=(6, 7))
    for k, i, j in np.ndindex(5, 6, 7):
        out[i, j] += a[i, k] * b[k, j]
    return out


def narrow_stencil(image):
    """The sum is made in 64 bits and stored in 32, at every step."""
    out = np.zeros_like(image, shape=(8, 8))
    for i, j, down, along in np.ndindex(8, 8, 3, 3):
        out[i, j] += KERNEL[down, along] * image[i + down, j + along]
    return out


def roberts(x):
    rows = [[(x[i + 1, j + 1] - x[i, j]) ** 2 + (x[i + 1, j] - x[i, j + 1]) ** 2 for j in range(7)] for i in range(7)]
    return np.stack([np.stack(row) for row in rows])


def masked_sum(a, bits):
    total = 0
    for x, bit in zip(a, bits, strict=True):
        total = np.where(bit, total + x, total)
    return total


def variance(a):
    mean = sum(a) / len(a)
    return sum((x - mean) ** 2 for x in a) / len(a)


def masked_product(a, bits):
    total = 1
    for x, bit in zip(a, bits, strict=True):
        total = np.where(bit, total * x, total)
    return total


def product(a):
    total = 1
    for x in a:
        total *= x
    return total


def neighbours_of_squares(a):
    squares = [x * x for x in a]
    return np.stack([squares[i] + squares[i + 1] for i in range(len(a) - 1)])


def network(x):
    hidden = [(sum(W[i, j] * x[j] for j in range(10)) + 1) ** 2 for i in range(12)]
    return np.stack([sum(W[i, j] * hidden[i] for i in range(12)) for j in range(10)])


TWINS = {
    "map": (elementwise, lambda a, b: a * b + 1, ints(50), ints(50)),
    "dot": (lambda a, b: sum(x * y for x, y in zip(a, b, strict=True)), np.dot, ints(100), ints(100)),
    "differences": (lambda a, b: sum(a[i] - b[i] for i in range(50)), lambda a, b: (a - b).sum(), reals(50), reals(50)),
    "variance": (variance, np.var, reals(20)),
    "matmul": (matmul, np.matmul, ints(6, 5), ints(5, 7)),
    "stencil": (
        narrow_stencil,
        lambda x: np.einsum("hwij,ij->hw", sliding_window_view(x, (3, 3)), KERNEL),
        ints(10, 10),
    ),
    "roberts": (roberts, lambda x: (x[1:, 1:] - x[:-1, :-1]) ** 2 + (x[1:, :-1] - x[:-1, 1:]) ** 2, ints(8, 8)),
    "masked": (masked_sum, lambda a, bits: np.where(bits, a, 0).sum(), ints(40), ints(40, bound=1, dtype="bool")),
    "outer_of_one": (lambda x: np.stack([np.stack([a * b for b in x]) for a in x]), lambda x: np.outer(x, x), ints(16)),
    "square_of_rows": (
        lambda m, q: np.stack([((row - q) ** 2).sum() for row in m]),
        lambda m, q: ((m - q) ** 2).sum(1),
        ints(16, 16),
        ints(16),
    ),
    "product": (product, np.prod, ints(12, bound=2, dtype="int64")),
    "shared": (neighbours_of_squares, lambda a: (a * a)[1:] + (a * a)[:-1], ints(20)),
    "network": (network, lambda x: W.T @ (W @ x + 1) ** 2, reals(10)),
    "rows": (lambda x: np.stack([np.dot(row, x) for row in W]), lambda x: W @ x, reals(10)),
    "row_sums": (lambda x: np.stack([(row * x).sum() for row in W]), lambda x: W @ x, reals(10)),
    "columns": (
        lambda w, x: sum(w[:, j] * x[j] for j in range(10)),
        np.matmul,
        reals(12, 10, kind=sw.Public),
        reals(10),
    ),
    "row_products": (lambda x: np.stack([row.prod() for row in x]), lambda x: x.prod(1), reals(5, 4)),
    "full_turn": (lambda x: sum(np.roll(x, k) for k in range(32)), lambda x: x.sum() + 0 * x, ints(32)),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", TWINS)
def test_a_loop_costs_no_more_than_its_twin(name):
    loop, whole, *specs = TWINS[name]
    ours, twin = (assert_like_numpy(each, *specs, backend="seal").stats for each in (loop, whole))
    assert [key for key in COSTS if ours[key] > twin[key]] == []


def largest(x):
    best = -np.inf if x.dtype.kind == "f" else x[0]
    for each in x:
        best = np.maximum(best, each)
    return best


def pooled(x):
    out = x[:, 0].copy()
    for i, j in np.ndindex(x.shape):
        out[i] = np.minimum(out[i], x[i, min(j, 2 * i + 1)])
    return out


@pytest.mark.parametrize(("loop", "spec"), [(largest, reals(16)), (largest, ints(16)), (pooled, reals(9, 16))])
def test_a_running_extreme_takes_log_n_rounds(loop, spec):
    assert_traced_like_numpy(loop, spec)
    assert sum(op.name.startswith(("arith.max", "arith.min")) for op in trace(loop, [spec]).module.walk()) == 4


def test_a_loop_over_layers_is_written_as_it_is():
    def layers(x):
        for weights in np.random.default_rng(0).normal(size=(5, 40, 40)):
            x = np.concatenate([(weights @ x)[1:] ** 2, x[:1]])
        return x

    contracts = [op for op in trace(layers, [reals(40)]).module.walk() if op.name == "tensor_ext.contract"]
    assert [op.sizes for op in contracts] == [(40, 40)] * 5


def running_total(x):
    out = x.copy()
    for i in range(1, len(x)):
        out[i] += out[i - 1]
    return out


def integral_image(x):
    out = np.zeros_like(x, shape=(13, 13))
    for i, j in np.ndindex(12, 12):
        out[i + 1, j + 1] = x[i, j] + out[i, j + 1] + out[i + 1, j] - out[i, j]
    return out


def heat(u):
    for _ in range(30):
        old, u = u, u.copy()
        for i in range(1, len(u) - 1):
            u[i] = old[i] + 0.2 * (old[i - 1] - 2 * old[i] + old[i + 1])
    return u


@pytest.mark.parametrize(
    ("function", "spec"), [(running_total, ints(100)), (integral_image, ints(12, 12)), (heat, reals(16))]
)
def test_a_linear_recurrence_takes_no_level_for_each_step(function, spec):
    stats = assert_like_numpy(function, spec, backend="seal").stats
    assert stats["depth"] <= 2 and stats["rotations"] <= 25


def test_a_product_under_a_secret_condition_takes_log_n_levels():
    assert assert_like_numpy(masked_product, reals(16), ints(16, bound=1, dtype="bool")).stats["depth"] <= 6


def test_a_fast_algorithm_is_not_solved_into_a_dense_one():
    def doubling(x):
        for step in range(8):
            x = x + np.roll(x, 1 << step)
        return x

    stats = assert_like_numpy(doubling, ints(256), backend="seal").stats
    assert (stats["depth"], stats["rotations"]) == (0, 8)


def test_sums_in_the_clear_keep_their_order_when_one_is_rounded():
    def function(x, shares):
        return x * ((shares[0] + shares[1]) + (shares[2] + shares[3])).astype(int)

    shares = np.array([0.7, 0.1, 0.1, 0.1])
    program = sw.compile(function, ints(2, dtype="int64"), sw.Public(4, "float64", (0, 1)), backend="simulate")
    for order in map(list, permutations(shares)):
        assert_same(program([1, 2], order), function(np.array([1, 2]), np.array(order)), 0)


def test_a_public_sum_keeps_its_rounding():
    def function(x, step):
        return np.where(sum(step for _ in range(10)) < 1, x, -x) * ((step * 103 + 2.0**52) - 2.0**52)

    program = sw.compile(function, reals(2), sw.Public((), "float64"), samples=[[[-1, 1], 0.1]], backend="simulate")
    assert_same(program([0.5, 1], 0.1), np.array([5.0, 10.0]), 1e-6)


def test_a_constant_that_is_written_later_keeps_its_value():
    def function(x):
        weights, total = np.zeros(3), 0
        for step in range(5):
            weights[:] = step
            total = total + weights * x
        return total

    assert_like_numpy(function, reals(3))


@pytest.mark.slow
@settings(max_examples=40)
@given(st.integers(0, 2**32), st.sampled_from(["int16", "int64", "float64"]))
def test_random_loops_are_traced_correctly(seed, dtype):
    program = Program(seed)
    assume(program.is_small())
    inputs = program.inputs(dtype)
    pairs = zip(program.arguments, inputs, strict=True)
    source = trace(program.run, [(sw.Secret if name in SECRET else sw.Public)(x.shape, x.dtype) for name, x in pairs])
    for got, wanted in zip(evaluate(entry_function(source.module), inputs), program.run(*inputs), strict=True):
        np.testing.assert_array_equal(got.astype(wanted.dtype), wanted, strict=True)


def test_zeros_among_constants_do_not_make_a_loop_ragged():
    offsets = np.random.default_rng(0).integers(-3, 4, (6, 1024))

    def function(x):
        total = x
        for row in offsets:
            moved = x + row
            total = total + (moved + np.roll(moved, 1))
        return total

    assert assert_like_numpy(function, ints(1024, dtype="int64"), backend="seal").stats["rotations"] <= 8
