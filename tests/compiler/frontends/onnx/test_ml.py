"""Trees and support vector machines in ONNX files, against onnxruntime, and what a client finishes of a file."""

import numpy as np
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnxmltools import convert_lightgbm, convert_xgboost
from onnxmltools.convert.common.data_types import FloatTensorType
from skl2onnx import to_onnx
from sklearn import ensemble, linear_model, naive_bayes, neural_network, svm
from sklearn.preprocessing import scale

import slotwise as sw
from slotwise.compiler.frontends.onnx.importer import import_model
from slotwise.compiler.frontends.onnx.model import read_proto
from slotwise.compiler.ir.dialects.functions import entry_function
from slotwise.compiler.ir.evaluate.interpreter import evaluate
from slotwise.errors import Location
from tests.support.boosters import lgb, xgb
from tests.support.fitted import load_split

pytestmark = pytest.mark.filterwarnings("ignore")

ROWS, _, LABELS = load_split("wine")
ROWS = scale(ROWS).astype("float32")


def export(model, targets):
    model.fit(ROWS[:90], targets[:90])
    convert = {"xgboost": convert_xgboost, "lightgbm": convert_lightgbm}.get(type(model).__module__.split(".")[0])
    return convert(model, initial_types=[("X", FloatTensorType([None, 13]))]) if convert else to_onnx(model, ROWS[:1])


def run_runtime(proto, rows):
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    results = onnxruntime.InferenceSession(proto.SerializeToString(), options).run(None, {"X": rows})
    return [np.array([[*row.values()] for row in each]) if isinstance(each, list) else each for each in results]


def check(proto, rows, tolerance):
    """Returns the steps that the client takes for each output."""
    source = import_model(read_proto(proto, Location("model")), [sw.Secret(rows.shape, rows.dtype)], tolerance)
    results = evaluate(entry_function(source.module), [rows])
    finished = [each.finish(results) for each in source.outputs] or results
    for got, expected in zip(finished, run_runtime(proto, rows), strict=True):
        np.testing.assert_allclose(got, expected, atol=1e-3)
    return [each.steps for each in source.outputs]


def boosted():
    return ensemble.GradientBoostingClassifier(n_estimators=4, random_state=0)


def network():
    return neural_network.MLPClassifier((5,), max_iter=9, random_state=0)


@pytest.mark.parametrize(
    ("make", "classes", "steps"),
    [
        (lambda: ensemble.RandomForestClassifier(5, random_state=0), 2, [("argmax",), ()]),
        (lambda: ensemble.RandomForestClassifier(5, random_state=0), 3, [("argmax",), ()]),
        (boosted, 2, [("positive",), ("opposite", "sigmoid")]),
        (boosted, 3, [("argmax",), ("softmax",)]),
        (xgb, 2, [("positive",), ("opposite", "sigmoid")]),
        (xgb, 3, [("argmax",), ("softmax",)]),
        (lgb, 2, [("positive",), ("opposite", "sigmoid")]),
        (lgb, 3, [("argmax",), ("softmax",)]),
        (lambda: ensemble.RandomForestRegressor(5, random_state=0), 3, [()]),
        (linear_model.LogisticRegression, 2, [("positive",), ("opposite", "sigmoid")]),
        (linear_model.LogisticRegression, 3, [("argmax",), ("softmax",)]),
        (naive_bayes.GaussianNB, 3, [("argmax",), ("softmax",)]),
        (network, 2, [("positive",), ("opposite", "sigmoid")]),
        (svm.SVC, 2, [("argmax",), ()]),
        (lambda: svm.SVC(kernel="poly", decision_function_shape="ovo"), 3, []),
        (svm.SVR, 3, []),
    ],
)
def test_exported_models(make, classes, steps):
    proto = export(make(), LABELS % classes)
    assert check(proto, ROWS[90:], 1e-3) == steps
    assert check(proto, ROWS[90:], None) == []


def make_model(nodes, outputs, constants=()):
    inputs = [helper.make_tensor_value_info("X", TensorProto.FLOAT, [None, 2])]
    outputs = [helper.make_tensor_value_info(name, dtype, None) for name, dtype in outputs.items()]
    constants = [numpy_helper.from_array(value, name) for name, value in dict(constants).items()]
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("ai.onnx.ml", 5)]
    return helper.make_model(
        helper.make_graph(nodes, "g", inputs, outputs, constants), opset_imports=opsets, ir_version=10
    )


@pytest.mark.parametrize("mode", range(7))
def test_each_kind_of_node_at_its_threshold(mode):
    def floats(*values):
        return numpy_helper.from_array(np.array(values, "float32"))

    node = helper.make_node(
        "TreeEnsemble", ["X"], ["Y"], domain="ai.onnx.ml", n_targets=2, tree_roots=[0], aggregate_function=0,
        nodes_modes=numpy_helper.from_array(np.array([0, mode], "uint8")), nodes_featureids=[0, 1],
        nodes_splits=floats(1, 2), nodes_truenodeids=[1, 0], nodes_trueleafs=[0, 1], nodes_falsenodeids=[2, 1],
        nodes_falseleafs=[1, 1], leaf_targetids=[0, 1, 1], leaf_weights=floats(5, 7, -3),
        **{"membership_values": floats(1, 3, np.nan)} if mode == 6 else {},
    )  # fmt: skip
    rows = np.array([[x, y] for x in (0, 1, 2) for y in (1, 1.5, 2, 3)], "float32")
    assert check(make_model([node], {"Y": TensorProto.FLOAT}), rows, 1e-3) == [()]


def test_a_label_is_left_to_the_client_only_beside_its_probabilities():
    weights = {"W": np.array([[1, 2, 3], [3, -1, 0]], "float32")}
    nodes = [
        helper.make_node("MatMul", ["X", "W"], ["S"]),
        helper.make_node("Softmax", ["S"], ["P"]),
        helper.make_node("ArgMax", ["P"], ["L"], axis=1, keepdims=0),
    ]
    label, both = {"L": TensorProto.INT64}, {"L": TensorProto.INT64, "P": TensorProto.FLOAT}
    rows = ROWS[:5, :2].copy()
    assert check(make_model(nodes, label, weights), rows, 1e-3) == []
    program = sw.compile(proto := make_model(nodes, both, weights), sw.Secret(rows.shape, "float32", (-4, 4)))
    assert program.stats["ct_multiplies"] == 0
    for got, expected in zip(program(X=rows), run_runtime(proto, rows), strict=True):
        assert got.dtype == expected.dtype and np.abs(got - expected).max() < 1e-3
    # The scores that travel add up to 0, so they do not show the shift that a softmax ignores.
    (scores,) = program._contents.runner.simulate([rows])
    assert np.abs(scores.sum(axis=1)).max() < 1e-6
