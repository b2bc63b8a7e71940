"""Trees, forests and boosting from three libraries, against their own predictions."""

import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
from scipy import sparse
from sklearn import compose, ensemble, impute, preprocessing, tree
from sklearn.pipeline import make_pipeline

import slotwise as sw
from slotwise.compiler.frontends.trees.ensemble import Split
from tests.support.boosters import lgb, xgb
from tests.support.fitted import assert_like_model, load_split, make_people, run_imported, with_holes

pytestmark = pytest.mark.filterwarnings("ignore:X does not have valid feature names")


CLASSIFIERS = {
    "tree": lambda: tree.DecisionTreeClassifier(random_state=0),
    "forest": lambda: ensemble.RandomForestClassifier(6, max_depth=3, random_state=0),
    "extra": lambda: ensemble.ExtraTreesClassifier(4, max_depth=7, random_state=0),
    "bagging": lambda: ensemble.BaggingClassifier(n_estimators=4, max_features=0.5, max_samples=6, random_state=0),
    "adaboost": lambda: ensemble.AdaBoostClassifier(n_estimators=6, random_state=0),
    "boosting": lambda: ensemble.GradientBoostingClassifier(n_estimators=4, random_state=0),
    "histogram": lambda: ensemble.HistGradientBoostingClassifier(max_iter=4, min_samples_leaf=5),
    "xgboost": xgb,
    "dart": lambda: xgb(booster="dart", rate_drop=0.5),
    "xgboost forest": lambda: xgb(xgboost.XGBRFClassifier),
    "lightgbm": lgb,
    "lightgbm forest": lambda: lgb(boosting_type="rf", subsample=0.7, subsample_freq=1),
}
WITH_HOLES = ("tree", "forest", "histogram", "xgboost", "lightgbm")


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("name", CLASSIFIERS)
def test_classifiers(name, classes):
    train, test, labels = load_split("wine")
    model = CLASSIFIERS[name]().fit(train, labels % classes)
    for method in ("predict", "predict_proba", "decision_function"):
        # LightGBM's raw scores are not averaged over a forest, which the check of the export refuses.
        if hasattr(model, method) and (name, method) != ("lightgbm forest", "decision_function"):
            assert_like_model(run_imported(getattr(model, method), train, test), getattr(model, method)(test))


@pytest.mark.parametrize(
    "make",
    [
        lambda: ensemble.RandomForestRegressor(4, max_depth=6, random_state=0),
        lambda: ensemble.GradientBoostingRegressor(n_estimators=5, loss="huber", random_state=0),
        lambda: ensemble.HistGradientBoostingRegressor(max_iter=5, loss="poisson"),
        lambda: xgb(xgboost.XGBRegressor, max_depth=2),
        lambda: xgb(xgboost.XGBRegressor, objective="count:poisson"),
        lambda: lgb(lightgbm.LGBMRegressor, objective="tweedie"),
    ],
)
def test_regressors(make):
    train, test, targets = load_split("diabetes")
    model = make().fit(train, targets)
    assert_like_model(run_imported(model, train, test), model.predict(test))


def test_large_targets_and_several_of_them_keep_the_tolerance():
    train, test, targets = load_split("diabetes")
    model = ensemble.RandomForestRegressor(5, max_depth=4, random_state=0).fit(train, np.c_[targets * 1e6, -targets])
    assert_like_model(run_imported(model, train, test, 1e-5), model.predict(test), 1e-5)


@pytest.mark.parametrize("fitted_with_holes", [True, False])
@pytest.mark.parametrize("name", WITH_HOLES)
def test_missing_values_go_the_models_way(name, fitted_with_holes):
    train, test, labels = load_split("wine")
    train, test = with_holes(train - 2) if fitted_with_holes else train - 2, with_holes(test - 2, 0.3)
    model = CLASSIFIERS[name]().fit(train, labels)
    assert_like_model(run_imported(model.predict_proba, train, test), model.predict_proba(test))


@pytest.mark.parametrize(
    "make", [lambda: lgb(zero_as_missing=True), lambda: lgb(use_missing=False), lambda: xgb(missing=0)]
)
def test_a_number_that_stands_for_missing(make):
    train, test, labels = load_split("wine")
    train, test = (np.nan_to_num(with_holes(each - 2, 0.2)) for each in (train, test))
    model, test = make().fit(train, labels), with_holes(test, seed=1)
    assert_like_model(run_imported(model.predict_proba, train, test), model.predict_proba(test))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    "scaler", ["passthrough", preprocessing.StandardScaler(), preprocessing.QuantileTransformer(n_quantiles=9)]
)
@pytest.mark.parametrize("name", ["tree", "histogram", "xgboost", "lightgbm"])
def test_splits_are_exact_to_the_last_bit(name, scaler, dtype):
    """Labels alternate along a decimal grid, so there is a threshold at or between all its points."""
    train = np.repeat(np.arange(-6, 7) * 0.7, 20).astype(dtype)[:, None]
    model = make_pipeline(scaler, CLASSIFIERS[name]()).fit(train, np.arange(260) // 20 % 2)
    points = np.arange(-12, 13) * 0.35
    near = [points.astype(kind) for kind in ("float32", dtype)]
    near = [each + step * np.spacing(each) / 2 for each in near for step in range(-6, 7)]
    rows = np.concatenate([each.astype(dtype) for each in near])[:, None]
    assert_like_model(run_imported(model.predict_proba, train, rows), model.predict_proba(rows))


@pytest.mark.parametrize(
    "make",
    [
        lambda: ensemble.HistGradientBoostingClassifier(max_iter=5, categorical_features="from_dtype"),
        lambda: xgb(enable_categorical=True),
        lambda: lgb(min_data_per_group=5, cat_smooth=1),
    ],
)
def test_categorical_splits(make):
    table, score = make_people(500)
    table = table.astype(dict.fromkeys(["job", "town", "floor"], "category"))
    model = make().fit(table[:400], score[:400] > 14)
    assert_like_model(run_imported(model.predict_proba, table[:400], table[400:]), model.predict_proba(table[400:]))


def test_lightgbm_takes_numbers_for_categories():
    rng = np.random.default_rng(0)
    train, test = rng.integers(0, 9, (300, 2)).astype(float), rng.integers(-8, 40, (200, 2)) / 4
    booster = lgb(min_data_per_group=5, cat_smooth=1).fit(train, train[:, 0] % 3 == 0, categorical_feature=[0]).booster_
    assert_like_model(run_imported(booster.predict, train, test), booster.predict(test))


@pytest.mark.parametrize("sparse_threshold", [0, 1])
@pytest.mark.parametrize("name", ["forest", "boosting", "xgboost", "lightgbm"])
def test_trees_behind_imputers_scalers_and_encoders(name, sparse_threshold):
    table, score = make_people(400)
    numbers = make_pipeline(impute.SimpleImputer(add_indicator=True), preprocessing.RobustScaler())
    columns = compose.make_column_transformer(
        (numbers, ["age", "net pay"]),
        (preprocessing.OneHotEncoder(handle_unknown="ignore"), ["job"]),
        (preprocessing.OrdinalEncoder(encoded_missing_value=-1), ["town"]),
        remainder="passthrough",
        sparse_threshold=sparse_threshold,
    )
    model, test = make_pipeline(columns, CLASSIFIERS[name]()).fit(table[:300], score[:300] > 14), table[300:].copy()
    test.loc[test.index[::7], "job"] = "pilot"
    assert_like_model(run_imported(model.predict_proba, table[:300], test), model.predict_proba(test))


@pytest.mark.parametrize("name", ["tree", "histogram", "lightgbm"])
def test_a_branch_that_computes_in_float32_is_probed_in_that(name):
    """The samples are even, so each odd number is on a threshold."""
    train = pd.DataFrame({"a": np.arange(0, 200, 2, dtype="float32").repeat(4), "b": np.linspace(0, 1, 400)})
    columns = compose.make_column_transformer((preprocessing.StandardScaler(), ["a"]), remainder="passthrough")
    model = make_pipeline(columns, CLASSIFIERS[name]()).fit(train, train.a // 14 % 2)
    rows = pd.DataFrame({"a": np.arange(200, dtype="float32"), "b": 0.5})
    assert_like_model(run_imported(model.predict_proba, train, rows), model.predict_proba(rows))


def test_a_logarithm_before_trees_is_exact_where_it_is_defined():
    train, test, labels = load_split("iris")
    model = make_pipeline(preprocessing.FunctionTransformer(np.log1p), xgb(max_depth=2)).fit(train, labels)
    program = sw.compile(model.predict_proba, samples=train, batch=len(test))
    assert program.stats["scheme"] == "bgv"
    assert_like_model(program.simulate(test), model.predict_proba(test))
    with pytest.raises(sw.Error, match="holds -1, outside"):
        program.simulate(test * 0 - 1)


@pytest.mark.parametrize("unit", [1, 1e-4])
def test_a_computed_feature_on_its_threshold_goes_the_models_way(unit):
    rows = np.random.default_rng(0).integers(0, 6, (200, 2)) * unit
    model = make_pipeline(preprocessing.PolynomialFeatures(), xgb(xgboost.XGBRegressor, n_estimators=2, max_depth=2))
    model.fit(rows, rows.prod(axis=1) / unit**2)
    assert_like_model(sw.compile(model, samples=rows, batch=40).simulate(rows[:40]), model.predict(rows[:40]))


def test_samples_with_other_categories_are_refused():
    table = pd.DataFrame({"a": pd.Categorical([*"abçd"] * 20)})
    model, other = xgb(enable_categorical=True).fit(table, table.a == "ç"), table[:2].copy()
    other["a"] = other.a.cat.reorder_categories([*"adbç"])
    with pytest.raises(sw.Error, match="other categories"):
        sw.compile(model, samples=other)


def test_early_stopping_ends_where_predict_does():
    train, test, labels = load_split("wine")
    watched = [(test, np.arange(len(test)) % 3)]
    model = xgb(n_estimators=30, early_stopping_rounds=3).fit(train, labels, eval_set=watched, verbose=False)
    assert model.best_iteration + 1 < model.get_booster().num_boosted_rounds()
    assert_like_model(run_imported(model.predict_proba, train, test), model.predict_proba(test))


@pytest.mark.parametrize("classes", [2, 3])
def test_a_tie_of_votes_goes_to_the_first_class(classes):
    rng = np.random.default_rng(0)
    train, test = rng.normal(size=(60, 3)), rng.normal(size=(200, 3))
    model = ensemble.RandomForestClassifier(6, random_state=0).fit(train, np.array([*"abc"])[np.arange(60) % classes])
    shares = np.sort(model.predict_proba(test))
    assert (shares[:, -1] == shares[:, -2]).sum() > 10
    assert_like_model(run_imported(model, train, test), model.predict(test))


def test_a_split_is_redirected_within_a_range():
    split = Split(0, (1.0, 5.0)).redirect(0, 2, False).redirect(4, 4, False).redirect(9, 10, True)
    points = (-1, 0, 1.5, 2, 2.5, 4, 4.5, 6, 9, 10, 11)
    assert [x for x in points if split.goes_right(x)] == [2.5, 4.5, 9, 10]


def test_what_cannot_be_read_exactly_is_refused():
    train, _, labels = load_split("wine")
    with pytest.raises(sw.Error, match="linear leaves"):
        sw.compile(lgb(linear_tree=True).fit(train, labels), samples=train)
    with pytest.raises(sw.Error, match="objective 'binary:hinge'"):
        sw.compile(xgb(objective="binary:hinge").fit(train, labels % 2), samples=train)
    with pytest.raises(sw.Error, match="sparse matrix leaves out"):
        sw.compile(xgb().fit(sparse.csr_matrix(train), labels), samples=sparse.csr_matrix(train))
    with pytest.raises(sw.Error, match="load_model"):
        sw.compile(xgb().fit(train, labels).get_booster(), samples=train)


@pytest.mark.parametrize("batch", [1, 5])
def test_a_small_tree_is_compared_in_codes_too(batch):
    train, test, labels = load_split("iris")
    model = tree.DecisionTreeClassifier(max_depth=2, random_state=0).fit(train, labels)
    program, rows = sw.compile(model.predict_proba, samples=train, batch=batch), test[:7] * [1, 1, 1e30, -1e-30]
    assert program.stats["scheme"] == "bgv"
    assert_like_model(program.simulate(rows), model.predict_proba(rows))


def test_the_bundle_shows_no_threshold():
    """A change of the units and the origins moves every threshold, and leaves the trees' shapes."""
    train, _, labels = load_split("iris")
    tables = [np.round(train * 10) * unit + origin for unit, origin in ((1, 0), (8, -300))]
    models = [tree.DecisionTreeClassifier(max_depth=2, random_state=0).fit(each, labels) for each in tables]
    assert (models[0].tree_.feature == models[1].tree_.feature).all()
    first, second = (sw.compile(model, samples=each)._bundle for model, each in zip(models, tables, strict=True))
    assert first.spec == second.spec and first.signature.specs == second.signature.specs
    assert (first.signature.table, first.signature.outputs) == (second.signature.table, second.signature.outputs)
    for ours, theirs in zip(first.ports.arguments, second.ports.arguments, strict=True):
        assert np.array_equal(ours.index, theirs.index)


@pytest.mark.parametrize(
    ("make", "data", "depth"),
    [
        pytest.param(lambda: xgb(n_estimators=20, max_depth=4), "breast_cancer", 7, marks=pytest.mark.slow),
        pytest.param(lambda: lgb(n_estimators=8, max_depth=3), "wine", 8, marks=pytest.mark.slow),
        pytest.param(lambda: xgboost.XGBClassifier(n_jobs=1), "breast_cancer", 9, marks=pytest.mark.thorough),
        pytest.param(lambda: lightgbm.LGBMClassifier(verbose=-1), "breast_cancer", 13, marks=pytest.mark.thorough),
    ],
)
def test_boosters_give_their_own_labels_on_every_held_out_row(make, data, depth, tmp_path):
    train, test, labels = load_split(data, as_frame=True)
    model, test = make().fit(train, labels), with_holes(test, 0.03)
    program = sw.compile(model.predict, samples=train)
    assert (program.stats["scheme"], program.stats["depth"]) == ("bgv", depth)
    assert_like_model(program.simulate(test), model.predict(test))
    program.save_bundle(tmp_path / "bundle")
    client = sw.load(tmp_path / "bundle").client()
    server = program.server(client.evaluation_keys())
    assert_like_model(client.decrypt(server.run(client.encrypt(test[:4]))), model.predict(test[:4]))
