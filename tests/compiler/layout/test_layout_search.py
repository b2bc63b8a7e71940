"""The layout search, on shapes and kinds of programs other than the benchmarks'."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import slotwise as sw
from slotwise.compiler.ir.dialects.functions import entry_function
from slotwise.compiler.ir.dialects.syntax import context, to_text
from slotwise.compiler.ir.evaluate.interpreter import evaluate
from slotwise.compiler.layout.choice import apply_layouts
from slotwise.compiler.layout.layout_search import LayoutSearch, search_layouts
from slotwise.compiler.pack.implement_shift_network import ImplementShiftNetwork
from slotwise.compiler.pack.to_ciphertext_tensors import ToCiphertextTensors
from slotwise.fhe.capabilities import LIBRARIES
from slotwise.fhe.costs import load_costs
from slotwise.fhe.parameters import Ring
from slotwise.fhe.target import Target
from tests.support.checks import assert_like_numpy, assert_same, draw, ints, reals, samples
from tests.support.cost_tables import with_cost
from tests.support.normal_form import trace_normalized

RANDOM = np.random.default_rng(0)


def weights(*shape):
    return RANDOM.normal(size=shape) / shape[-1] ** 0.5


def times(matrix):
    return lambda x: matrix @ x


def convolution(channels, filters, side, stride=1, padding=0, dilation=1, groups=1, batch=1):
    kernel = weights(groups, filters // groups, channels // groups, 3, 3) / 3

    def function(x):
        padded = np.pad(x, [(0, 0), (0, 0), (padding,) * 2, (padding,) * 2])
        windows = sliding_window_view(padded, (2 * dilation + 1,) * 2, (2, 3))
        windows = windows[:, :, ::stride, ::stride, ::dilation, ::dilation]
        return np.einsum("ngchwij,gfcij->ngfhw", windows.reshape(batch, groups, -1, *windows.shape[2:]), kernel)

    return function, reals(batch, channels, side, side)


A, B, SCALES = weights(40, 50), weights(10, 40), RANDOM.uniform(1, 2, 50)

# Each with the most rotations and levels that it may take on SEAL.
PROGRAMS = {
    "primes": (9, 1, times(weights(127, 131)), reals(131)),
    "larger_primes": (28, 1, times(weights(509, 787)), reals(787)),
    "tall": (4, 1, times(weights(5003, 3)), reals(3)),
    "wide": (12, 1, times(weights(3, 5003)), reals(5003)),
    "secret_on_the_left": (9, 1, lambda x, w=weights(100, 30): x @ w, reals(7, 100)),  # noqa: B008
    "secret_on_the_right": (11, 1, times(weights(31, 47)), reals(47, 19)),
    "weights_at_run_time": (7, 1, np.matmul, reals(60, 100, kind=sw.Public), reals(100)),
    "integers": (7, 1, times(RANDOM.integers(-9, 9, (60, 100))), ints(100, dtype="int64")),
    "scaled_input": (6, 1, lambda x: A @ ((x - 0.3) / SCALES) * 0.7, reals(50)),
    "two_layers": (6, 1, lambda x: B @ (A @ x + 1), reals(50)),
    "residual": (17, 3, lambda x: x + A.T @ (A @ x) ** 2, reals(50)),
    "secret_primes": (24, 1, np.matmul, reals(17, 19), reals(19, 23)),
    "secret_batch": (13, 2, np.matmul, reals(5, 12, 9), reals(5, 9, 11)),
    "secret_matvec": (10, 1, np.matmul, reals(100, 100), reals(100)),
    "outer": (0, 1, np.outer, reals(12), reals(20)),
    "stride": (17, 1, *convolution(3, 5, 17, stride=2, padding=1)),
    "dilation": (5, 1, *convolution(2, 2, 13, dilation=2)),
    "groups": (6, 1, *convolution(8, 8, 8, padding=1, groups=4)),
    "batch_of_images": (6, 1, *convolution(1, 3, 10, batch=5)),
    "pooling": (2, 2, lambda x: (x * x).reshape(3, 8, 2, 8, 2).mean((2, 4)), reals(3, 16, 16)),
    "unpadded": (0, 1, np.square, reals(17, 17, 17)),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", PROGRAMS)
def test_the_search_is_right_and_no_worse_than_the_baseline(name):
    rotations, depth, function, *specs = PROGRAMS[name]
    options = {"samples": samples(specs, 8), "backend": "seal"}
    ours = assert_like_numpy(function, *specs, **options).stats
    assert ours["rotations"] <= rotations and ours["depth"] <= depth
    # The search may give the client a little more to do, to spare the server or the keys.
    baseline = sw.compile(function, *specs, layouts="propagate", **options).stats
    assert ours["predicted_ms"] <= 1.1 * baseline["predicted_ms"]
    slots = ours["ring_degree"] // 2
    assert ours["input_ciphertexts"] <= sum(2 * -(-np.prod(spec.shape) // slots) for spec in specs if spec.secret)


def test_one_program_always_gets_one_choice():
    texts = set()
    for _ in range(3):
        LayoutSearch(256).apply(context(), module := trace_normalized(PROGRAMS["residual"][2], reals(50)).module)
        texts.add(to_text(module))
    assert len(texts) == 1


def test_the_table_of_costs_decides_between_diagonals_and_a_shift_network():
    """A network has fewer diagonals. It also takes more levels, which makes each ciphertext dearer to encrypt."""
    order, spec = RANDOM.permutation(1024), ints(1024, dtype="int64")

    def function(x):
        total = x * x.sum()
        return total[order] + total

    for op, networks in (("encrypt", 0), ("dot", 1)):
        module = trace_normalized(function, spec).module
        target = Target("bgv", Ring(2048), LIBRARIES["seal"], with_cost(load_costs("seal"), op, 1000))
        best = search_layouts(entry_function(module), target)[0]
        assert len(best.choice.networks) == networks
        apply_layouts(best.function, best.choice)
        for each in (ImplementShiftNetwork(1024, marked=True), ToCiphertextTensors(1024)):
            each.apply(context(), module)
        assert_same(evaluate(entry_function(module), draw([spec]))[0], function(*draw([spec])), 0)
