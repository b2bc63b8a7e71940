"""`alloc-to-inplace`, its verifier, and what the backends make of its destinations."""

import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from xdsl.dialects.builtin import ModuleOp

import slotwise as sw
from slotwise.compiler.ir.dialects.syntax import context, parse, to_text
from slotwise.compiler.parameters.alloc_to_inplace import AllocToInplace
from tests.support.checks import assert_like_numpy, assert_reparses, ints, reals
from tests.support.scalar_cases import IN_PLACE
from tests.support.suites import build

CT = "!rlwe.ciphertext<level = 0, scale = 1, degree = 1>"


def function(body):
    """Fills in the types of a function of `%a` and `%b`."""

    def typed(match):
        operands, results = len(re.findall(r"%\w+", match[2])), len(re.findall(r"%\w+", match[1]))
        return f"{match[0]} : ({', '.join([CT] * operands)}) -> ({', '.join([CT] * results)})"

    body = re.sub(r"(%[^=\n]*)= rlwe\.(?!alloc)([^\n]*)", typed, body).replace("rlwe.alloc", f"rlwe.alloc : {CT}")
    return f"func.func @f(%a: {CT}, %b: {CT}) -> {CT} {{\n{body} : {CT}\n}}"


@pytest.mark.parametrize(
    ("complaint", "body"),
    [
        ("used later", "%s = rlwe.add %a, %b into %a\n%r = rlwe.add %s, %a\nreturn %r"),
        ("used later", "%s = rlwe.add %a, %a into %b\nreturn %b"),
        ("used later", "%s = rlwe.add %a, %a into %b\n%r = rlwe.add %s, %s into %b\nreturn %r"),
        ("nothing to be read", "%n = rlwe.alloc\n%r = rlwe.add %a, %n\nreturn %r"),
        ("a destination a result", "%r, %s = rlwe.rotate %a by [1, 2] into %b\nreturn %r"),
        ("only its last result", "%r, %s = rlwe.rotate %a by [1, 2] into %a, %b\nreturn %r"),
    ],
)
def test_the_verifier_catches_a_read_of_overwritten_storage(complaint, body):
    with pytest.raises(sw.Error, match=complaint):
        parse(function(body))


@pytest.mark.parametrize(("library", "copies"), [("lattigo", 0), ("seal", 1)])
def test_an_op_that_is_only_in_place_copies_an_input_with_other_uses(library, copies):
    module = parse(function("%r = rlwe.rotate %a by [1]\n%s = rlwe.sub %r, %a\nreturn %s"))
    for _ in range(2):
        AllocToInplace(library).apply(context(), module)
        text = to_text(assert_reparses(module))
        # The unused argument is the one spare buffer that it takes.
        assert (text.count("rlwe.copy"), text.count("rlwe.alloc")) == (copies, 0)


@pytest.mark.parametrize("name", IN_PLACE)
def test_the_executable_needs_no_buffer_but_those_of_its_inputs(name):
    executable = build(IN_PLACE[name](), backend="lattigo")._with_weights.executable
    assert executable.buffers == len(executable.spec.inputs)


def test_live_ciphertexts_bound_the_buffers(backend, tmp_path):
    def stats(count):
        """Of `x * y + (x + y) * y + (x + 2 * y) * y + ...`"""
        steps = (
            f"%x{k + 1} = arith.addi %x{k}, %y : i32\n%p{k} = arith.muli %x{k}, %y : i32\n"
            f"%s{k + 1} = arith.addi %s{k}, %p{k} : i32\n"
            for k in range(count)
        )
        text = f"func.func @f(%x0: i32, %y: i32, %s0: i32) -> i32 {{\n{''.join(steps)}return %s{count} : i32\n}}"
        (path := tmp_path / "f.mlir").write_text(text)
        program = sw.compile(path, *[ints()] * 3, backend=backend)
        assert program(2, 3, 5) == 5 + sum((2 + 3 * k) * 3 for k in range(count))
        return program.stats

    short, long = stats(10), stats(60)
    assert (long["ct_multiplies"], long["buffers"]) == (60, short["buffers"])


OPS = [
    np.add,
    np.subtract,
    np.multiply,
    lambda a, b: np.roll(a, 1) + b,
    lambda a, b: 3 * a - 1,
    lambda a, b: a * [1, 2, 0, 1],
]


@settings(max_examples=25)
@given(
    steps=st.lists(st.tuples(st.sampled_from(OPS), st.integers(0, 9), st.integers(0, 9)), min_size=1, max_size=5),
    scheme=st.sampled_from(["bgv", "bfv", "ckks"]),
)
def test_shared_values_survive_in_any_graph(steps, scheme):
    def function(x, y):
        values = [x, y]
        for op, first, second in steps:
            values.append(op(values[first % len(values)], values[second % len(values)]))
        return values[-1], values[len(values) // 2], values[-1], y

    specs = [reals(4) if scheme == "ckks" else ints(4, bound=1, dtype="int64")] * 2
    for backend in ("seal", "simulate"):
        circuit = assert_like_numpy(function, *specs, backend=backend, scheme=scheme)._with_weights.compiled.circuit
        ModuleOp([circuit.function.clone()]).verify()
