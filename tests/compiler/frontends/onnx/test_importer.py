"""Whole ONNX files: their arguments, their weights, and how a refusal names its node."""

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


@pytest.mark.parametrize("exporter", ["torchscript", "dynamo"])
@pytest.mark.parametrize(("name", "shape"), [("residual", (2, 8, 8)), ("dense", (3, 6)), ("signal", (2, 16))])
def test_what_pytorch_exports_is_imported(name, shape, exporter):
    assert_imports(EXPORTS / f"{name}_{exporter}.onnx", normal(3, *shape))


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
    page = (Path(__file__).parents[4] / "docs/reference/programs.md").read_text("utf-8")
    section = page.split("\n### Supported ONNX ops\n")[1].split("\n#")[0]
    assert set(re.findall(r"`([A-Z]\w+)`", section)) == SUPPORTED
