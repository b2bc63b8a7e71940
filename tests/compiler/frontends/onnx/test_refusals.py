"""What would be computed wrongly is refused, and the way out that the refusal names works."""

import numpy as np
import pytest

from slotwise.compiler.frontends.onnx.schemas import NEWEST_OPSETS
from tests.support.onnx_models import assert_imports, normal, refusal, write

CONSTANTS = {
    "one": [1.0, 1.0],
    "none": np.zeros(0, int),
    "zero": 0,
    "two": 2,
    "big": 300.0,
    "top": 7.0,
    "w": normal(2, 2, 1),
    "same": [1, 1, 1.1],
    "double": [1.0, 1.0, 2.0],
}
NORM = "BatchNormalization(x, one, one, one, one)"
ROUND_TRIP = "n = Cast<to={}>(x) y = Cast<to=1>(n)"
SCALED = "{} f = Cast<to=1>(n) y = Mul(x, f)"
POOL = "y = MaxPool<kernel_shape=[{}], strides=[{}], {}>(x)"
UPSAMPLE = 'i = Cast<to=6>(x) j = Cast<to={}>(i) r = Resize<mode="linear">(j, , double) y = Cast<to=1>(r)'
LINEAR = "m = Flatten<axis=2>(x) y = ai.onnx.ml.LinearRegressor<targets=2, coefficients={}, intercepts={}>(m)"
SCALER = "y = ai.onnx.ml.Scaler<offset=[1.0], scale=[2.0]>(x)"
FUNCTIONS = """
<domain: "local", opset_import: ["": 20]> Inner<a: float = 0.5>(x) => (y) {y = LeakyRelu<alpha: float = @a>(x)}
<domain: "local", opset_import: ["": 20, "local": 1]> Outer<b>(x) => (y) {y = local.Inner<a: float = @b>(x)}
"""

# A part of the message, a model that is refused, and the model that the message asks for. A pair has options too.
CASES = [
    *(
        (f"rounded to {name}\nExport the model without quantisation", (ROUND_TRIP.format(to), {"opset": 25}), fixed)
        for name, to, fixed in [
            ("float16", 10, ROUND_TRIP.format(1)),
            ("bfloat16", 16, None),
            ("float8_e4m3fn", 17, None),
            ("float8_e5m2", 19, None),
            ("int4", 22, ROUND_TRIP.format(6)),
            ("uint2", 25, None),
        ]
    ),
    ("rounded to float16", "h = Cast<to=10>(one) n = CastLike(x, h) y = Cast<to=1>(n)", None),
    ("for float32 inputs", ("y = Cast<to=1>(x)", {"inputs": "float8e5m2[1,2,8] x"}), "y = Cast<to=1>(x)"),
    (
        "Put Round and Clip before the cast",
        SCALED.format("n = Cast<to=3>(big)"),
        SCALED.format("r = Round(big) c = Clip(r, , top) n = Cast<to=3>(c)"),
    ),
    ("cast to int4 of a float", (SCALED.format("n = Cast<to=22>(big)"), {"opset": 21}), None),
    ("divides an integer by zero", SCALED.format("n = Div(two, zero)"), SCALED.format("n = Div(two, two)")),
    ("divides an integer by zero", SCALED.format("n = Mod(two, zero)"), None),
    ("cannot take both int64 and float32", SCALED.format("n = Mul(two, top)"), None),
    (
        "Turn text and categories into numbers",
        SCALED.format('n = Constant<value=string[1] {"3"}>()'),
        SCALED.format("n = Constant<value=int64[1] {3}>()"),
    ),
    ("in training mode", (f"y, a, b, c, d = {NORM}", {"opset": 12}), (f"y = {NORM}", {"opset": 12})),
    ("for inference, with opset 9", (f"y = {NORM}", {"opset": 6}), (f"y = {NORM}", {"opset": 9})),
    ("before opset 7", ("y = Dropout(x)", {"opset": 6}), ("y = Dropout(x)", {"opset": 9})),
    ("before opset 7", ("y = PRelu(x, one)", {"opset": 6}), None),
    ("before opset 7", ("y = Add<broadcast=1, axis=1>(x, one)", {"opset": 6}), None),
    ("without the others", ("d, n = Dropout(x) y = Cast<to=1>(n)", {"opset": 10}), ("y = Dropout(x)", {"opset": 10})),
    ("with opset 29 or an older one", ("y = Neg(x)", {"opset": NEWEST_OPSETS[""] + 1}), "y = Neg(x)"),
    ("opset 6 of ai.onnx.ml", (SCALER, {"ml_opset": 6}), (SCALER, {"ml_opset": 5})),
    ("has no op Scaler", SCALER.replace("ai.onnx.ml.", ""), SCALER),
    ("has no attribute 'dim'", "y = Softmax<dim=1>(x)", "y = Softmax<axis=1>(x)"),
    ("has fewer inputs", "y = Exp(x, x)", "y = Exp(x)"),
    ("Cast them to float before the Resize", UPSAMPLE.format(6), UPSAMPLE.format(1)),
    ("Leave out this Resize", 'y = Resize<mode="linear">(x, , same)', "y = Identity(x)"),
    ("Name the axes, or leave out the list", "y = Squeeze(x, none)", "y = Squeeze(x)"),
    ("Use less padding", POOL.format(2, 1, "pads=[2,0]"), POOL.format(2, 1, "pads=[1,0]")),
    ("Give pads in place of", POOL.format(1, 4, 'auto_pad="SAME_UPPER"'), POOL.format(1, 4, "pads=[0,0]")),
    ("Give pads in place of", POOL.format(3, 2, 'auto_pad="VALID", ceil_mode=1'), None),
    ("Give pads in place of", 'y = Conv<strides=[4], auto_pad="SAME_UPPER">(x, w)', None),
    ("Give only one of them", 'y = Conv<pads=[1,1], auto_pad="VALID">(x, w)', "y = Conv<pads=[1,1]>(x, w)"),
    ("do not have the kernel_shape", "y = Conv<kernel_shape=[3]>(x, w)", "y = Conv<kernel_shape=[1]>(x, w)"),
    ("the parts do not match", ("a, y = Split<axis=2, split=[1,3]>(x)", {"opset": 11}), None),
    ("for 1 intercepts", LINEAR.format([0.5] * 16, [1.0]), LINEAR.format([0.5] * 16, [1.0, 1.0])),
    (
        "Give it a value in each call",
        ("y = local.Outer(x)", {"functions": FUNCTIONS}),
        ("i = local.Inner(x) y = local.Outer<b=0.25>(i)", {"functions": FUNCTIONS}),
    ),
]


def write_case(folder, case):
    body, options = case if isinstance(case, tuple) else (case, {})
    return write(folder, body, **{"inputs": "float[1,2,8] x", **options}, **CONSTANTS)


@pytest.mark.parametrize(("message", "refused", "way_out"), CASES, ids=[case[0][:30] for case in CASES])
def test_a_refusal_names_a_way_out_that_works(message, refused, way_out, tmp_path):
    assert message in refusal(write_case(tmp_path, refused))
    if way_out:
        assert_imports(write_case(tmp_path, way_out), 3 * normal(1, 2, 8))
