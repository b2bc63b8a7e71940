import numpy as np
import pytest
from xdsl.dialects.builtin import ModuleOp

import slotwise as sw
from slotwise.compiler.ir.dialects.functions import entry_function
from slotwise.compiler.ir.dialects.rlwe_types import parameters_of
from slotwise.compiler.ir.dialects.syntax import parse
from slotwise.compiler.ir.evaluate.interpreter import evaluate
from tests.support.checks import assert_reparses, assert_same, draw, reals


def test_a_finished_circuit_prints_parses_and_evaluates():
    def function(x, w):
        return (x * x @ w) ** 2 - 3 * np.roll(x, 1) + 0.5 - w[0]

    specs = [reals(4), reals(4, 4, kind=sw.Public)]
    managed = sw.compile(function, *specs, backend="seal")._with_weights.compiled.circuit.function
    again = entry_function(assert_reparses(ModuleOp([managed.clone()])))
    names = {op.name.removeprefix("rlwe.") for op in again.walk() if op.dialect_name() == "rlwe"}
    assert names == {
        *("encode", "add", "sub", "mul", "add_plain", "sub_plain", "dot", "rotate"),
        *("mul_integer", "upscale", "relinearize", "rescale", "drop_level", "copy", "alloc"),
    }
    assert parameters_of(again) == parameters_of(managed)
    inputs = draw(specs)
    assert_same(evaluate(again, inputs)[0], function(*inputs), 1e-5)


def ct(level, scale=1, degree=1):
    return f"!rlwe.ciphertext<level = {level}, scale = {scale}, degree = {degree}>"


def unary(op, operand, result):
    return f"%a: {operand}", f"%r = {op} : ({operand}) -> {result}"


def binary(name, a, b, result):
    return f"%a: {a}, %b: {b}", f"%r = {name} %a, %b : ({a}, {b}) -> {result}"


INVALID = [
    ("one level and scale", *binary("rlwe.add", ct(1), ct(0), ct(0))),
    ("one level and scale", *binary("rlwe.add", ct(1, 2), ct(1, 4), ct(1, 4))),
    ("low degree", *binary("rlwe.mul", ct(1, degree=2), ct(1, degree=2), ct(1, degree=4))),
    ("must give", *binary("rlwe.mul", ct(1, 2), ct(1, 2), ct(1, 2, 2))),
    ("degree 1", *unary("rlwe.rotate %a by [1]", ct(1, degree=2), ct(1, degree=2))),
    ("degree 2", *unary("rlwe.relinearize %a", ct(1), ct(1))),
    ("must give", *unary("rlwe.rescale %a", ct(1), ct(1))),
    ("between -1 and 3", *unary("tensor_ext.gather %a at dense<4> : tensor<2xi32>", "tensor<4xf32>", "tensor<2xf32>")),
    ("same size", *binary('tensor_ext.contract "a,a->"', "tensor<4xf32>", "tensor<5xf32>", "f32")),
    ("result's type", *unary('tensor_ext.contract "ab->b" %a', "tensor<4x5xf32>", "tensor<4xf32>")),
    ("power of two", "%a: !slots.vector<12>", ""),
    (
        "divides",
        "%a: !slots.vector<8>, %t: tensor<1x3xf32>",
        "%r = slots.add_plain %a, %t : !slots.vector<8>, tensor<1x3xf32>",
    ),
    (
        "plain type of each result",
        "%a: !secret.secret<i32>",
        "%r = secret.generic(%a: !secret.secret<i32>) { ^b(%x: i32): secret.yield %x : i32 } -> !secret.secret<i16>",
    ),
    (
        "128-bit",
        "%a: i32 {p = #rlwe.parameters<ckks, n = 2048, full = true, q = [1152921504606846883], p = [], t = 0, "
        "public_key = false, rounds = false>}",
        "",
    ),
]


@pytest.mark.parametrize(("complaint", "arguments", "op"), INVALID)
def test_the_verifiers_refuse(complaint, arguments, op):
    with pytest.raises(sw.Error, match=complaint):
        parse(f"func.func @f({arguments}) {{\n{op}\nreturn\n}}")
