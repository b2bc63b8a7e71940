"""A maximum is dropped only where it cancels out of every result."""

import numpy as np
import pytest

from slotwise.compiler.approximate.softmax_max import drop_softmax_max
from slotwise.compiler.ir.dialects.functions import entry_function
from slotwise.compiler.ir.evaluate.interpreter import evaluate
from tests.support.checks import assert_same, reals
from tests.support.normal_form import trace_normalized


@pytest.mark.parametrize(
    ("cancels", "function"),
    [
        (True, lambda x, m: np.exp((x - m) / 2) / np.exp((x - m) / 2).sum(1, keepdims=True)),
        (True, lambda x, m: m[:, 0] + np.log(np.exp(x - m).sum(1))),
        (False, lambda x, m: np.exp(x - m) / np.exp(x - m).sum(0)),
        (False, lambda x, m: np.exp(x - m) / (1 + np.exp(x - m).sum(1, keepdims=True))),
        (False, lambda x, m: m[::-1, 0] + np.log(np.exp(x - m).sum(1))),
        (False, lambda x, m: np.exp(2 * (x - m)) / np.exp(x - m)),
    ],
)
def test_a_maximum_that_only_steadies_a_softmax_is_left_out(cancels, function):
    module = trace_normalized(lambda x: function(x, x.max(1, keepdims=True)), reals(2, 3)).module
    drop_softmax_max(entry := entry_function(module), lambda values: dict.fromkeys(values, (0, 1)))
    assert cancels != any(op.name == "arith.maximumf" for op in entry.walk())
    x = np.random.default_rng(0).normal(size=(2, 3))
    assert_same(evaluate(entry, [x])[0], function(x, x.max(1, keepdims=True)), 1e-9)
