import numpy as np
import pytest

import slotwise as sw
from slotwise.compiler.frontends.mlir import declared_specs
from slotwise.compiler.ir.building.folding import constant_of
from slotwise.compiler.ir.dialects.functions import entry_function
from slotwise.compiler.ir.dialects.syntax import parse, to_text
from slotwise.compiler.ir.dialects.values import location_of
from slotwise.compiler.layout.layout_propagation import LayoutPropagation
from slotwise.compiler.pack.to_ciphertext_tensors import ToCiphertextTensors
from slotwise.compiler.parameters.to_rlwe import ToRlwe
from slotwise.compiler.pipeline import NORMALIZATION_PASSES
from tests.support.checks import assert_passes_keep, assert_reparses, assert_same, draw
from tests.support.mlir_cases import CASES, expand


def prepared(name):
    text, reference = CASES[name]
    declared = declared_specs(entry_function(parse(text)))
    specs = [
        type(spec)(spec.shape, spec.dtype, (-1, 1) if spec.dtype.kind == "f" else (-100, 100)) for spec in declared
    ]
    inputs = draw(specs)
    return text, specs, inputs, reference(*(x.astype(float) if x.dtype.kind == "f" else x for x in inputs))


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_every_pass_keeps_the_meaning_when_tensors_span_ciphertexts(name):
    text, _, inputs, expected = prepared(name)
    passes = [*NORMALIZATION_PASSES, LayoutPropagation(32), ToCiphertextTensors(32), ToRlwe()]
    assert_passes_keep(parse(text), passes, inputs, expected if isinstance(expected, tuple) else [expected])


@pytest.mark.parametrize("name", CASES)
def test_the_file_runs_encrypted(name, tmp_path):
    text, specs, inputs, expected = prepared(name)
    (path := tmp_path / "f.mlir").write_text(text)
    assert_same(sw.compile(path, *specs)(*inputs), expected, 1e-3)


def test_integers_wrap_to_their_type(tmp_path):
    (path := tmp_path / "f.mlir").write_text("""func.func @f(%x: tensor<3xi8>) -> tensor<3xi8> {
      %r = arith.muli %x, %x : tensor<3xi8>
      return %r : tensor<3xi8>
    }""")
    x = np.array([-128, 100, 127], "int8")
    assert_same(sw.compile(str(path))(x), x * x, 0)


def test_specs_say_what_is_secret_where_the_file_does_not(tmp_path):
    (path := tmp_path / "f.mlir").write_text(CASES["map"][0].replace("{secret.secret}", ""))
    secret, public = sw.Secret((2, 3), "float32", (-1, 1)), sw.Public((2, 3), "float32", (-1, 1))
    assert sw.compile(path, secret, secret).stats["input_ciphertexts"] == 2
    assert sw.compile(path, secret, public).stats["input_ciphertexts"] == 1


def test_a_file_saved_on_windows_is_read(tmp_path):
    text, specs, inputs, expected = prepared("matvec-public_secret")
    (path := tmp_path / "F.MLIR").write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    assert_same(sw.compile(path, *specs, backend="simulate")(*inputs), expected, 1e-6)


@pytest.mark.parametrize(
    ("literal", "values"),
    [("0xFF800000", [-np.inf, -np.inf]), ("[1.0, 0x7F800000]", [1, np.inf]), ("[1.0, 2.0]", [1, 2])],
)
def test_hexadecimal_literals_are_the_bits_of_a_float(literal, values):
    constant = parse(expand(f"%c = arith.constant dense<{literal}> : <2>")).body.block.first_op
    assert constant_of(constant.result).tolist() == values


def test_attributes_that_xdsl_would_drop_survive():
    assert "domain_lower" in to_text(assert_reparses(parse(CASES["generic_distances"][0])))
    assert "(d1, d2)" in to_text(assert_reparses(parse(CASES["matmul_with_maps-secret_public"][0])))


def test_two_files_may_name_a_resource_alike():
    text = CASES["resources"][0]
    modules = [parse(text), parse(text.replace("0000C03F", "00004040"))]
    assert [constant_of(entry_function(module).body.block.first_op.result)[0] for module in modules] == [1.5, 3]


def test_dividing_by_a_constant_does_not_round_its_inverse(tmp_path):
    (path := tmp_path / "f.mlir").write_text("""func.func @f(%x: f32) -> f32 {
      %three = arith.constant 3.0 : f32
      %r = arith.divf %x, %three : f32
      return %r : f32
    }""")
    assert_same(sw.compile(path, sw.Secret((), "float32", (0, 3e6)))(3e6), np.float64(1e6), 1e-3)


@pytest.mark.parametrize(("literal", "values"), [("05", [1, 0, 1, 0]), ("0101", [1, *[0] * 7] * 2), ("FF", [1] * 20)])
def test_booleans_are_packed_eight_to_a_byte(literal, values):
    constant = parse(f'%c = arith.constant dense<"0x{literal}"> : tensor<{len(values)}xi1>').body.block.first_op
    assert constant_of(constant.result).tolist() == values


@pytest.mark.parametrize(
    ("op", "element", "result", "expected"),
    [("add", "i1", "i1", 1), ("matmul {cast = #linalg.type_fn<cast_unsigned>}", "i8", "i32", 255 * 255)],
)
def test_named_ops_read_their_elements_as_upstream_does(op, element, result, expected):
    a, r = f"tensor<1x1x{element}>", f"tensor<1x1x{result}>"
    module = parse(f"""func.func @f(%x: {a}, %c: {r}) -> {r} {{
      %r = linalg.{op} ins(%x, %x : {a}, {a}) outs(%c : {r}) -> {r}
      return %r : {r}
    }}""")
    assert_passes_keep(module, NORMALIZATION_PASSES, [np.array([[-1]]), np.array([[0]])], [[[expected]]])


def test_debug_locations_are_passed_over():
    module = parse("""#first = loc("model.py":1:2)
    func.func @f(%x: i32 loc("x"(#first))) -> i32 {
      %r = arith.addi %x, %x {note = "loc("} : i32 loc(callsite("a)"(#last) at
        fused[#first, #last]))
      return %r : i32 loc(unknown)
    } loc(#last)
    #last = loc("model.py":3:4)""")
    assert [location_of(op).line for op in entry_function(module).walk()] == [2, 3, 5]
    assert 'note = "loc("' in to_text(module)
