"""The ops that rank, scatter and dequantise, and those that the standard defines by other ops."""

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

import slotwise as sw
from tests.support.checks import assert_same
from tests.support.onnx_models import assert_imports, imported, normal, reference, refusal, write

PLACES = [[0, -1, 2, 2], [1, 0, 2, -1]]
BYTES = np.arange(-12, 12, dtype="int8").reshape(4, 6) * 10
HEADS = "float[1,4,3,4] x"


@pytest.mark.parametrize("options", ["axis=0", "largest=0", "axis=-1, largest=1"])
@pytest.mark.parametrize(("name", "dtype"), [("float", "float32"), ("int8", "int8"), ("uint8", "uint8")])
def test_top_k_gives_ties_to_the_lower_index(name, dtype, options, tmp_path):
    x = np.array([[3, 1, 3, 0, 1], [-128, 5, 5, -128, 5], [3, 5, 0, 0, 1]]).astype(dtype)
    path = write(tmp_path, f"y, i = TopK<{options}>(x, k)", f"{name}[3,5] x", f"{name} y, int64 i", k=[2])
    assert_imports(path, x)


def test_top_k_of_secret_integers_is_exact_and_can_gather(tmp_path):
    body = "y, i = TopK(x, k) z = GatherElements<axis=1>(prices, i)"
    path = write(tmp_path, body, "int64[1,5] x", "int64 y, int64 z", k=[3], prices=[[10, 20, 30, 40, 50]])
    x = np.array([[2, 7, 2, 0, 7]])
    assert_same(sw.compile(path, sw.Secret((1, 5), "int64", (0, 7)), backend="simulate")(x), reference(path, x), 0)


@pytest.mark.parametrize(("opset", "axis"), [(11, 1), (11, 2), (13, 1), (13, -1)])
def test_hardmax_marks_the_first_of_the_largest(opset, axis, tmp_path):
    path = write(tmp_path, f"y = Hardmax<axis={axis}>(x)", "float[2,3,4] x", opset=opset)
    assert_imports(path, np.round(normal(2, 3, 4)))


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_one_hot_counts_from_the_end_and_ignores_what_is_out_of_range(axis, tmp_path):
    path = write(tmp_path, f"y = OneHot<axis={axis}>(x, n, v)", "int64[2,3] x", n=4, v=[-1.0, 2.5])
    assert_imports(path, x := np.array([[0, 3, 4], [-1, -4, -5]]))
    program = sw.compile(path, sw.Secret((2, 3), "int64", (-5, 4)), backend="simulate")
    assert_same(program(x), reference(path, x), 1e-3)


@pytest.mark.parametrize("operands", ["x, i, u", "d, i, s", "x, i, s"])
@pytest.mark.parametrize("reduction", ["add", "mul", "max", "min"])
def test_a_scatter_combines_repeated_updates(reduction, operands, tmp_path):
    constants = {"d": normal(3, 4), "u": normal(2, 4), "rows": [0, 2]}
    for op, indices in (("ScatterElements", PLACES), ("ScatterND", [[1], [-2]])):
        body = f's = Gather(x, rows) y = {op}<reduction="{reduction}">({operands})'
        assert_imports(write(tmp_path, body, "float[3,4] x", i=indices, **constants), normal(3, 4, seed=1))


@pytest.mark.parametrize(
    ("opset", "body", "constants"),
    [
        (10, "y = Scatter<axis=1>(x, i, u)", {"i": [[3, 0], [1, -1]], "u": normal(2, 2)}),
        (20, "y = ScatterND(x, i, u)", {"i": [[0, 1], [1, -1]], "u": normal(2)}),
        (24, 'y = TensorScatter<axis=1, mode="circular">(x, u, i)', {"i": [3, 0], "u": normal(2, 2)}),
        (20, "y = ReverseSequence<batch_axis=0, time_axis=1>(x, n)", {"n": [3, 4]}),
        (20, "y = Compress<axis=1>(x, c)", {"c": [True, False, True]}),
        (20, "e = EyeLike<k=1>(x) y = Add(x, e)", {}),
        (20, "t = Transpose(x) m = MatMul(x, t) y = Det(m)", {}),
        (20, "s = Tanh(x) a = Atanh(s) b = Asinh(a) c = Cosh(b) y = Acosh(c)", {}),
        # Before a MatMul, onnxruntime would quantise x too.
        (
            20,
            'w = DequantizeLinear(q, s, z) y = Einsum<equation="ij,jk">(x, w)',
            {"q": BYTES, "s": normal(6), "z": BYTES[1]},
        ),
        (
            21,
            "w = DequantizeLinear<axis=0, block_size=3>(q, s) t = Transpose(w) u = MatMul(w, t) y = MatMul(x, u)",
            {"q": BYTES, "s": normal(2, 6) / 100},
        ),
        (
            20,
            "q = QuantizeLinear<axis=0>(c, s, z) w = DequantizeLinear<axis=0>(q, s, z) y = Mul(x, w)",
            {"c": [[0.25, 0.75, -70, 90]] * 2, "s": [0.5, 0.1], "z": np.array([0, -7], "int8")},
        ),
    ],
)
def test_an_op_on_a_table_means_what_it_does_in_onnxruntime(opset, body, constants, tmp_path):
    assert_imports(write(tmp_path, body, opset=opset, **constants), normal(2, 4), tolerance=2e-4)


@pytest.mark.parametrize(
    ("body", "constants"),
    [
        ("a = Abs(x) b = Log1p(a) y = Expm1(b)", {}),
        ("y = CumProd<exclusive=1, reverse=1>(x, a)", {"a": 1}),
        ('y = ScatterElements<axis=1, reduction="mean">(x, i, x)', {"i": PLACES}),
        ("y = LogCumSumExp<axis=1>(x)", {}),
    ],
)
def test_an_op_of_the_newest_opset_means_what_it_does_in_the_reference(body, constants, tmp_path):
    path, x = write(tmp_path, body, opset=29, **constants), normal(2, 4)
    assert_same(imported(path, x)[1], ReferenceEvaluator(onnx.load(path)).run(None, {"x": x})[0], 2e-5)


@pytest.mark.parametrize(
    ("body", "output", "constants"),
    [
        ("y = MatMulInteger(x, w, a, b)", "int32", {"w": BYTES, "a": np.uint8(200), "b": BYTES[0]}),
        (
            "y = ConvInteger<pads=[1,0,1,1]>(x, w, a)",
            "int32",
            {"w": np.full((2, 1, 2, 2), 250, "uint8"), "a": np.uint8(9)},
        ),
        ("y = DequantizeLinear(x, s, a)", "float", {"s": 0.5, "a": np.uint8(200)}),
        ('l = BitShift<direction="LEFT">(x, a) n = BitwiseNot(l) y = BitwiseXor(n, x)', "uint8", {"a": np.uint8(3)}),
    ],
)
def test_an_op_on_bytes_does_not_wrap_where_onnxruntime_does_not(body, output, constants, tmp_path):
    path = write(tmp_path, body, "uint8[1,1,3,4] x", f"{output} y", **constants)
    assert_imports(path, np.arange(0, 252, 21, "uint8").reshape(1, 1, 3, 4))


@pytest.mark.parametrize(
    ("body", "constants"),
    [
        ("y = Attention(x, x, x)", {}),
        ("y = Attention<is_causal=1, scale=0.3, softcap=2.0>(x, k, k)", {"k": normal(1, 2, 3, 4)}),
        ("y = Attention(x, x, x, mask)", {"mask": np.tri(3, dtype=bool)[::-1]}),
        ("o, a, y = Attention(x, x, x, , k, v)", {"k": normal(1, 4, 2, 4), "v": normal(1, 4, 2, 4, seed=1)}),
        (
            "y = RotaryEmbedding<interleaved=1>(x, c, s, i)",
            {"c": normal(5, 2), "s": normal(5, 2, seed=1), "i": [[4, 0, 2]]},
        ),
        ("y = MeanVarianceNormalization(x)", {}),
        ("y = Shrink<bias=0.25>(x)", {}),
        ("y = CenterCropPad<axes=[2,3]>(x, s)", {"s": [6, 1]}),
        ("y = SoftmaxCrossEntropyLoss<ignore_index=1>(x, t)", {"t": [[[0, 1, 2, 3]] * 3]}),
    ],
)
def test_an_op_that_the_standard_defines_by_others_is_expanded(body, constants, tmp_path):
    assert_imports(write(tmp_path, body, HEADS, opset=23, **constants), normal(1, 4, 3, 4))


@pytest.mark.parametrize(
    ("opset", "body", "message"),
    [
        (20, "y = Bernoulli(x)", "node 0 (Bernoulli), node 0 (RandomUniformLike): the op RandomUniformLike is not"),
        (23, "y = Attention<heads=2>(x, x, x)", "node 0 (Attention): in opset 23, this op has no attribute 'heads'"),
        (20, "y, i = TopK<sorted=0>(x, two)", "the order of an unsorted TopK"),
        (20, "y = ScatterElements(x, places, x)", "which of two updates to one element is kept"),
        (20, "i = Cast<to=7>(x) y = ScatterElements(x, i, x)", "an index that is written through cannot depend"),
        (9, "i = Cast<to=7>(x) y = OneHot(i, two, pair)", "Export with opset 11"),
        (20, "q = QuantizeLinear(x, half) y = DequantizeLinear(q, half)", "Quantise only the weights"),
    ],
)
def test_what_is_open_or_out_of_reach_is_refused(opset, body, message, tmp_path):
    constants = {"two": [2], "half": 0.5, "pair": [0.0, 1.0], "places": np.zeros((2, 4), int)}
    assert message in refusal(write(tmp_path, body, opset=opset, **constants))
