"""Moving an activation past the maxima that read it changes no result."""

import numpy as np
import pytest

from slotwise.compiler.agreement.pool_first import pool_first
from slotwise.compiler.ir.dialects.functions import entry_function
from slotwise.compiler.ir.dialects.values import shape_of
from slotwise.compiler.ir.evaluate.interpreter import evaluate
from tests.support.checks import reals
from tests.support.normal_form import trace_normalized


def halve(x):
    return np.maximum(x[: len(x) // 2], x[len(x) // 2 :])


def reads_a_round(x):
    first = halve(np.tanh(x))
    return halve(first) + first.sum()


def reads_half_a_round(x):
    first = halve(np.tanh(x))
    left = first[:2]
    return np.maximum(left, first[2:]) + left


@pytest.mark.parametrize(
    ("function", "activations"),
    [(lambda x: halve(halve(np.tanh(x))), [2]), (reads_a_round, [4, 2]), (reads_half_a_round, [4])],
)
def test_each_path_meets_the_activation_once_and_as_late_as_it_can(function, activations):
    module, x = trace_normalized(function, reals(8, bound=3)).module, np.random.default_rng(0).uniform(-3, 3, 8)
    pool_first(entry := entry_function(module))
    np.testing.assert_allclose(evaluate(entry, [x])[0], function(x), atol=1e-6)
    assert [shape_of(op.results[0].type)[0] for op in entry.walk() if op.name == "math.tanh"] == activations
