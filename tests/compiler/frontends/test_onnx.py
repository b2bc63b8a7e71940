import re
from pathlib import Path

import numpy as np
import onnx
import pytest

import slotwise as sw
from slotwise.compiler.frontends.onnx.interpreter import SUPPORTED
from tests.support.checks import assert_same
from tests.support.onnx_models import assert_imports, normal, reference, refusal, write

EXPORTS = Path(__file__).parent / "exports"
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


@pytest.mark.parametrize("exporter", ["torchscript", "dynamo"])
@pytest.mark.parametrize(("name", "shape"), [("residual", (2, 8, 8)), ("dense", (3, 6)), ("signal", (2, 16))])
def test_what_pytorch_exports_is_imported(name, shape, exporter):
    assert_imports(EXPORTS / f"{name}_{exporter}.onnx", normal(3, *shape))


@pytest.mark.parametrize(
    ("body", "is_skipped"),
    [
        ("p = Softmax(x) y = ArgMax<axis=1>(p)", True),
        ("s = LogSoftmax(x) p = Exp(s) y = ArgMin<axis=-1, keepdims=0, select_last_index=1>(p)", True),
        ("p = Sigmoid(x) q = Sub(one, p) c = Concat<axis=1>(q, p) y = ArgMax<axis=1>(c)", True),
        ("p = Softmax<axis=0>(x) y = ArgMax<axis=1>(p)", False),
        ("p = Sigmoid(x) q = Sub(p, one) c = Concat<axis=1>(q, p) y = ArgMax<axis=1>(c)", False),
        ("p = Sigmoid(x) t = ReduceSum(p, zero) q = Div(p, t) y = ArgMax<axis=1>(q)", False),
    ],
)
def test_a_label_is_taken_from_the_scores_where_that_is_the_same(body, is_skipped, tmp_path):
    ops = assert_imports(write(tmp_path, body, "float[9,4] x", "int64 y", one=1.0, zero=[0]), normal(9, 4))
    assert {"math.exp", "math.tanh"}.isdisjoint(ops) == is_skipped


def test_a_nan_is_found_but_a_guard_against_one_costs_nothing(tmp_path):
    x = normal(2, 4)
    assert_imports(write(tmp_path, "s = Sqrt(x) n = IsNaN(s) y = Where(n, zero, x)", zero=0.0), x)
    guarded = write(tmp_path, "s = Softmax(x) n = IsNaN(s) y = Where(n, zero, s)", zero=0.0)
    assert "arith.cmpf" not in assert_imports(guarded, x)


@pytest.mark.parametrize("op", ["Softmax", "LogSoftmax"])
def test_a_softmax_of_narrow_scores_takes_no_maximum(op, tmp_path):
    path, scores = write(tmp_path, f"y = {op}(x)", "float[1,6] x"), normal(30, 1, 6) / 2
    program = sw.compile(path, samples=[[x] for x in scores], backend="simulate", tolerance=0.05)
    assert_same(program(scores[0]), reference(path, scores[0]), 0.05)
    assert program.stats["depth"] <= 12


@pytest.mark.parametrize("masking", ["Add(x, bias)", "Where(kept, x, low)", "Where(dropped, low, x)"])
@pytest.mark.parametrize("low", [-1e9, np.finfo("float32").min, -np.inf])
def test_a_constant_mask_drops_out_of_a_softmax(masking, low, tmp_path):
    kept = np.tri(3, dtype=bool)[:, ::-1]
    constants = {"kept": kept, "dropped": ~kept, "low": low, "bias": np.where(kept, normal(3, 3) / 2, low)}
    path = write(tmp_path, f"m = {masking} y = Softmax(m)", "float[3,3] x", **constants)
    assert_imports(path, normal(3, 3))


def test_a_masked_softmax_takes_no_maximum_and_runs_on_the_server(tmp_path):
    bias, scores = np.where(np.tri(3), 0, -np.inf), normal(30, 3, 3) / 2 - 20
    path = write(tmp_path, "m = Add(x, bias) y = Softmax(m)", "float[3,3] x", bias=bias)
    program = sw.compile(path, samples=[[x] for x in scores], backend="simulate", tolerance=0.05)
    assert_same(program(scores[0]), reference(path, scores[0]), 0.05)
    assert 5 <= program.stats["depth"] <= 17


def test_a_function_that_cannot_be_approximated_is_blamed_on_its_node(tmp_path):
    path = write(tmp_path, "n = Neg(x) [logarithm] y = Log(n)")
    assert refusal(path, samples=[[normal(2, 4)]]).startswith("model.onnx, node 'logarithm' (Log): ")


def test_specs_give_the_batch_size_and_make_an_input_public(tmp_path):
    path = write(
        tmp_path, "p = MatMul(x, w) y = Mul(p, p) z = Neg(x)", "float[n,4] x, float[4,3] w", "float y, float z"
    )
    x, w = normal(5, 4), normal(4, 3)
    program = sw.compile(path, sw.Secret((5, 4), "float32", (-4, 4)), sw.Public((4, 3), "float64", (-4, 4)))
    assert_same(program(x, w), reference(path, x, w), 1e-3)


def test_an_integer_model_is_exact(tmp_path):
    path = write(tmp_path, "p = MatMul(x, w) y = Mul(p, p)", "int64[2,3] x", "int64 y", w=np.arange(6).reshape(3, 2))
    x = np.arange(-3, 3).reshape(2, 3)
    assert_same(sw.compile(path, sw.Secret((2, 3), "int64", (-3, 3)))(x), reference(path, x), 0)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("[first] d = DFT(x) y = Unique(d)", "node 'first' (DFT): the op DFT is not supported, nor Unique"),
        ("s = Cast<to=7>(x) y = Reshape(x, s)", "node 1 (Reshape): a shape cannot depend on the values"),
        ("y = MatMul(x, x)", "node 0 (MatMul): this node cannot run on inputs of shapes (2, 4), (2, 4)"),
        ("y = Relu<slope=2.0>(x)", "node 0 (Relu): in opset 20, this op has no attribute 'slope'"),
        ('y = Gelu<approximate="fast">(x)', "node 0 (Gelu): approximate='fast' is not supported"),
        ("y = Dropout(x, half, yes)", "node 0 (Dropout): this node is in training mode"),
        ("y = Add(x, nothing)", "node 0 (Add): nothing gives the value 'nothing'"),
        (
            "r = Unsqueeze(x, first) m, y = MaxPool<kernel_shape=[2]>(r)",
            "node 1 (MaxPool): only the first 1 of this op's",
        ),
        ("y = Cast<to=8>(x)", "node 0 (Cast): only real numbers"),
    ],
)
def test_a_refusal_names_the_node(body, message, tmp_path):
    assert refusal(write(tmp_path, body, half=0.5, yes=True, first=[0])).startswith(f"model.onnx, {message}")


@pytest.mark.parametrize(
    ("specs", "samples", "message"),
    [
        ([], None, "the model leaves a size open: it takes 'x', a float32 of shape (n, 4)"),
        ([], [[normal(4)]], "is given with shape (4,)\nGive it a batch axis"),
        ([], [[normal(1, 4)], [normal(2, 4)]], "arg0 of sample 1 has shape (2, 4)"),
        ([], normal(5, 4), "sample 0 is not a list of arguments"),
        ([sw.Secret((1, 5), "float32")], None, "is given with shape (1, 5)"),
        ([sw.Secret((1, 4), "float32")] * 2, None, "takes 1 argument, but is given 2"),
    ],
)
def test_arguments_that_do_not_fit_the_model_are_refused(specs, samples, message, tmp_path):
    assert message in refusal(write(tmp_path, "y = Neg(x)", "float[n,4] x"), *specs, samples=samples)


def test_a_damaged_file_is_refused_by_its_name(tmp_path):
    whole = write(tmp_path, "c = MatMul(x, w) y = Softmax<axis=1>(c)", w=normal(4, 3)).read_bytes()
    path = tmp_path / "damaged.onnx"
    for length in range(0, len(whole), 7):
        path.write_bytes(whole[:length])
        assert refusal(path).startswith("damaged.onnx")
    for place in range(0, len(whole), 5):
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 0x85]) + whole[place + 1 :])
        assert refusal(path).startswith("damaged.onnx")  # at the latest, for want of a range


def test_weights_are_read_from_beside_the_model_and_from_nowhere_else(tmp_path):
    (folder := tmp_path / "folder").mkdir()
    model = onnx.load(path := write(folder, "y = MatMul(x, w)", w=normal(4, 3)))
    onnx.save(model, path, save_as_external_data=True, location="weights", size_threshold=0)
    assert_imports(path, normal(2, 4))
    (folder / "weights").rename(outside := tmp_path / "weights")
    (folder / "link").symlink_to(outside)
    (folder / "short").write_bytes(outside.read_bytes()[:-4])
    for location in ("weights", "../weights", str(outside), "link", "short"):
        model.graph.initializer[0].external_data[0].value = location
        path.write_bytes(model.SerializeToString())
        assert refusal(path).startswith("model.onnx: cannot read the weights")


def test_the_docs_list_just_the_ops_that_there_are():
    page = (EXPORTS.parents[3] / "docs/reference/programs.md").read_text("utf-8")
    section = page.split("\n### Supported ONNX ops\n")[1].split("\n#")[0]
    assert set(re.findall(r"`([A-Z]\w+)`", section)) == SUPPORTED
