"""Estimators and pipelines of scikit-learn, against their own methods."""

import sys

import numpy as np
import pandas as pd
import pytest
import xgboost
from sklearn import (
    calibration,
    cluster,
    compose,
    decomposition,
    discriminant_analysis,
    ensemble,
    feature_extraction,
    feature_selection,
    impute,
    kernel_ridge,
    linear_model,
    model_selection,
    multiclass,
    multioutput,
    naive_bayes,
    neighbors,
    neural_network,
    preprocessing,
    svm,
    tree,
)
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.pipeline import make_pipeline, make_union

import slotwise as sw
from slotwise.compiler.frontends.models.heads import METHODS
from tests.support.fitted import assert_like_model, load_split, make_people, run_imported

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning", "ignore:Found unknown categ")


def list_members():
    booster = xgboost.XGBClassifier(n_estimators=3, n_jobs=1)
    return [
        ("a", linear_model.LogisticRegression()),
        ("b", tree.DecisionTreeClassifier(random_state=0)),
        ("c", booster),
    ]


NAMES = np.array(["Barolo", "Grignolino", "Barbera"])
MODELS = {
    "logistic": linear_model.LogisticRegression,
    "ridge": linear_model.RidgeClassifier,
    "discriminant": discriminant_analysis.LinearDiscriminantAnalysis,
    "quadratic": discriminant_analysis.QuadraticDiscriminantAnalysis,
    "bayes": naive_bayes.GaussianNB,
    "bernoulli": naive_bayes.BernoulliNB,
    "network": lambda: neural_network.MLPClassifier((6,), max_iter=20, random_state=0),
    "one against the rest": lambda: multiclass.OneVsRestClassifier(linear_model.LogisticRegression()),
    "power": preprocessing.PowerTransformer,
    "linear svm": svm.LinearSVC,
    "rbf": svm.SVC,
    "poly": lambda: svm.NuSVC(kernel="poly", degree=2, coef0=1, decision_function_shape="ovo"),
    "sigmoid": lambda: svm.SVC(kernel="sigmoid", break_ties=True),
    "neighbours": lambda: neighbors.KNeighborsClassifier(4),
    "k-means": lambda: cluster.KMeans(4, random_state=0),
    "pca": lambda: decomposition.PCA(3, whiten=True),
    "stack": lambda: ensemble.StackingClassifier(list_members()[:2], cv=2),
    "soft vote": lambda: ensemble.VotingClassifier(list_members(), voting="soft", weights=[1, 2, 3]),
    "hard vote": lambda: ensemble.VotingClassifier(list_members()),
    "search": lambda: model_selection.GridSearchCV(svm.SVC(kernel="linear"), {"C": [0.1, 1]}, cv=2),
}


def scaled(model):
    return make_pipeline(preprocessing.StandardScaler(), model)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("name", MODELS)
def test_every_method(name, classes):
    train, test, labels = load_split("wine")
    train, labels, test = (train[:40], labels[:40], test[:20]) if name == "neighbours" else (train, labels, test)
    model = scaled(MODELS[name]()).fit(train, NAMES[labels % classes])
    methods = METHODS[:2] if name in ("stack", "soft vote", "hard vote") else METHODS
    for method in (getattr(model, each) for each in methods if hasattr(model, each)):
        assert_like_model(run_imported(method, train, test), method(test))


@pytest.mark.parametrize(
    "model",
    [
        linear_model.Ridge(),
        linear_model.PoissonRegressor(),
        compose.TransformedTargetRegressor(linear_model.Ridge(), func=np.log1p, inverse_func=np.expm1),
        svm.SVR(),
        svm.OneClassSVM(),
        neighbors.KNeighborsRegressor(3),
        ensemble.VotingRegressor(
            [("a", linear_model.Lasso()), ("b", tree.DecisionTreeRegressor(max_depth=3, random_state=0))]
        ),
        ensemble.StackingRegressor([("a", tree.DecisionTreeRegressor(random_state=0))], cv=2),
    ],
    ids=lambda model: type(model).__name__,
)
def test_regressors(model):
    train, test, targets = load_split("diabetes")
    model = scaled(model).fit(train[:100], targets[:100])
    rows = test[: 10 if isinstance(model[-1], neighbors.KNeighborsRegressor) else None]
    assert_like_model(run_imported(model, train[:100], rows), model.predict(rows))


def test_a_label_comes_from_the_scores_and_not_from_clipped_probabilities():
    train, test, labels = load_split("iris")
    model = scaled(linear_model.SGDClassifier("modified_huber", random_state=0)).fit(train, labels)
    assert_like_model(run_imported(model, train, test), model.predict(test))


def test_neighbours_at_one_distance_are_no_fault_of_the_import():
    train = np.arange(12.0)[:, None]
    model = neighbors.KNeighborsRegressor(2).fit(train, train[:, 0] ** 2)
    assert_like_model(run_imported(model, train, train + 0.25), model.predict(train + 0.25))


def test_a_subclass_keeps_its_own_method():
    class Clipping(preprocessing.StandardScaler):
        def transform(self, x):
            return np.clip((x - self.mean_) / self.scale_, -6, 6)

    train, test, targets = load_split("diabetes")
    model = make_pipeline(Clipping(), linear_model.Ridge()).fit(train, targets)
    assert_like_model(run_imported(model, train, test * 5), model.predict(test * 5))


def test_one_booster_for_each_target():
    train, test, targets = load_split("diabetes")
    model = multioutput.MultiOutputRegressor(xgboost.XGBRegressor(n_estimators=3, n_jobs=1))
    assert_like_model(run_imported(model.fit(train, np.c_[targets, -targets]), train, test), model.predict(test))


@pytest.mark.parametrize("classes", [[False, True], [7, -3], [2.0, 5.0], np.array(["a", "bb"], object)])
def test_class_names_come_back_as_they_were(classes):
    train, test, labels = load_split("wine")
    for model in (scaled(linear_model.LogisticRegression()), tree.DecisionTreeClassifier(random_state=0)):
        got, expected = run_imported(model.fit(train, np.take(classes, labels % 2)), train, test), model.predict(test)
        assert got.dtype == expected.dtype and got.tolist() == expected.tolist()


class Squares(TransformerMixin, BaseEstimator):
    def fit(self, x, y=None):
        self.is_fitted_ = True
        return self

    def transform(self, x):
        return np.concatenate([x, x * x], axis=1)


def fill(strategy="most_frequent", **options):
    return impute.SimpleImputer(strategy=strategy, **options)


TEXT, NUMBERS = ["job", "town"], ["age", "net pay"]
BRANCHES = {
    "one-hot": (preprocessing.OneHotEncoder(), [*TEXT, "floor"]),
    "dropped": (preprocessing.OneHotEncoder(drop="first", handle_unknown="ignore"), TEXT),
    "rare": (preprocessing.OneHotEncoder(min_frequency=0.1, handle_unknown="infrequent_if_exist"), TEXT),
    "filled": (make_pipeline(fill("constant", fill_value="?"), preprocessing.OneHotEncoder()), TEXT),
    "ordinal": (
        make_pipeline(preprocessing.OrdinalEncoder(), fill(add_indicator=True), preprocessing.MinMaxScaler()),
        TEXT,
    ),
    "target": (preprocessing.TargetEncoder(), compose.make_column_selector(dtype_exclude="number")),
    "flagged": (make_pipeline(preprocessing.StandardScaler(), fill("median", add_indicator=True)), NUMBERS),
    "bins": (make_pipeline(fill(), preprocessing.KBinsDiscretizer(3, strategy="uniform")), NUMBERS),
    "logarithm": (make_pipeline(fill(), preprocessing.FunctionTransformer(np.log1p)), NUMBERS),
    "union": (make_pipeline(fill(), make_union(decomposition.PCA(1), preprocessing.MaxAbsScaler())), slice(0, 2)),
    "selected": (feature_selection.SelectKBest(k=1), [0, 4]),
    "products": (preprocessing.PolynomialFeatures(), ["age", "floor"]),
    "own": (Squares(), ["floor"]),
}


@pytest.mark.parametrize("name", BRANCHES)
def test_column_transformers(name):
    table, score = make_people(300)
    columns = compose.make_column_transformer(BRANCHES[name], ("passthrough", ["age"]), ("drop", ["floor"]))
    columns.set_params(transformer_weights={"passthrough": 0.5}).fit(table[:200], score[:200] > 14)
    test = table[200:].copy()
    if name in ("dropped", "rare", "target"):
        test.loc[test.index[::5], "job"] = "pilot"
    assert_like_model(run_imported(columns.transform, table[:200], test), columns.transform(test))


def test_the_table_takes_just_what_the_pipeline_does():
    table, score = make_people(200)
    columns = compose.make_column_transformer(
        (fill("mean"), ["net pay"]), ("passthrough", ["age"]), (preprocessing.OneHotEncoder(), ["job"])
    )
    model = make_pipeline(columns, linear_model.Ridge()).fit(table, score)
    program, row = sw.compile(model, samples=table[table.columns[::-1]].assign(note="x")), table[:1]
    assert_like_model(
        program(row[["job", "net pay", "age"]].assign(**{"net pay": None})),
        model.predict(row.assign(**{"net pay": np.nan})),
    )
    for wrong, cause in [({"age": np.nan}, "'age' is missing"), ({"job": "pilot"}, "'pilot'"), ({"age": 900}, "'age'")]:
        with pytest.raises(sw.Error, match=cause):
            program(row.assign(**wrong))


def test_a_transformer_that_gives_a_data_frame():
    train, test, _ = load_split("iris", as_frame=True)
    model = decomposition.PCA(2).set_output(transform="pandas").fit(train)
    pd.testing.assert_frame_equal(sw.compile(model, samples=train, batch=16)(test), model.transform(test), atol=1e-3)


def test_a_logistic_regression_sends_one_score():
    train, test, labels = load_split("breast_cancer")
    model = scaled(linear_model.LogisticRegression()).fit(train, labels)
    program = sw.compile(model.predict_proba, samples=train)
    assert (program.stats["depth"], program.stats["ct_multiplies"], program.stats["output_ciphertexts"]) == (1, 0, 1)
    assert_like_model(program(test), model.predict_proba(test))


@pytest.mark.parametrize("name", ["logistic", "rbf"])
def test_clean_slots_leaves_the_client_no_step(name):
    train, test, labels = load_split("wine")
    model = scaled(MODELS[name]()).fit(train, NAMES[labels])
    for method in (getattr(model, each) for each in METHODS if hasattr(model, each)):
        assert_like_model(run_imported(method, train, test, clean_slots=True), method(test))


def test_clean_slots_returns_only_a_label():
    train, test, labels = load_split("iris")
    model = linear_model.RidgeClassifier().fit(train, NAMES[labels // 2])
    program = sw.compile(model, samples=train, clean_slots=True, tolerance=0.05, backend="simulate", batch=8)
    assert program._bundle.signature.outputs[0].steps == ()
    clear = test[np.abs(model.decision_function(test)) > 0.05]
    assert_like_model(program(clear), model.predict(clear))


def test_an_export_that_differs_from_the_model_is_refused():
    train, _, targets = load_split("diabetes")
    model = linear_model.Ridge().fit(train, targets)
    model._decision_function = lambda x: x @ model.coef_  # which `predict` calls, and the export does not
    with pytest.raises(
        sw.Error, match=r"export of Ridge.predict does not match the model: on sample 0 it is off by 15"
    ):
        sw.compile(model, samples=train)


def test_refusals_name_their_cause(monkeypatch):
    train, _, targets = load_split("diabetes", as_frame=True)
    model, large = linear_model.Ridge().fit(train, targets), targets > 140
    isotonic = calibration.CalibratedClassifierCV(method="isotonic").fit(train, large)
    by_name = make_pipeline(preprocessing.FunctionTransformer(lambda x: x[["age"]]), linear_model.Ridge())
    outliers = ensemble.IsolationForest(n_estimators=2, random_state=0).fit(train)
    for cause, source, specs, options in [
        ("needs samples", model, [], {}),
        ("not DataFrame(?s:.*)by name, as in sw.compile.model, samples=X", model, [train], {}),
        ("samples are a path(?s:.*)read_csv", model, [], {"samples": "train.csv"}),
        ("slotwise opens no pickle", "model.joblib", [], {"samples": [[train]]}),
        ("this IsolationForest cannot be compiled(?s:.*)Use another", outliers, [], {"samples": train}),
        ("no column 'age'", model, [], {"samples": train.drop(columns="age")}),
        ("not fitted yet", linear_model.Ridge(), [], {"samples": train}),
        ("Ridge.score is not supported", model.score, [], {"samples": train}),
        ("cannot export this KernelRidge", kernel_ridge.KernelRidge().fit(train, targets), [], {"samples": train}),
        ("isotonic", isotonic, [], {"samples": train}),
        ("cannot run on a NumPy matrix", by_name.fit(train, targets), [], {"samples": train}),
        ("batch cannot be 0", model, [], {"samples": train, "batch": 0}),
        ("spec has 4 rows", model, [sw.Secret((4, 10), "float64")], {"samples": train, "batch": 2}),
        ("10 columns", model, [sw.Secret((4, 9), "float64")], {"samples": train}),
        ("'age' holds", model, [sw.Secret((4, 10), "float64", (0, 1))], {"samples": train}),
        ("no labels to agree on", model, [], {"samples": train, "agreement": 0.9}),
        ("takes the place of tolerance", model, [], {"samples": train, "agreement": 0.9, "tolerance": 1}),
        ("batch is for an estimator", np.negative, [sw.Secret(4, "int8")], {"batch": 2}),
    ]:
        with pytest.raises(sw.Error, match=cause):
            sw.compile(source, *specs, **options)
    monkeypatch.setitem(sys.modules, "skl2onnx", None)
    with pytest.raises(sw.Error, match=r'needs skl2onnx(?s:.*)pip install ".\[sklearn\]"'):
        sw.compile(model, samples=train)


def test_a_pipeline_of_free_text_compiles_after_its_vectorizer():
    texts = ["paid on time", "late again", "always on time", "late and unpaid"]
    pipeline = make_pipeline(feature_extraction.text.TfidfVectorizer(), linear_model.LogisticRegression())
    pipeline.fit(texts, ["good", "bad"] * 2)
    for samples in (texts, pd.Series(texts)):
        with pytest.raises(sw.Error, match=r"sw\.compile\(pipeline\[1:\], samples=pipeline\[0\]\.transform\(texts\)\)"):
            sw.compile(pipeline, samples=samples)
    program = sw.compile(pipeline[1:], samples=pipeline[0].transform(texts))
    assert program(pipeline[0].transform(["on time", "late"])).tolist() == ["good", "bad"]


def test_the_users_own_numpy_in_a_wrapper_is_traced_as_ever():
    model = make_pipeline(preprocessing.FunctionTransformer(np.negative), Squares()).fit(np.ones((1, 2)))
    program = sw.compile(model.transform, sw.Secret((1, 2), "int64", (0, 9)), backend="simulate")
    assert program([[2, 3]]).tolist() == [[-2, -3, 4, 9]]
