"""A softmax, and the labels, masks and guards around it that need no work."""

import numpy as np
import pytest

import slotwise as sw
from tests.support.checks import assert_same
from tests.support.onnx_models import assert_imports, normal, reference, write


@pytest.mark.parametrize(
    ("body", "is_skipped"),
    [
        ("p = Softmax(x) y = ArgMax<axis=1>(p)", True),
        ("s = LogSoftmax(x) p = Exp(s) y = ArgMin<axis=-1, keepdims=0, select_last_index=1>(p)", True),
        ("p = Sigmoid(x) q = Sub(one, p) c = Concat<axis=1>(q, p) y = ArgMax<axis=1>(c)", True),
        ("p = Softmax<axis=0>(x) y = ArgMax<axis=1>(p)", False),
        ("p = Sigmoid(x) q = Sub(p, one) c = Concat<axis=1>(q, p) y = ArgMax<axis=1>(c)", False),
        ("p = Sigmoid(x) t = ReduceSum(p, zero) q = Div(p, t) y = ArgMax<axis=1>(q)", False),
    ],
)
def test_a_label_is_taken_from_the_scores_where_that_is_the_same(body, is_skipped, tmp_path):
    ops = assert_imports(write(tmp_path, body, "float[9,4] x", "int64 y", one=1.0, zero=[0]), normal(9, 4))
    assert {"math.exp", "math.tanh"}.isdisjoint(ops) == is_skipped


def test_a_nan_is_found_but_a_guard_against_one_costs_nothing(tmp_path):
    x = normal(2, 4)
    assert_imports(write(tmp_path, "s = Sqrt(x) n = IsNaN(s) y = Where(n, zero, x)", zero=0.0), x)
    guarded = write(tmp_path, "s = Softmax(x) n = IsNaN(s) y = Where(n, zero, s)", zero=0.0)
    assert "arith.cmpf" not in assert_imports(guarded, x)


@pytest.mark.parametrize("op", ["Softmax", "LogSoftmax"])
def test_a_softmax_of_narrow_scores_takes_no_maximum(op, tmp_path):
    path, scores = write(tmp_path, f"y = {op}(x)", "float[1,6] x"), normal(30, 1, 6) / 2
    program = sw.compile(path, samples=[[x] for x in scores], backend="simulate", tolerance=0.05)
    assert_same(program(scores[0]), reference(path, scores[0]), 0.05)
    assert program.stats["depth"] <= 12


@pytest.mark.parametrize("masking", ["Add(x, bias)", "Where(kept, x, low)", "Where(dropped, low, x)"])
@pytest.mark.parametrize("low", [-1e9, np.finfo("float32").min, -np.inf])
def test_a_constant_mask_drops_out_of_a_softmax(masking, low, tmp_path):
    kept = np.tri(3, dtype=bool)[:, ::-1]
    constants = {"kept": kept, "dropped": ~kept, "low": low, "bias": np.where(kept, normal(3, 3) / 2, low)}
    path = write(tmp_path, f"m = {masking} y = Softmax(m)", "float[3,3] x", **constants)
    assert_imports(path, normal(3, 3))


def test_a_masked_softmax_takes_no_maximum_and_runs_on_the_server(tmp_path):
    bias, scores = np.where(np.tri(3), 0, -np.inf), normal(30, 3, 3) / 2 - 20
    path = write(tmp_path, "m = Add(x, bias) y = Softmax(m)", "float[3,3] x", bias=bias)
    program = sw.compile(path, samples=[[x] for x in scores], backend="simulate", tolerance=0.05)
    assert_same(program(scores[0]), reference(path, scores[0]), 0.05)
    assert 5 <= program.stats["depth"] <= 17
