"""Loops and straight-line scalar code in MLIR."""

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import slotwise as sw
from slotwise.compiler.frontends.mlir import declared_specs
from slotwise.compiler.ir.dialects.functions import entry_function
from slotwise.compiler.ir.dialects.syntax import context, parse, to_text
from slotwise.compiler.ir.evaluate.interpreter import evaluate
from slotwise.compiler.layout.layout_propagation import LayoutPropagation
from slotwise.compiler.pack.to_ciphertext_tensors import ToCiphertextTensors
from slotwise.compiler.pipeline import NORMALIZATION_PASSES
from slotwise.compiler.vectorize.insert_rotate import InsertRotate
from slotwise.compiler.vectorize.rotate_and_reduce import RotateAndReduce
from slotwise.compiler.vectorize.vectorize_loops import VectorizeLoops
from tests.support.checks import assert_passes_keep, assert_same, draw, slow
from tests.support.loop_cases import LOOP_CASES
from tests.support.mlir_cases import expand
from tests.support.random_loops import Program


def assert_each_keeps(module, passes, inputs, expected):
    for each in (None, *passes):
        if each:
            each.apply(context(), module)
        for got, wanted in zip(evaluate(entry_function(module), inputs), expected, strict=True):
            np.testing.assert_allclose(
                got.astype(wanted.dtype), wanted, rtol=1e-9, strict=True, err_msg=f"after {each}"
            )
    module.verify()


@pytest.mark.parametrize("name", [slow(name) if name.endswith("many_bits") else name for name in LOOP_CASES])
def test_the_loop_is_right_after_each_pass_and_encrypted(name, tmp_path):
    text, reference, rotations, depth = LOOP_CASES[name]
    declared = declared_specs(entry_function(parse(text)))
    specs = [type(spec)(spec.shape, spec.dtype, (0, 1) if spec.dtype == bool else (-1, 1)) for spec in declared]
    (path := tmp_path / "f.mlir").write_text(text)
    program = sw.compile(path, *specs, backend="seal")  # which hoists no rotations, and so takes the fewest
    for seed in range(4):
        inputs = draw(specs, seed)
        expected = reference(*(x.astype(float) if x.dtype.kind == "f" else x for x in inputs))
        assert_same(program(*inputs), expected, 1e-3)
    assert_passes_keep(parse(text), NORMALIZATION_PASSES, inputs, [expected])
    assert_passes_keep(module := parse(text), [VectorizeLoops()], inputs, [expected])
    assert "affine." not in to_text(module) and "scf." not in to_text(module)
    assert program.stats["rotations"] <= rotations
    assert program.stats["depth"] <= depth


@pytest.mark.slow
@settings(max_examples=40)
@given(st.integers(0, 2**32), st.sampled_from(["i16", "i64", "f32"]), st.booleans(), st.booleans())
def test_random_programs_keep_their_meaning_through_each_pass(seed, element, unrolled, with_secrets):
    program = Program(seed)
    text = program.mlir(element, unrolled, "{secret.secret}" if with_secrets else "{tensor_ext.restricted}")
    assume(program.is_small() and len(text) < 15_000)
    inputs = program.inputs({"i16": "int16", "i64": "int64", "f32": "float64"}[element])
    if with_secrets:
        passes = [*NORMALIZATION_PASSES, LayoutPropagation(8), ToCiphertextTensors(8)]
    else:
        passes = [RotateAndReduce(), VectorizeLoops(), InsertRotate(), RotateAndReduce()][not unrolled :]
    assert_each_keeps(parse(text), passes, inputs, program.run(*inputs))


@pytest.mark.parametrize(("size", "op", "rotations"), [(30, "addi", 5), (12, "muli", 4), (256, "addi", 8)])
def test_a_full_turn_of_any_length_takes_log_n_rotations(size, op, rotations):
    type = f"tensor<{size}xi64>"
    module = parse(f"""func.func @f(%a: {type}) -> {type} {{
      %r = affine.for %k = 1 to {size} iter_args(%all = %a) -> {type} {{
        %moved = tensor_ext.rotate %a, %k : {type}, index
        %next = arith.{op} %all, %moved : {type}
        affine.yield %next : {type}
      }}
      return %r : {type}
    }}""")
    a = np.arange(size) % 3 + 1
    assert_each_keeps(
        module, [VectorizeLoops(), RotateAndReduce()], [a], [np.full(size, a.sum() if op == "addi" else a.prod())]
    )
    assert to_text(module).count("tensor_ext.rotate") == rotations


def test_insert_rotate_leaves_unrestricted_code_alone():
    text = to_text(parse(Program(3).mlir("i64", unrolled=True, mark="{restricted = false}")))
    InsertRotate().apply(context(), module := parse(text))
    assert "tensor.extract" in text and to_text(module) == text


def test_integer_weights_too_large_for_a_float_stay_exact():
    module = parse("""func.func @f(%a: tensor<40xi64> {restricted}) -> i64 {
      %base = arith.constant 1000003 : i64
      %r = affine.for %i = 0 to 40 iter_args(%hash = %base) -> i64 {
        %x = tensor.extract %a[%i] : tensor<40xi64>
        %shifted = arith.muli %hash, %base : i64
        %next = arith.addi %shifted, %x : i64
        affine.yield %next : i64
      }
      return %r : i64
    }""")
    expected = (1000003**41 + sum(x * 1000003 ** (39 - x) for x in range(40))) % 2**64
    VectorizeLoops().apply(context(), module)
    assert int(evaluate(entry_function(module), [np.arange(40)])[0]) % 2**64 == expected


LOOP = "%r = scf.for %i = %c0 to {} step {} iter_args(%o = %x) -> <4> {{ {} scf.yield %y : <4> }}"
STORE = "%y = tensor.insert %f into %o[{}] : <4>"


@pytest.mark.parametrize(
    ("cause", "line"),
    [
        ("bound of this loop depends on a secret", LOOP.format("%secret", "%c1", STORE.format("%c0"))),
        ("bound of this loop is not known at compile time", LOOP.format("%public", "%c1", STORE.format("%c0"))),
        (
            "bound of this loop depends on a secret",
            LOOP.format(
                "%c5",
                "%c1",
                LOOP.format("%secret", "%c1", STORE.format("%c0"))
                .replace("%i ", "%j ")
                .replace("%o", "%p")
                .replace("%y", "%z")
                .replace("%r", "%y"),
            ),
        ),
        ("step of this loop is not positive", LOOP.format("%c5", "%c0", STORE.format("%c0"))),
        ("outside the shape (4,)", LOOP.format("%c5", "%c1", STORE.format("%i"))),
        ("index is not known at compile time", LOOP.format("%c5", "%c1", STORE.format("%secret"))),
        ("works on more than", LOOP.format("%huge", "%c1", STORE.format("%c0"))),
        ("has to be unrolled", LOOP.format("%huge", "%c1", "%y = arith.addf %o, %x : <4>")),
        ("must end in affine.yield", "%r = affine.for %i = 0 to 4 iter_args(%o = %x) -> <4> { }"),
        ("must end in scf.yield", "%t = arith.constant true %r = scf.if %t -> <4> { scf.yield %x : <4> }"),
        ("memref.alloc is not supported", "%r = memref.alloc() : memref<4xf32>"),
    ],
)
def test_a_loop_is_refused_at_its_line(cause, line, tmp_path):
    numbers = {"c0": 0, "c1": 1, "c5": 5, "huge": 10**12}
    constants = " ".join(f"%{name} = arith.constant {number} : index" for name, number in numbers.items())
    head = "func.func @f(%x: <4> SECRET, %f: f32, %secret: index SECRET, %public: index) -> <4> {"
    (path := tmp_path / "f.mlir").write_text(expand(f"{head}\n{constants}\n{line}\nreturn %r : <4>\n}}"))
    with pytest.raises(sw.Error) as caught:
        sw.compile(path)
    assert cause in caught.value.cause
    assert caught.value.location.line == 3
