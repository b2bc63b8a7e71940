"""Constants are folded in the model's own types, and integers stay exact."""

import numpy as np
import pytest
from onnx import TensorProto
from onnx.reference import ReferenceEvaluator

import slotwise as sw
from tests.support.checks import assert_same
from tests.support.onnx_models import assert_imports, imported, normal, reference, write

RAMP = np.linspace(-1, 2, 10, dtype="float32")
INTEGERS = np.int32([[-7, 4, 2], [3, 3, 3]])


@pytest.mark.parametrize(
    ("count", "constants"),
    [
        ("f = Cast<to=1>(s) p = Mul(f, c)", {"c": 0.9}),
        ("f = CastLike(s, x) p = Div(f, c)", {"c": 10 / 3 + 1e-7}),
        ("f = Cast<to=1>(s) c = Constant<value_float=0.7>() p = Mul(f, c)", {}),
        ("h = Cast<to=10>(c) p = Cast<to=1>(h)", {"c": [6.999]}),
        ("h = Cast<to=16>(c) p = Cast<to=1>(h)", {"c": [6.99]}),
        ("p = Sum(c, d, d, e)", {"c": [2.0**24], "d": 1.0, "e": 4 - 2.0**24}),
        ("f = Cast<to=1>(i) p = Sub(f, c)", {"i": [2**24 + 1], "c": 2.0**24 - 4}),
        ("r = Range(a, b, c) p = Shape(r)", {"a": 0.1, "b": 1.1, "c": 0.25}),
        ("i = Cast<to=3>(c) p = Mul(i, i)", {"c": [256 + 3]}),
        ("q = Div(a, b) p = Neg(q)", {"a": [-(2**63)], "b": 2**61}),
        ("p = Mod<fmod=1>(a, b)", {"a": [14], "b": -9}),
        ("m = ReduceMean(a) p = Sub(m, b)", {"a": [2**50 + 1, 2**50 + 6], "b": 2**50}),
    ],
)
def test_a_size_is_computed_in_the_models_precision(count, constants, tmp_path):
    body = f"s = Shape(x) {count} stop = Cast<to=7>(p) y = Slice(x, start, stop)"
    assert_imports(write(tmp_path, body, "float[10] x", start=[0], **constants), RAMP)


@pytest.mark.parametrize(
    ("to", "options", "values"),
    [
        *((to, "", [0.3, -1.27, 1e6]) for to in ("FLOAT8E4M3FN", "FLOAT8E5M2", "FLOAT8E5M2FNUZ", "FLOAT4E2M1")),
        ("FLOAT8E4M3FN", ", saturate=0", [0.3, -1.27, 300.0]),
        ("FLOAT8E8M0", "", [0.3, 1.1, 5.0]),
        ("FLOAT8E8M0", ', round_mode="down"', [0.3, 1.1, 7.0]),
        *((to, "", [-9, 3, 12]) for to in ("INT4", "UINT4", "INT2")),
    ],
)
def test_a_constant_is_rounded_to_a_narrow_type(to, options, values, tmp_path):
    body = f"n = Cast<to={getattr(TensorProto, to)}{options}>(c) w = Cast<to=1>(n) y = Mul(x, w)"
    path, x = write(tmp_path, body, "float[3] x", opset=25, c=values), np.ones(3, "float32")
    assert_same(imported(path, x)[1], ReferenceEvaluator(str(path)).run(None, {"x": x})[0], 0)


def test_a_half_precision_model_may_cast_up_and_back(tmp_path):
    body = "w = Cast<to=1>(x) s = Mul(w, w) h = Cast<to=10>(s) k = CastLike(c, x) y = Add(h, k)"
    path = write(tmp_path, body, "float16[10] x", "float16 y", c=0.1)
    assert_imports(path, RAMP.astype("float16"), tolerance=4e-3)


@pytest.mark.parametrize(
    ("body", "constants"),
    [
        ("y = ReduceMean(x, c)", {"c": [1]}),
        ("y = Pow(x, c)", {"c": 2.0}),
        ("y = Div(x, c)", {"c": np.int32([2, -3, 1])}),
        ("y = Resize(x, , c)", {"c": [1.0, 2.0]}),
        ("u = Cast<to=2>(x) v = Clip(u, a, b) y = Cast<to=6>(v)", {"a": np.uint8(3), "b": np.uint8(200)}),
    ],
)
def test_an_op_on_integers_takes_no_detour_through_floats(body, constants, tmp_path):
    ops = assert_imports(write(tmp_path, body, "int32[2,3] x", "int32 y", **constants), INTEGERS)
    assert "arith.fptosi" not in ops


def test_the_least_integer_is_divided_like_any_other(tmp_path):
    path, x = write(tmp_path, "y = Div(x, c)", "int8[3] x", "int8 y", c=np.int8(3)), np.int8([-128, -127, -120])
    program = sw.compile(path, sw.Secret((3,), "int8", (-128, -120)), backend="simulate")
    assert_same(program(x), reference(path, x), 0)


@pytest.mark.parametrize(
    ("body", "values"),
    [
        ("k = LpNormalization(c)", [0.0] * 4),
        ('k = ai.onnx.ml.Normalizer<norm="L1">(c)', [0.0] * 4),
        ("k = ai.onnx.ml.Imputer<imputed_value_floats=[2.0], replaced_value_float=nan>(c)", [1, np.nan, 0, 3]),
        ("s = CumSum<exclusive=1>(c, zero) k = Min(s, one)", [0.5, 1e8, 0, 0]),
    ],
)
def test_special_values_in_a_constant_are_folded(body, values, tmp_path):
    assert_imports(write(tmp_path, f"{body} y = Add(x, k)", c=values, zero=0, one=1.0), normal(2, 4))
