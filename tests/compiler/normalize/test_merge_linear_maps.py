"""Merging two linear maps neither rounds nor wraps their weights."""

import numpy as np

import slotwise as sw
from tests.support.checks import assert_same


def test_merged_weights_are_not_rounded_to_a_narrow_float(tmp_path):
    (path := tmp_path / "f.mlir").write_text("""func.func @f(%x: f32) -> f32 {
      %third = arith.constant 0.3333333432674408 : f32
      %seventh = arith.constant 0.1428571492433548 : f32
      %y = arith.mulf %x, %third : f32
      %r = arith.mulf %y, %seventh : f32
      return %r : f32
    }""")
    program = sw.compile(path, sw.Secret((), "float32", (0, 2**24)), backend="simulate")
    assert program.stats["depth"] == 0
    assert_same(program(2**24), np.float64(2**24 * 0.3333333432674408 * 0.1428571492433548), 1e-3)


def test_maps_do_not_merge_if_a_weight_would_wrap(tmp_path):
    (path := tmp_path / "f.mlir").write_text("""func.func @f(%x: tensor<2xi16>) -> tensor<2xi16> {
      %offset = arith.constant dense<1000> : tensor<2xi16>
      %scales = arith.constant dense<[7, 9]> : tensor<2xi16>
      %more = arith.constant dense<[8, 5]> : tensor<2xi16>
      %small = arith.subi %x, %offset : tensor<2xi16>
      %y = arith.muli %small, %scales : tensor<2xi16>
      %r = arith.muli %y, %more : tensor<2xi16>
      return %r : tensor<2xi16>
    }""")
    program = sw.compile(path, sw.Secret(2, "int16", (1000, 1003)))
    assert_same(program([1001, 1003]), np.array([56, 135], "int16"), 0)
