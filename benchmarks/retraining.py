"""Counts how many retrained models can be compiled like their first version, and calls each through its old bundle.

python -m benchmarks.retraining [NAME ...]

A model is fitted on a random 60% of its data. A function's constants are drawn anew.
"""

from __future__ import annotations

import sys
import warnings
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from sklearn import compose, datasets, ensemble, impute, linear_model, neural_network, pipeline, preprocessing, svm

import slotwise as sw
from tests.support.fitted import make_people, with_holes
from tests.support.unusual_inputs import load_bundle

ROWS = 8
REALS, BYTES, DIGITS = (
    sw.Secret(16, "float64", (-1, 1)),
    sw.Secret(16, "int64", (0, 100)),
    sw.Secret(16, "int64", (0, 9)),
)


class Version(NamedTuple):
    source: Any
    samples: Any
    call: Any  # an argument that is not among the samples
    reference: Callable[[Any], Any]
    specs: tuple[sw.Secret, ...] = ()


def split(name: str, seed: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    rows, targets = getattr(datasets, f"load_{name}")(return_X_y=True)
    order, count = np.random.default_rng(seed).permutation(len(rows)), int(0.6 * len(rows))
    return rows[order[:count]], targets[order[:count]], rows[order[count : count + ROWS]]


def scaled(*steps: Any) -> Any:
    return pipeline.make_pipeline(*steps[:-1], preprocessing.StandardScaler(), steps[-1])


def fit(make: Callable[[int], Any], name: str, method: str, seed: int, has_holes: bool = False) -> Version:
    rows, targets, call = split(name, seed)
    if has_holes:
        rows, call = with_holes(rows, seed=seed), with_holes(call, seed=1)
    fitted = getattr(make(seed).fit(rows, targets), method)
    return Version(fitted, rows, call, fitted)


def fit_people(make: Callable[[], Any], seed: int) -> Version:
    table, score = make_people(600, seed)
    columns = compose.make_column_transformer(
        (pipeline.make_pipeline(impute.SimpleImputer(), preprocessing.StandardScaler()), ["age", "net pay", "floor"]),
        (preprocessing.OneHotEncoder(handle_unknown="ignore"), ["job", "town"]),
    )
    fitted = pipeline.make_pipeline(columns, make()).fit(table, score > np.median(score)).predict_proba
    return Version(fitted, table, make_people(ROWS, 99)[0], fitted)


def make_mlp(activation: str, layers: tuple[int, ...], seed: int) -> Any:
    return scaled(neural_network.MLPClassifier(layers, activation=activation, random_state=seed, alpha=0.3))


def make_xgboost() -> Any:
    import xgboost

    return xgboost.XGBClassifier(n_estimators=20, max_depth=3, n_jobs=1)


def train_module(activation: str, seed: int, exports: bool = False) -> Version:
    import torch

    from slotwise.compiler.frontends.models.torch_export import export_module

    torch.manual_seed(seed)
    rows, targets, call = split("digits", seed)
    x, call = torch.tensor(rows / 16).float(), (call / 16).astype(np.float32)
    module = torch.nn.Sequential(torch.nn.Linear(64, 24), getattr(torch.nn, activation)(), torch.nn.Linear(24, 10))
    optimizer = torch.optim.Adam(module.parameters(), 0.01, weight_decay=1e-3)
    for _ in range(150):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(module(x), torch.tensor(targets)).backward()
        optimizer.step()
    version = Version(module.eval(), x, call, lambda rows: module(torch.tensor(rows)).detach().numpy())
    if not exports:
        return version
    batches = x[: len(x) // ROWS * ROWS].numpy().reshape(-1, ROWS, 64)
    return version._replace(source=export_module(module, batches[0]), samples=[[each] for each in batches])


def draw_function(make: Callable[[np.random.Generator], Any], spec: sw.Secret, samples: int, seed: int) -> Version:
    function = make(random := np.random.default_rng(seed))
    calls = [random.uniform(*spec.bounds, spec.shape).astype(spec.dtype) for _ in range(samples + 1)]
    return Version(function, [[each] for each in calls[:-1]], calls[-1], function, (spec,))


def dense(random: np.random.Generator) -> Any:
    weights, bias = random.normal(size=(16, 4)), random.normal(size=4)
    return lambda x: x @ weights + bias


def sparse(random: np.random.Generator) -> Any:
    weights = random.normal(size=(16, 16)) * (random.random((16, 16)) < 0.15)
    return lambda x: weights @ x


def integers(random: np.random.Generator) -> Any:
    weights = random.integers(-9, 10, (16, 4))
    return lambda x: x @ weights


def integer_squares(random: np.random.Generator) -> Any:
    first, second = random.integers(-3, 4, (16, 8)), random.integers(-3, 4, 8)
    return lambda x: (x @ first) ** 2 @ second


def two_layers(activation: Any, random: np.random.Generator) -> Any:
    first, second = random.normal(size=(16, 8)) / 4, random.normal(size=(8, 3))
    return lambda x: activation(x @ first) @ second


def forest(trees: int, seed: int) -> Any:
    return ensemble.RandomForestClassifier(trees, max_depth=4, random_state=seed)


def boosting(kind: Any, seed: int) -> Any:
    return kind(n_estimators=30, random_state=seed)


PROBABILITIES, CANCER, AGREEING = "predict_proba", "breast_cancer", {"agreement": 0.98}
# What makes a version from a seed, and the first one's options.
MODELS: dict[str, tuple[Callable[[int], Version], dict[str, float]]] = {
    "logistic": (partial(fit, lambda _: scaled(linear_model.LogisticRegression()), CANCER, PROBABILITIES), {}),
    "imputer": (
        partial(
            fit,
            lambda _: scaled(impute.SimpleImputer(), linear_model.LogisticRegression()),
            "wine",
            PROBABILITIES,
            has_holes=True,
        ),
        {},
    ),
    "ridge": (partial(fit, lambda _: scaled(linear_model.Ridge()), "diabetes", "predict"), {}),
    "lasso": (partial(fit, lambda _: scaled(linear_model.Lasso(3)), "diabetes", "predict"), {}),
    "categories": (partial(fit_people, linear_model.LogisticRegression), {}),
    "linear_svm": (partial(fit, lambda _: scaled(svm.LinearSVC()), "wine", "predict"), {}),
    "rbf_svm": (partial(fit, lambda _: scaled(svm.SVC()), CANCER, "decision_function"), {"tolerance": 0.01}),
    "mlp_tanh": (partial(fit, partial(make_mlp, "tanh", (16,)), CANCER, PROBABILITIES), {"tolerance": 0.01}),
    "mlp_relu": (partial(fit, partial(make_mlp, "relu", (16,)), CANCER, PROBABILITIES), {"tolerance": 0.05}),
    "mlp_agreement": (partial(fit, partial(make_mlp, "relu", (32,)), "digits", "predict"), AGREEING),
    "deeper_agreement": (partial(fit, partial(make_mlp, "relu", (32, 16)), "digits", "predict"), AGREEING),
    "torch_tanh": (partial(train_module, "Tanh"), {"tolerance": 0.05}),
    "torch_agreement": (partial(train_module, "ReLU"), AGREEING),
    "onnx": (partial(train_module, "Sigmoid", exports=True), {"tolerance": 0.05}),
    "dense": (partial(draw_function, dense, REALS, 0), {}),
    "sparse": (partial(draw_function, sparse, REALS, 0), {}),
    "squares": (partial(draw_function, partial(two_layers, np.square), REALS, 100), {}),
    "tanh": (partial(draw_function, partial(two_layers, np.tanh), REALS, 100), {"tolerance": 0.01}),
    "integers": (partial(draw_function, integers, BYTES, 0), {}),
    "integer_squares": (partial(draw_function, integer_squares, DIGITS, 0), {}),
}
TREES: dict[str, tuple[Callable[[int], Version], dict[str, float]]] = {
    "forest": (partial(fit, partial(forest, 20), "wine", PROBABILITIES), {}),
    "wide_forest": (partial(fit, partial(forest, 30), CANCER, "predict"), {}),
    "boosting": (partial(fit, partial(boosting, ensemble.GradientBoostingRegressor), "diabetes", "predict"), {}),
    "wide_boosting": (partial(fit, partial(boosting, ensemble.GradientBoostingClassifier), CANCER, PROBABILITIES), {}),
    "xgboost": (partial(fit_people, make_xgboost), {}),
}


def retrain(name: str) -> Counter[str]:
    """Returns how often each outcome came about. It stops at a wrong result."""
    (make, options), outcomes = (MODELS | TREES)[name], Counter[str]()
    firsts, seconds = (2, 3) if name in TREES else (3, 4)
    for seed in range(0, 100 * firsts, 100):
        first = make(seed)
        batch = {} if first.specs or isinstance(first.samples, list) else {"batch": ROWS}
        old = sw.compile(first.source, *first.specs, samples=first.samples, **batch, **options)
        keys = (client := load_bundle(old).client()).evaluation_keys()
        for version in map(make, range(seed + 1, seed + 1 + seconds)):
            try:
                new = sw.compile(version.source, *version.specs, samples=version.samples, like=old)
            except sw.Error as error:
                outcomes[error.cause] += 1
                continue
            outcomes["accepted"] += 1
            try:
                result = client.decrypt(new.server(keys).run(client.encrypt(version.call)))
            except sw.Error:
                outcomes["accepted, and its call was refused"] += 1
                continue
            expected, tolerance = version.reference(version.call), options.get("tolerance", 1e-3)
            if "agreement" in options:
                expected, tolerance = new.simulate(version.call), new._with_weights.compiled.errors[0].tolerance
            assert np.abs(result.astype(float) - expected).max() <= tolerance, name
    return outcomes


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for name in sys.argv[1:] or MODELS | TREES:
        print(name, *(f"\n  {count:2} {outcome}" for outcome, count in retrain(name).most_common()), flush=True)
