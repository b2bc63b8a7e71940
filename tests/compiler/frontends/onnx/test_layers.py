"""The layers of networks, on images, against onnxruntime."""

import numpy as np
import pytest

import slotwise as sw
from tests.support.checks import assert_same
from tests.support.onnx_models import assert_imports, normal, reference, write

IMAGE = "float[2,4,7,6] x"
BATCH_NORM = {"s": normal(4), "t": normal(4, seed=1), "m": normal(4, seed=2), "v": normal(4, seed=3) ** 2 + 0.5}


# The nodes, and their constants.
ON_IMAGES = [
    ("y = Conv(x, w)", {"w": normal(3, 4, 3, 3)}),
    ("y = Conv<strides=[2,1], pads=[1,0,2,1], dilations=[1,2]>(x, w, b)", {"w": normal(3, 4, 3, 2), "b": normal(3)}),
    ("y = Conv<group=2, pads=[1,1,1,1]>(x, w, b)", {"w": normal(6, 2, 3, 3), "b": normal(6)}),
    ("y = Conv<group=4, strides=[3,3]>(x, w)", {"w": normal(4, 1, 1, 1)}),
    ('y = Conv<auto_pad="SAME_UPPER", strides=[2,2]>(x, w)', {"w": normal(3, 4, 2, 3)}),
    ('y = Conv<auto_pad="SAME_LOWER", strides=[2,2]>(x, w)', {"w": normal(3, 4, 2, 3)}),
    ("r = Reshape(x, s) y = Conv<pads=[2,0], strides=[3]>(r, w)", {"w": normal(3, 4, 5), "s": [0, 0, -1]}),
    (
        "y = ConvTranspose<strides=[2,3], pads=[1,0,1,2], output_padding=[1,0], group=2>(x, w)",
        {"w": normal(4, 3, 3, 2)},
    ),
    ("y = AveragePool<kernel_shape=[2,2], strides=[2,2]>(x)", {}),
    ("y = AveragePool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1], ceil_mode=1>(x)", {}),
    ("y = AveragePool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1], ceil_mode=1, count_include_pad=1>(x)", {}),
    ("y = GlobalAveragePool(x)", {}),
    ("y = BatchNormalization<epsilon=0.01>(x, s, t, m, v)", BATCH_NORM),
    ('y = Resize<nearest_mode="floor", coordinate_transformation_mode="asymmetric">(x, , s)', {"s": [1, 1, 2, 1.5]}),
    ('y = Resize<mode="linear">(x, , , s)', {"s": [2, 4, 10, 4]}),
    ('y = Resize<mode="linear", coordinate_transformation_mode="align_corners">(x, , , s)', {"s": [2, 4, 3, 9]}),
    ('y = DepthToSpace<blocksize=2, mode="CRD">(x)', {}),
    ("y = Flatten<axis=-1>(x)", {}),
    ("y = Slice(x, a, b, c, d)", {"a": [-1, 1], "b": [-(2**63), 2**63 - 1], "c": [2, -1], "d": [-2, 3]}),
    ("y = Pad(x, p, c)", {"p": [0, 1, -2, 0, 0, 0, 1, 2], "c": 0.5}),
    ('y = Pad<mode="reflect">(x, p, , a)', {"p": [1, 2, 0, 1], "a": [2, -1]}),
    ("a, b = Split<axis=2, num_outputs=2>(x) y = Concat<axis=2>(b, x, a)", {}),
    ("y = Gather<axis=2>(x, i)", {"i": [[0, -1], [3, 3]]}),
    ("t = Transpose<perm=[2,3,0,1]>(x) y = GatherND(t, i)", {"i": [[[0, 1], [6, -1]]]}),
    ("y = ReduceMean<keepdims=0>(x, a)", {"a": [1, -1]}),
    ("y = ReduceSum(x)", {}),
    ('y = Einsum<equation="nchw,nkhw->nck">(x, x)', {}),
    ("y = MatMul(x, w)", {"w": normal(6, 3)}),
    (
        "f = Flatten(x) y = Gemm<alpha=0.5, beta=2.0, transB=1>(f, w, b)",
        {"w": normal(3, 168) / 10, "b": normal(3)},
    ),
    (
        "s = Shape(x) n = Gather(s, zero) m = Mul(n, two) u = Unsqueeze(m, axes) t = Concat<axis=0>(u, rest) "
        "r = Reshape(x, t) d = Dropout(r) y = Identity(d)",
        {"zero": 0, "two": 2, "axes": [0], "rest": [-1]},
    ),
    (
        "n = Size(x) c = Greater(n, two) y = If<then_branch=a () => (float[2,4,7,6] p) {p = Neg(x)}, "
        "else_branch=b () => (float[2,4,7,6] q) {q = Identity(x)}>(c)",
        {"two": 2},
    ),
    ("y = MaxPool<kernel_shape=[2,2], strides=[2,2]>(x)", {}),
    ("y = MaxPool<kernel_shape=[3,2], strides=[2,2], pads=[1,1,1,0], dilations=[1,2], ceil_mode=1>(x)", {}),
    ("y = GlobalMaxPool(x)", {}),
    ("y = Clip(x, , high)", {"high": 0.5}),
    ("y = Clip(x, low, high)", {"low": -0.25, "high": np.inf}),
    ("y = PRelu(x, s)", {"s": normal(4, 1, 1)}),
    ("y = LayerNormalization<axis=2>(x, s, b)", {"s": normal(7, 6), "b": normal(6)}),
    ("n, m, i = LayerNormalization<axis=2>(x, s) y = Concat<axis=3>(m, i)", {"s": normal(7, 6)}),
    ("y = LRN<size=3, alpha=0.5>(x)", {}),
    ("y = LpPool<kernel_shape=[2,3], strides=[2,1], pads=[1,0,0,1], p=3>(x)", {}),
    ("y = GlobalLpPool(x)", {}),
    ("s = Slice(x, a, b, c) y = SpaceToDepth<blocksize=2>(s)", {"a": [1], "b": [7], "c": [2]}),
    ("y = GatherElements<axis=-1>(x, i)", {"i": [[[[5, -1], [0, 2]]]]}),
    ("y = InstanceNormalization(x, s, b)", {"s": normal(4), "b": normal(4, seed=1)}),
    ("y = LpNormalization<axis=1, p=1>(x)", {}),
    ("y = CumSum<exclusive=1, reverse=1>(x, a)", {"a": 2}),
    *((f"y = Reduce{kind}(x, a)", {"a": [1]}) for kind in ["Max", "Min", "Prod", "L1", "L2", "SumSquare", "LogSumExp"]),
    *((f"y = {op}<axis={axis}>(x)", {}) for op in ("Softmax", "LogSoftmax") for axis in (0, 2)),
    *(
        (f"y = {op}(x)", {})
        for op in ["Relu", "Elu", "Selu", "Sigmoid", "Tanh", "Softplus", "Softsign", "Mish", "HardSwish", "Gelu"]
    ),
    *((f"y = {op}<alpha=0.3>(x)", {}) for op in ["LeakyRelu", "Elu", "Celu", "HardSigmoid", "ThresholdedRelu"]),
    ('y = Gelu<approximate="tanh">(x)', {}),
]


@pytest.mark.parametrize(("body", "constants"), ON_IMAGES, ids=[body[:50] for body, _ in ON_IMAGES])
def test_an_op_means_what_it_does_in_onnxruntime(body, constants, tmp_path):
    assert_imports(write(tmp_path, body, IMAGE, **constants), normal(2, 4, 7, 6))


def test_each_layer_stays_one_op_however_many_there_are(tmp_path):
    body = " ".join(f"h{k + 1} = Conv<pads=[1,1,1,1]>(h{k}, w)" for k in range(6))
    path = write(tmp_path, body, "float[1,2,4,4] h0", "float h6", w=normal(2, 2, 3, 3) / 4)
    ops = assert_imports(path, normal(1, 2, 4, 4))
    assert ops.count("tensor_ext.contract") == 6
    assert ops.count("tensor_ext.gather") <= 12


def test_a_residual_network_runs_encrypted_and_its_batch_norm_takes_no_level(tmp_path):
    body = (
        "c = Conv<pads=[1,1,1,1]>(x, w) n = BatchNormalization(c, s, t, m, v) q = Mul(n, n) r = Add(q, x) "
        "p = GlobalAveragePool(r) f = Flatten(p) y = Gemm(f, u)"
    )
    path = write(tmp_path, body, "float[n,4,4,4] x", w=normal(4, 4, 3, 3) / 6, u=normal(4, 3), **BATCH_NORM)
    images = normal(20, 1, 4, 4, 4)
    program = sw.compile(path, samples=[[x] for x in images])
    assert_same(program(images[0]), reference(path, images[0]), 1e-3)
    assert program.stats["depth"] == 3
    assert program(images[0]).dtype == np.float32


@pytest.mark.parametrize(
    ("opset", "body", "constants"),
    [
        (11, "y = Softmax<axis=2>(x)", {}),
        (11, "u = Unsqueeze<axes=[0,-1]>(x) s = Squeeze<axes=[0]>(u) y = ReduceSum<axes=[1]>(s)", {}),
        (11, "a, y = Split<axis=1, split=[1,3]>(x)", {}),
        (9, "s = Slice<starts=[1], ends=[3], axes=[1]>(x) y = Pad<pads=[0,0,1,0,0,0,0,2], value=1.0>(s)", {}),
        (9, "y = Clip<min=-1.0, max=0.5>(x)", {}),
        (10, "y = Resize(x, s)", {"s": [1, 1, 0.6, 1.5]}),
        (10, 'y = Resize<mode="linear">(x, s)', {"s": [1, 1, 0.6, 2]}),
        (7, "y = BatchNormalization<spatial=0>(x, s, s, s, v)", {"s": normal(4, 7, 6), "v": np.ones((4, 7, 6))}),
        (13, "y = Dropout(x, zero, yes)", {"zero": 0.0, "yes": True}),
        (21, "y = GroupNormalization<num_groups=2>(x, s, b)", {"s": normal(4), "b": normal(4, seed=1)}),
    ],
)
def test_an_op_means_what_it_does_in_its_opset(opset, body, constants, tmp_path):
    assert_imports(write(tmp_path, body, IMAGE, opset=opset, **constants), normal(2, 4, 7, 6))
