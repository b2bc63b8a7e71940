"""Bounds for each element: how they are kept, what they prove, and what they refuse."""

from dataclasses import FrozenInstanceError
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest

import slotwise as sw
from tests.support.onnx_models import write
from tests.support.ways_out import compile_simulated

HIGHS = np.array([1e6, 1, 2])


def test_equal_ranges_are_equal_specs_however_they_are_written():
    highs = HIGHS.copy()
    ends = [(0, highs), ([0, 0, 0], [1_000_000, 1, 2]), (np.zeros((2, 1)), np.tile(HIGHS, (2, 1)))]
    (spec,) = {sw.Secret((2, 3), "float32", each) for each in ends}
    highs[0] = 5
    assert spec == sw.Secret((2, 3), "float32", spec.bounds) == sw.Secret((2, 3), "float32", (-0.0, HIGHS))
    assert spec not in (sw.Public((2, 3), "float32", (0, HIGHS)), sw.Secret((2, 3), "float32", (0, highs)), None)
    assert sw.Secret((3, 3), "float32", (0, HIGHS)) != sw.Secret((3, 3), "float32", (0, HIGHS[:, None]))
    with pytest.raises(ValueError, match="read-only"):
        spec.bounds[1][0] = 5
    with pytest.raises(FrozenInstanceError):
        spec.bounds = None


def test_shared_ends_are_python_numbers_and_integers_round_inward():
    assert repr(sw.Secret(2, "float32", ([0, 0], Fraction(1, 2))).bounds) == "(0.0, 0.5)"
    assert repr(sw.Secret((), "int8", (np.array([-0.5]), 10**30)).bounds) == "(0, 127)"
    low, high = sw.Secret(2, "int64", ([0.5, -1e30], [2**62 + 1, 10**30])).bounds
    assert (low.tolist(), high.tolist()) == ([1, -(2**63)], [2**62 + 1, 2**63 - 1])


@pytest.mark.parametrize(
    ("message", "bad", "mended"),
    [
        (r"shape \(2,\) do not broadcast .*\n(.*\n)?.* of shape \(3,\) or \(2, 3\)", (0, [1, 2]), (0, [1, 2, 3])),
        (r"\(5, 2\) at \[0, 1\] are not bounds", ([0, 5, 0], [1, 2, 3]), ([0, 2, 0], [1, 5, 3])),
        (r"\(0, nan\) at \[1, 0\] are not bounds", (0, [[1], [np.nan]]), (0, [[1], [2]])),
        (r"no int8 lies within the bounds \(0.2, 0.8\) at \[0, 2\]", (0.2, [1, 2, 0.8]), (0.2, [1, 2, 1])),
        (r"two arrays of such numbers \(lows, highs\)", [(0, 1), (0, 2), (0, 3)], ([0, 0, 0], [1, 2, 3])),
        ("are not bounds", (0, ["1", "2", "3"]), (0, [1, 2, 3])),
        ("are not bounds", (0, [1, None, 3]), (0, [1, 2, 3])),
        ("are not bounds", (0, [[1, 2, 3], [1]]), (0, [[1, 2, 3], [1, 1, 1]])),
    ],
)
def test_bad_bounds_are_refused(message, bad, mended):
    with pytest.raises(sw.Error, match=message):
        sw.Secret((2, 3), "int8", bad)
    sw.Secret((2, 3), "int8", mended)


def test_one_large_column_does_not_widen_the_others():
    def score(x):
        return np.tanh(x @ (1 / HIGHS))

    with pytest.raises(sw.Error):
        compile_simulated(lambda x: x[1:] ** 4, sw.Secret(3, "int64", (0, 10**6)))
    assert compile_simulated(lambda x: x[1:] ** 4, sw.Secret(3, "int64", (0, HIGHS)))([10**6, 1, 2]).tolist() == [1, 16]
    program = compile_simulated(score, sw.Secret(3, "float64", (0, HIGHS)))
    assert program.stats["depth"] <= 5
    assert program(HIGHS) == pytest.approx(score(HIGHS), abs=1e-3)


def test_files_take_bounds_for_each_element(tmp_path):
    Path(mlir := tmp_path / "f.mlir").write_text(
        """func.func @f(%x: tensor<3xf32>) -> tensor<3xf32> {
          %w = arith.constant dense<[1.0e-6, 1.0, 0.5]> : tensor<3xf32>
          %s = arith.mulf %x, %w : tensor<3xf32>
          %y = math.exp %s : tensor<3xf32>
          return %y : tensor<3xf32> }"""
    )
    for path in mlir, write(tmp_path, "s = Mul(x, w)  y = Exp(s)", "float[3] x", w=1 / HIGHS):
        assert compile_simulated(path, sw.Secret(3, "float32", (0, HIGHS)))(HIGHS) == pytest.approx(
            [np.e] * 3, abs=1e-3
        )


def test_saved_files_keep_the_bounds_and_a_refusal_names_the_element(tmp_path):
    specs = sw.Secret((2, 3), "float32", ([-0.1, 0, 0], HIGHS)), sw.Public(3, "int64", (0, [1, 9, 3]))
    sw.compile(np.multiply, *specs, backend="seal").save(tmp_path / "program")
    (program := sw.load(tmp_path / "program")).save_bundle(tmp_path / "bundle")
    client = (bundle := sw.load(tmp_path / "bundle")).client()
    assert "the narrowest from 0 to 1, the widest from 0 to 9" in " ".join(str(bundle).split())
    x, server = np.float32([[-0.1, 1, 2], [5, 0, 3]]), program.server(client.evaluation_keys())
    with pytest.raises(sw.Error, match=r"arg0 holds 3 at \[1, 2\], outside the range 0 to 2"):
        client.encrypt(x)
    request = client.encrypt(x := np.minimum(x, np.float32(HIGHS)))
    with pytest.raises(sw.Error, match=r"arg1 holds 2 at \[0\], outside the range 0 to 1"):
        server.run(request, [2, 9, 3])
    assert client.decrypt(server.run(request, [1, 9, 3])) == pytest.approx(x * [1, 9, 3], abs=1e-3)


def test_the_rows_that_fill_a_short_batch_lie_within_their_own_bounds():
    spec = sw.Secret((3, 2), "int64", ([[0], [10], [20]], [[1, 2], [11, 12], [21, 22]]))
    program = compile_simulated(lambda x: x * x, spec)
    assert program([[1, 2], [10, 12]]).tolist() == [[1, 4], [100, 144]]
    assert program._contents.signature.fill({0: [[1, 2]]})[0][0].tolist() == [[1, 2], [10, 10], [20, 20]]
    with pytest.raises(sw.Error, match=r"holds 1 at \[1, 0\], outside the range 10 to 11"):
        program([[1, 2], [1, 12]])


def test_the_command_line_takes_an_end_for_each_column(slotwise):
    Path("m.py").write_text("def f(x):\n    return x[:, 1] ** 4\n")
    Path("x.csv").write_text("1000000,2\n5,3\n")
    run = "run m.py:f --inputs x.csv --backend simulate --bounds arg0="
    assert "[16 81]" in slotwise(run + "0:1000000,3")
    assert "holds 3 at [1, 1]" in slotwise(run + "0:1000000,2", fails=True)
    assert "an end for each column" in slotwise(run + "0,0,0:1,2", fails=True)
    assert "do not broadcast" in slotwise(run + "0:1,2,3", fails=True)
