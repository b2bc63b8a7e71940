"""What skl2onnx exports."""

import numpy as np
import onnx
import pytest
from skl2onnx import to_onnx
from sklearn import linear_model, preprocessing
from sklearn.compose import ColumnTransformer
from sklearn.datasets import load_iris
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, SGDClassifier
from sklearn.multiclass import OneVsRestClassifier
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.svm import LinearSVC

import slotwise as sw
from tests.support.checks import assert_same
from tests.support.onnx_models import assert_imports, imported, normal, reference, write

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

FLOWERS, SPECIES = load_iris(return_X_y=True)
X = preprocessing.scale(FLOWERS).astype("float32")
LABELS = {"two": np.where(SPECIES == 2, 7, -1), "three": np.array([2, 3, 10])[SPECIES]}
CLASSIFIERS = {
    "logistic": LogisticRegression(),
    "ridge": linear_model.RidgeClassifier(),
    "svc": LinearSVC(),
    "lda": LinearDiscriminantAnalysis(),
    "sgd": SGDClassifier(loss="log_loss", alpha=0.01, random_state=0),
    "one_vs_rest": OneVsRestClassifier(LogisticRegression()),
    "mlp": MLPClassifier((6,), "tanh", solver="lbfgs", alpha=1, max_iter=30, random_state=0),
}


def exported(folder, model, targets=SPECIES, x=X, options=None):
    onnx.save(to_onnx(model.fit(x, targets), x[:1], options=options), path := folder / "model.onnx")
    return path


@pytest.mark.parametrize("labels", LABELS)
@pytest.mark.parametrize("name", CLASSIFIERS)
def test_a_classifier_gives_its_labels_and_its_scores(name, labels, tmp_path):
    ops = assert_imports(exported(tmp_path, CLASSIFIERS[name], LABELS[labels]), X[::7])
    assert ops.count("tensor_ext.beats") == 1
    assert {"math.absf", "arith.cmpf"}.isdisjoint(ops)
    if labels == "two":
        assert {"math.exp", "arith.divf", "tensor_ext.lookup"}.isdisjoint(ops)


def test_probabilities_that_sum_to_one_are_not_divided_again(tmp_path):
    assert assert_imports(exported(tmp_path, LogisticRegression()), X[::7] / 4).count("arith.divf") == 1
    wide = X.astype(float)
    path = exported(tmp_path, LogisticRegression(), LABELS["two"], wide, {"zipmap": False})
    assert "arith.divf" not in assert_imports(path, wide[::7])


@pytest.mark.slow
def test_uneven_labels_and_their_scores_survive_approximation(tmp_path):
    path = exported(tmp_path, CLASSIFIERS["ridge"], LABELS["three"])
    program = sw.compile(path, samples=[[row[None]] for row in X[::3]], backend="simulate", tolerance=0.05)
    for row in X[[0, 60, 120], None]:
        assert_same(program(row), reference(path, row), 0.05)


@pytest.mark.parametrize("name", ["logistic", "mlp"])
def test_a_label_that_is_a_string_becomes_its_place_among_the_classes(name, tmp_path):
    model = CLASSIFIERS[name]
    path = exported(tmp_path, model, np.array(["setosa", "versicolor", "another"])[SPECIES])
    _, (places, _) = imported(path, X[::7])
    np.testing.assert_array_equal(model.classes_[places], model.predict(X[::7]))


@pytest.mark.parametrize(
    "model",
    [
        *(linear_model.LinearRegression(), linear_model.PoissonRegressor(), MLPRegressor(max_iter=2, random_state=0)),
        *(preprocessing.StandardScaler(), preprocessing.MinMaxScaler(clip=True), preprocessing.RobustScaler()),
        *(preprocessing.Normalizer(norm) for norm in ("l1", "l2", "max")),
        *(preprocessing.Binarizer(), preprocessing.PolynomialFeatures(), PCA(2), SimpleImputer()),
        ColumnTransformer([("some", preprocessing.MaxAbsScaler(), [0, 2])], remainder="passthrough"),
    ],
    ids=lambda model: type(model).__name__,
)
def test_a_regressor_or_a_transformer_is_imported(model, tmp_path):
    assert_imports(exported(tmp_path, model), X[::7])


@pytest.mark.parametrize("transform", ["NONE", "LOGISTIC", "SOFTMAX", "SOFTMAX_ZERO", "PROBIT"])
@pytest.mark.parametrize("classes", [2, 3])
def test_every_post_transform(transform, classes, tmp_path):
    weights, intercepts = (normal(classes * 4) / 30).tolist(), [0.5] * classes
    common = f'coefficients={weights}, intercepts={intercepts}, post_transform="{transform}"'
    body = (
        f"label, y = ai.onnx.ml.LinearClassifier<{common}, classlabels_ints={[*range(classes)]}>(x) "
        f"z = ai.onnx.ml.LinearRegressor<{common}, targets={classes}>(x)"
    )
    path = write(tmp_path, body, "float[9,4] x", "int64 label, float y, float z")
    assert_imports(path, normal(9, 4), tolerance=2e-4)  # in single precision, the probit cancels near 0


def test_softmax_zero_leaves_out_the_scores_that_are_zero(tmp_path):
    weights = "coefficients=[0.0, 0.0, 1.0, 0.0, -1.0, 0.5], intercepts=[0.0, 0.0, 0.25]"
    body = f'y = ai.onnx.ml.LinearRegressor<{weights}, targets=3, post_transform="SOFTMAX_ZERO">(x)'
    assert_imports(write(tmp_path, body, "float[3,2] x"), np.float32([[0, 1], [1, 1.5], [2, -1]]))
