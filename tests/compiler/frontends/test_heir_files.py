"""What files that are written for HEIR hold beside the program itself."""

from pathlib import Path

import numpy as np
import pytest

import slotwise as sw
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
