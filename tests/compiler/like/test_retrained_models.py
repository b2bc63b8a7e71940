"""Models that are fitted again on fresh rows, and called through the first one's bundle."""

from functools import cache

import numpy as np
import pytest
from sklearn import compose, ensemble, impute, linear_model, neural_network, pipeline, preprocessing, svm

import slotwise as sw
from tests.support.checks import slow, thorough
from tests.support.fitted import assert_like_model, load_split, make_people, with_holes

PEOPLE, _ = make_people(8, seed=99)


def fit_people(seed, change=lambda table: table, classes=("no", "yes"), numbers=None, unknown="ignore"):
    table, score = make_people(300, seed)
    table["age"] += 1000  # so that 0 is out of range, and a missing age is sent as a number that goes by the fit
    table["age"] = with_holes(table[["age"]], seed=seed)
    scale = pipeline.make_pipeline(numbers or impute.SimpleImputer(), preprocessing.StandardScaler())
    columns = compose.make_column_transformer(
        (scale, ["age", "net pay"]), (preprocessing.OneHotEncoder(handle_unknown=unknown), ["job", "town"])
    )
    table, labels = change(table), np.take(classes, score > np.median(score))
    return pipeline.make_pipeline(columns, linear_model.LogisticRegression()).fit(table, labels), table


@cache
def compile_people(method):
    model, table = fit_people(0)
    return sw.compile(getattr(model, method), samples=table, batch=4)


def test_a_pipeline_takes_the_old_stand_ins_for_missing_numbers(deploy):
    call, rows = deploy(old := compile_people("predict_proba")), PEOPLE.assign(age=[np.nan, 1050] * 4)
    model, table = fit_people(1, lambda table: table.assign(age=table.age + 9).replace("judge", "none"))
    own = sw.compile(model.predict_proba, samples=table, batch=4, backend="simulate")
    assert own._bundle.signature.table.columns[0].fill != old._bundle.signature.table.columns[0].fill
    new, rows = (
        sw.compile(model.predict_proba, samples=table, like=old),
        rows.assign(job=["judge", "x", "nurse", "none"] * 2),
    )
    assert_like_model(call(new, rows), model.predict_proba(rows))


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"classes": ("bad", "good")}, "its classes are 'bad' or 'good', and were 'no' or 'yes'"),
        ({"change": lambda table: table.replace("judge", "pilot")}, "column 'job' may now be 'pilot'"),
        ({"unknown": "error"}, "does not take a missing value in column 'job'"),
        ({"change": lambda table: table.fillna({"age": 1050, "net pay": 9}), "numbers": "passthrough"}, "no missing"),
        ({"change": lambda table: table.rename(columns={"floor": "storey"})}, "'storey' in place of 'floor'"),
        ({"change": lambda table: table.assign(age=table.age - 1000)}, "outside the range that the clients take"),
    ],
)
def test_a_table_or_an_output_that_differs_is_named(options, complaint):
    model, table = fit_people(1, **options)
    with pytest.raises(sw.Error, match=complaint):
        sw.compile(model.predict, samples=table, like=compile_people("predict"))


def test_another_method_or_batch_is_refused():
    model, table = fit_people(1)
    with pytest.raises(sw.Error, match="its output has"):
        sw.compile(model.predict_proba, samples=table, like=compile_people("predict"))
    with pytest.raises(sw.Error, match="batch is 8, and was 4"):
        sw.compile(model.predict, samples=table, batch=8, like=compile_people("predict"))


def scaled(model):
    return pipeline.make_pipeline(preprocessing.StandardScaler(), model)


def mlp(seed, **options):
    return scaled(neural_network.MLPClassifier((12,), alpha=0.3, max_iter=100, random_state=seed, **options))


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    ("make", "method", "data", "options"),
    [
        slow(lambda seed: scaled(svm.SVC()), "decision_function", "wine", {"tolerance": 0.01}),
        slow(lambda seed: mlp(seed, activation="tanh"), "predict_proba", "wine", {"tolerance": 0.01}),
        slow(mlp, "predict", "digits", {"agreement": 0.95}),
        slow(
            lambda seed: ensemble.RandomForestClassifier(6, max_depth=2, max_features=1, random_state=seed),
            "predict_proba",
            "iris",
            {},
        ),
        thorough(
            lambda seed: ensemble.GradientBoostingRegressor(n_estimators=30, random_state=seed),
            "predict",
            "diabetes",
            {},
        ),
    ],
    ids=["svm", "mlp", "agreement", "forest", "boosting"],
)
def test_a_model_is_fitted_again_on_other_rows(deploy, make, method, data, options):
    rows, held_out, targets = load_split(data)
    old, new = (getattr(make(seed).fit(rows[seed::2], targets[seed::2]), method) for seed in range(2))
    first = sw.compile(old, samples=rows[::2], batch=2, **options)
    second = sw.compile(new, samples=rows[1::2], like=first)
    expected = second.simulate(held_out[:4]) if "agreement" in options else new(held_out[:4])
    assert_like_model(deploy(first)(second, held_out[:4]), expected, options.get("tolerance", 1e-3))
    assert second.stats.get("agreement", 1) >= options.get("agreement", 1)


def fit_stumps(column, size):
    rows = np.random.default_rng(0).normal(size=(50, 2)).astype(np.float32)
    return ensemble.RandomForestRegressor(4, max_depth=1, random_state=0).fit(rows, rows[:, column] * size), rows


@pytest.mark.slow
def test_trees_keep_the_old_digits_and_columns(deploy):
    model, rows = fit_stumps(0, 5.0)
    call = deploy(old := sw.compile(model, samples=rows, batch=2))
    for size in (0.1, 10.0):
        model, _ = fit_stumps(0, size)
        assert_like_model(call(sw.compile(model, samples=rows, like=old), rows[:4]), model.predict(rows[:4]))
    with pytest.raises(sw.Error, match="a result could reach"):
        sw.compile(fit_stumps(0, 5e4)[0], samples=rows, like=old)
    with pytest.raises(sw.Error, match="it reads column 'x1'"):
        sw.compile(fit_stumps(1, 5.0)[0], samples=rows, like=old)
