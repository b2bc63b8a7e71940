"""Every refusal is an `sw.Error` with a place, a cause and a way out."""

import inspect
import pickle
import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import slotwise as sw
from slotwise.compiler.frontends.mlir import declared_specs
from slotwise.compiler.ir.dialects.functions import entry_function
from slotwise.compiler.ir.dialects.syntax import parse
from tests.support.checks import ints, reals, refusal
from tests.support.mlir_cases import CASES, expand

TABLE = np.arange(4.0)


def distinct(scores):
    doubled = scores * 2
    return np.unique(doubled)


def test_the_message_shows_the_users_own_line():
    error = refusal(sw.compile, distinct, reals(4))
    head, excerpt, way_out = str(error).splitlines()
    assert head == f"{__file__}:{inspect.getsourcelines(distinct)[1] + 2}: np.unique cannot run on a secret value"
    assert excerpt == "    return np.unique(doubled)"
    assert "after decrypting" in way_out
    assert str(pickle.loads(pickle.dumps(error))) == str(error)


def assigns_into_an_ordinary_array(x):
    np.zeros(4)[0] = x[0]


def writes_what_may_be_a_view(x):
    y = x.reshape(2, 2).T * 2
    y.ravel()[1] = 0
    return y


def writes_an_einsum(x):
    np.einsum("i->i", x)[:] = 0
    return x


PYTHON = [
    ("may share memory", writes_what_may_be_a_view),
    ("may share memory", writes_an_einsum),
    ("np.fft.fft is not supported on a secret", lambda x: np.fft.fft(x)),
    (r"with these options \(stat_length=\)", lambda x: np.pad(x, 1, stat_length=1)),
    ("MaskedArray is not supported", lambda x: x * np.ma.array(TABLE, mask=[0, 1, 0, 0])),
    ("cannot branch", lambda x: x if x[0] else -x),
    ("ordinary NumPy array", lambda x: np.array([x[0], x[1]])),
    ("ordinary NumPy array", lambda x: TABLE.copy().__iadd__(x)),
    ("ordinary NumPy array|an index", lambda x: TABLE[x]),
    ("Python number", assigns_into_an_ordinary_array),
    ("an index must be an integer", lambda x: x[x]),
    ("first argument of np.roll", lambda x: np.roll(x, x[0])),
    ("broadcast", lambda x: x + np.ones(3)),
    ("not aligned", lambda x: x @ np.ones((1, 3))),
    ("out of bounds", lambda x: x[4]),
    ("empty array", lambda x: x[2:2]),
    ("complex128 is not supported", lambda x: x * 1j),
    ("NaN or infinite", lambda x: x * np.array([1, np.nan, 1, 1])),
    ("NaN or infinite", lambda x: x / 0),
    ("NaN or infinite", lambda x: x @ np.full((4, 2), np.inf)),
    ("returns None", lambda x: None),
    ("no result", lambda x: ()),
    ("cannot take 1 argument", lambda x, y: x),
    ("too deep", lambda x: x ** (2**60)),
]


@pytest.mark.parametrize(("cause", "function"), PYTHON)
def test_a_function_is_refused_at_its_line(cause, function):
    with pytest.raises(sw.Error) as caught:
        sw.compile(function, reals(4), backend="seal")
    assert re.search(cause, caught.value.cause)
    lines, first = inspect.getsourcelines(function)
    assert caught.value.location.file == __file__
    assert first <= caught.value.location.line < first + len(lines)


def test_what_is_too_deep_for_one_backend_may_fit_another():
    def function(x):
        for _ in range(40):
            x = x * x
        return x

    assert "too deep" in str(refusal(sw.compile, function, reals(2, bound=0.5), tolerance=1e-5, backend="seal"))
    assert sw.compile(function, reals(2, bound=0.5), tolerance=1e-5, backend="lattigo").stats["ring_degree"] == 65536


@pytest.mark.parametrize(
    ("power", "bound", "tolerance", "loosest"), [(2, 1, 1e-18, 1e-12), (3, 1e4, 1e-6, 1), (64, 1, 1e-12, 1e-9)]
)
def test_an_impossible_tolerance_comes_with_a_possible_one(power, bound, tolerance, loosest):
    def function(x):
        return x**power

    spec = sw.Secret(4, "float64", (-bound, bound))
    error = refusal(sw.compile, function, spec, tolerance=tolerance)
    possible = float(error.way_out.split("about ")[1].split()[0])
    assert possible < loosest
    assert abs(sw.compile(function, spec, tolerance=possible)([bound] * 4) - bound**power).max() < possible


@pytest.mark.parametrize(
    ("cause", "specs", "options"),
    [
        ("no backend 'sael'", [reals(4)], {"backend": "sael"}),
        ("no scheme", [reals(4)], {"scheme": "tfhe"}),
        ("bgv holds integers", [reals(4)], {"scheme": "bgv"}),
        ("no layout strategy", [reals(4)], {"layouts": "best"}),
        ("not a tolerance", [reals(4)], {"tolerance": float("nan")}),
        ("needs specs", [], {}),
        ("must be a sw.Secret", [np.ones(4)], {}),
        ("no secret argument", [reals(4, kind=sw.Public)], {}),
        ("range of arg0 is not known", [sw.Secret(4, "float32")], {}),
        ("may reach 8.51e\\+37", [sw.Secret(4, "int64")], {}),
        ("not a list of arguments", [reals(4)], {"samples": np.ones((3, 4))}),
        ("arg0 of sample 1 has shape", [reals(4)], {"samples": [[np.ones(4)], [np.ones(3)]]}),
        ("arg0 of sample 0 holds 2, outside", [reals(4)], {"samples": [[np.full(4, 2)]]}),
    ],
)
def test_a_bad_option_is_refused(cause, specs, options):
    with pytest.raises(sw.Error, match=cause) as caught:
        sw.compile(lambda x: x * x, *specs, **options)
    assert caught.value.location.file == __file__


@pytest.mark.parametrize(
    ("cause", "arguments"),
    [
        ("not a shape", ((2, 0), "int8")),
        ("not a shape", ((2.5,), "int8")),
        ("not a dtype", (2, "real")),
        ("not supported", (2, complex)),
        ("not bounds", (2, "int8", (3, 1))),
        ("not bounds", (2, "float32", (0, np.inf))),
        ("not bounds", (2, "float32", 5)),
        ("not bounds", (2, "int64", (0, 10**400))),
        ("no int8 lies within", (2, "int8", (200, 300))),
    ],
)
def test_a_bad_spec_is_refused(cause, arguments):
    assert cause in refusal(sw.Secret, *arguments).cause


@pytest.mark.parametrize(
    ("cause", "arguments"),
    [
        ("takes 2 arguments", ([1, 2],)),
        ("arg0 has shape (1, 2)", ([[1, 2]], [1, 1])),
        ("arg0 has dtype float64", ([1.0, 2.0], [1, 1])),
        ("arg0 is not an array", ([1, [2]], [1, 1])),
        ("arg0 holds -10, outside", ([-10, 2], [1, 1])),
        ("arg0 has masked elements", (np.ma.array([1, 2], mask=[0, 1]), [1, 1])),
        ("arg1 has dtype <U1", ([1, 2], ["a", "b"])),
        ("arg1 holds NaN", ([1, 2], [1, np.nan])),
        ("arg1 holds 1.5, outside", ([1, 2], [1, 1.5])),
    ],
)
def test_a_bad_argument_is_refused_at_the_call(cause, arguments):
    program = sw.compile(np.multiply, ints(2), reals(2, kind=sw.Public), backend="simulate")
    for call in (program, program.simulate):
        with pytest.raises(sw.Error) as caught:
            call(*arguments)
        assert cause in caught.value.cause and caught.value.way_out
        assert caught.value.location.file == __file__


def test_a_public_argument_that_leads_to_infinity_is_refused():
    program = sw.compile(np.divide, reals(1), reals(1, kind=sw.Public), samples=[[[1], [0.5]]], backend="simulate")
    assert "NaN or infinite" in refusal(program, [1], [0]).cause


@pytest.mark.parametrize(
    ("cause", "function", "spec"),
    [
        ("a divisor may be zero", lambda x, w: x / w, reals(4, kind=sw.Public)),
        ("only a 64-bit float", lambda x, w: x * (w * 10).astype(int), reals(4, kind=sw.Public)),
    ],
)
def test_what_the_second_argument_cannot_do(cause, function, spec):
    assert cause in refusal(sw.compile, function, reals(4), spec).cause


MLIR = [
    ("does not end", '%r = arith.constant dense<"0x' + "0000803F" * 1000),
    ("not defined", "%r = arith.addf %x, %y : <4>"),
    ("Shape mismatch", "%r = arith.constant dense<[1.0, 2.0]> : <4>"),
    ("HEIR's layouts", '%r = arith.addf %x, %x {tensor_ext.layout = #tensor_ext.layout<"{ [i] -> [c, s] }">} : <4>'),
    ("stablehlo.add is not supported", "%r = stablehlo.add %x, %x : <4>"),
    ("cannot parse", "%r = arith.addf %x %x : <4>"),
    ("cannot parse", "%r = arith.addf %x, %x : <5>"),
    ("before it is defined", "%r = arith.addf %x, %r : <4>"),
    ("Unexpected attribute f32", "%r = arith.addi %x, %x : <4>"),
    ("shapes do not agree", "%r = linalg.matvec ins(%m, %x : <4x3>, <4>) outs(%x : <4>) -> <4>"),
    ("run outside operand 0", "%r = linalg.conv_1d ins(%x, %x : <4>, <4>) outs(%x : <4>) -> <4>"),
    ("not known at compile time", "%r = tensor_ext.rotate %x, %i : <4>, index"),
    ("dynamic or empty", "%d = tensor.cast %x : <4> to tensor<?xf32> %r = tensor.cast %d : tensor<?xf32> to <4>"),
    ("scf.while is not supported", "%r = scf.while (%a = %x) : (<4>) -> <4> { } do { }"),
]


@pytest.mark.parametrize(("cause", "line"), MLIR)
def test_a_file_is_refused_at_its_line(cause, line, tmp_path):
    (path := tmp_path / "f.mlir").write_text(
        expand(f"func.func @f(%x: <4> SECRET, %m: <4x3>, %i: index) -> <4> {{\n// comment\n{line}\nreturn %r : <4>\n}}")
    )
    assert cause in (message := str(refusal(sw.compile, path)))
    assert message.startswith(f"{path}:3: ")


@pytest.mark.parametrize(
    ("cause", "name", "content"),
    [
        ("cannot read", "missing.mlir", None),
        ("cannot parse", "empty.mlir", b""),
        ("not UTF-8", "bytecode.mlir", b"ML\xefR\x01"),
        ("no function", "module.mlir", b"module {}"),
        ("not clear which", "two.mlir", b"func.func @a() { return } func.func @b() { return }"),
        (
            "is recursive",
            "loop.mlir",
            b"func.func @a() { call @b() : () -> () return } func.func @b() { call @b() : () -> () return }",
        ),
        ("ONNX", "model.onnx", b""),
        ("not the path of a .mlir or .onnx file", "model.txt", b""),
    ],
)
def test_a_file_that_is_no_program_is_refused(cause, name, content, tmp_path):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    error = refusal(sw.compile, tmp_path / name)
    assert cause in error.cause
    assert error.location.file == str(tmp_path / name)


def test_a_comparison_with_text_is_told_to_number_the_categories():
    assert "Number the categories" in refusal(sw.compile, lambda job: job == "nurse", ints(4)).way_out


def test_a_spec_cannot_make_a_secret_public(tmp_path):
    (path := tmp_path / "f.mlir").write_text(CASES["rotate"][0])
    assert "is a secret float32" in refusal(sw.compile, path, reals(12, kind=sw.Public)).cause


@pytest.mark.slow
@settings(max_examples=300)
@given(st.data(), st.sampled_from(sorted(CASES)))
def test_a_damaged_file_compiles_or_is_refused(tmp_path_factory, data, name):
    text = CASES[name][0]
    specs = [type(spec)(spec.shape, spec.dtype, (0, 1)) for spec in declared_specs(entry_function(parse(text)))]
    at, length = data.draw(st.integers(0, len(text))), data.draw(st.integers(0, 3))
    path = tmp_path_factory.getbasetemp() / "damaged.mlir"
    path.write_text(
        text[:at] + data.draw(st.sampled_from(["", "0", "1", "7", "-", ",", "%a", "x", "]"])) + text[at + length :]
    )
    try:
        assert sw.compile(path, *specs, backend="simulate").stats["input_ciphertexts"] >= 1
    except sw.Error as error:
        assert error.location.file == str(path)
