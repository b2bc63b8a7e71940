"""What files that are written for HEIR hold: annotations, several functions and loops."""

from pathlib import Path

import numpy as np
import pytest

import slotwise as sw
from slotwise.compiler.ir.dialects.functions import functions
from slotwise.compiler.ir.dialects.syntax import parse, to_text
from slotwise.compiler.ir.evaluate.interpreter import evaluate
from tests.support.checks import assert_same, reals
from tests.support.mlir_cases import expand

BGV = "#bgv.scheme_param<logN = 12, Q = [1073153, 36028797019389953], P = [1093633], plaintextModulus = 65537>"
CKKS = "#ckks.scheme_param<logN = 13, Q = [536903681], P = [536952833], logDefaultScale = 26, encryptionType = sk>"
SQUARE = expand("""func.func @f(%x: <4> SECRET) -> <4> {
  debug.validate %x {name = "in", metadata = "{\\22a\\22: 1}"} : <4>
  %y = arith.mulf %x, %x : <4>
  debug.validate %y <name = "out"> {note = 1} : <4>
  "debug.validate"(%y) <{name = "generic"}> : (<4>) -> ()
  return %y : <4>
}""")


@pytest.mark.parametrize(("scheme", "parameters"), [("bgv", BGV), ("ckks", CKKS)])
def test_annotations_are_dropped_with_one_warning_for_each_kind(scheme, parameters, tmp_path):
    attributes = f"{scheme}.schemeParam = {parameters}, scheme.{scheme}"
    (path := tmp_path / "f.mlir").write_text(f"module attributes {{{attributes}}} {{\n{SQUARE}\n}}")
    with pytest.warns(UserWarning) as caught:
        program = sw.compile(path, reals(4), backend="simulate")
    assert [(str(each.message).partition(" is ignored")[0], each.filename) for each in caught] == [
        (f"{path}:1: #{scheme}.scheme_param", __file__),
        (f"{path}:3: debug.validate", __file__),
    ]
    x = np.array([0.5, -1, 0, 0.25])
    assert_same(program(x), x * x, 1e-3)


def test_opt_prints_the_warnings_apart_from_the_module(slotwise):
    Path("f.mlir").write_text(f"#chosen = {BGV}\nmodule attributes {{bgv.schemeParam = #chosen}} {{\n{SQUARE}\n}}")
    said = slotwise("opt f.mlir -o out.mlir", apart=True, errors=True)
    assert "Warning: f.mlir:2: #bgv.scheme_param is ignored" in said and "f.mlir:4: debug.validate" in said
    assert "debug" not in (text := Path("out.mlir").read_text()) and "bgv" not in text and "arith.mulf" in text


SEVERAL = expand("""func.func private @twice(%x: <4>) -> <4> { %r = arith.addf %x, %x : <4> return %r : <4> }
func.func @square(%x: <4>) -> <4> { %r = arith.mulf %x, %x : <4> return %r : <4> }
func.func @gap(%x: <4>, %y: <4>) -> <4> {
  %d = func.call @twice(%x) : (<4>) -> <4>
  %r = arith.subf %d, %y : <4>
  return %r : <4>
}
func.func @one() -> f32 { %r = arith.constant 1.0 : f32 return %r : f32 }
func.func private @declared(f32) -> f32""")


def test_without_an_entry_each_function_goes_through_the_passes(slotwise):
    Path("f.mlir").write_text(SEVERAL)
    assert slotwise("opt f.mlir -p secretize").count("{secret.secret}") == 4
    assert slotwise("opt f.mlir -p secretize{function=square}").count("{secret.secret}") == 1
    text = slotwise("opt f.mlir -p secretize,wrap-generic,layout-propagation,to-ciphertext-tensors,to-rlwe")
    twice, square, gap, _ = functions(parse(text))
    x, y = np.array([0.5, -1, 0, 0.25]), np.arange(4.0)
    for function, arguments, expected in ((twice, [x], 2 * x), (square, [x], x * x), (gap, [x, y], 2 * x - y)):
        assert "rlwe." in to_text(function)
        assert_same(evaluate(function, arguments)[0], expected, 1e-9)
    assert "not clear which of @square, @gap, @one to compile" in slotwise("explain f.mlir", fails=True)


def test_a_pass_that_takes_no_loops_names_the_one_that_does(slotwise):
    path = Path(__file__).parents[1] / "passes" / "layouts_loop.mlir"
    assert "Run vectorize-loops first" in slotwise(f"opt {path} -p secretize,layout-search", fails=True)
    assert "tensor_ext.layout" in slotwise(f"opt {path} -p secretize,vectorize-loops,layout-search")
