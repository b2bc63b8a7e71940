"""Programs that together use all that a bundle can say. Each comes with typical arguments.

`python -m tests.web.programs` writes their test vectors again, which is needed only when a bundle can say more.
"""

from functools import cache
from pathlib import Path

import numpy as np
from sklearn import compose, datasets, ensemble, impute, linear_model, neural_network, pipeline, preprocessing, svm

import slotwise as sw
from tests.support.checks import draw, samples
from tests.support.credit import compile_model, credit_model, people
from tests.support.fitted import make_people
from tests.web.answers import CYCLE
from tests.web.cases import make_vectors, write_vectors

VECTORS = Path(__file__).with_name("vectors")
IRIS = datasets.load_iris(as_frame=True)
SPECIES = IRIS.target_names[IRIS.target]
WEIGHTS = np.random.default_rng(0).normal(size=(4, 4)) / 2


def compile_iris(model, method, labels=SPECIES, table=IRIS.data, **options):
    return sw.compile(getattr(model.fit(table, labels), method), samples=table, **options), [table[::37]]


def compile_function(function, *specs, **options):
    typical = [np.resize(each.flat[:CYCLE], each.shape) for each in draw(specs)]
    return sw.compile(function, *specs, **options), typical


def fit_people_forest():
    table, score = make_people(200)
    steps = compose.make_column_transformer(
        (impute.SimpleImputer(), ["age", "net pay"]),
        (preprocessing.OneHotEncoder(), ["job", "floor"]),
        (preprocessing.OneHotEncoder(handle_unknown="ignore"), ["town"]),
    )
    forest = ensemble.RandomForestClassifier(4, max_depth=3, random_state=0)
    return pipeline.make_pipeline(steps, forest).fit(table, np.where(score > 14, "high", "low")), table


def compile_people_forest():
    model, table = fit_people_forest()
    return sw.compile(model.predict, samples=table, batch=3), [table[:5]]


def compile_network():
    """Its bounds are so much wider than its samples that its client must check extents."""
    model = neural_network.MLPClassifier((6, 4), "tanh", solver="lbfgs", max_iter=2000, alpha=1, random_state=0)
    spec = sw.Secret((4, 4), "float64", (-1e4, 1e4))
    program = sw.compile(model.fit(IRIS.data, SPECIES).predict, spec, samples=IRIS.data, agreement=0.9)
    return program, [IRIS.data[::29]]


def compile_rows():
    """A model without a table, as one of PyTorch is."""
    spec = sw.Secret((3, 2, 4), "float32", (-1, 1))
    return compile_model(lambda x: (x @ WEIGHTS).sum(1), [spec]), [np.concatenate([*draw([spec] * 2)])[:5]]


def deep(x):
    for _ in range(5):
        x = (x * x) @ WEIGHTS
    return np.tanh(x), x.max(1)


def compile_deep():
    given = samples([sw.Secret((4, 4), "float32", (-1, 1))])
    return sw.compile(deep, sw.Secret((4, 4), "float32", (-90, 90)), samples=given, tolerance=0.05), given[0]


def weigh(x, bias, y):
    return x @ WEIGHTS[:3] + bias, x[:, 0] * y


def read_guide(language, url):
    """Returns the guide's example in this language, for a server at this address."""
    guide = (Path(__file__).parents[2] / "docs/guides/browser.md").read_text("utf-8")
    return guide.split(f"```{language}\n")[1].split("```")[0].replace("http://127.0.0.1:8000", url)


PROGRAMS = {
    "logistic": lambda: compile_iris(linear_model.LogisticRegression(max_iter=1000), "predict_proba", batch=2),
    "log_probabilities": lambda: compile_iris(linear_model.LogisticRegression(), "predict_log_proba", IRIS.target > 0),
    "votes": lambda: compile_iris(svm.SVC(kernel="linear"), "predict", table=IRIS.data.to_numpy()),
    "ranked_votes": lambda: compile_iris(svm.SVC(kernel="linear"), "decision_function", batch=4),
    "boosted": lambda: compile_iris(
        ensemble.GradientBoostingClassifier(n_estimators=2, max_depth=2, random_state=0), "predict_proba"
    ),
    "shares": lambda: compile_iris(ensemble.ExtraTreesClassifier(2, max_depth=2, random_state=0), "predict_proba"),
    "binary_shares": lambda: compile_iris(
        ensemble.ExtraTreesClassifier(2, max_depth=2, random_state=0), "predict_proba", IRIS.target > 1
    ),
    "rows": compile_rows,
    "ties": lambda: compile_function(
        lambda x: np.sqrt(np.median(x * x) + 0.1), sw.Secret(5, "float64", (-1, 1)), tolerance=0.05
    ),
    "gaps": lambda: compile_function(lambda x: x * (3 if len(x) == 2 else 2), sw.Secret((5, 2), "int32", (-9, 9))),
    "spread": lambda: compile_function(
        lambda x, y: (x[:, None] > y).sum(1), sw.Secret(48, "int32", (0, 10**6)), sw.Secret(48, "int32", (0, 10**6))
    ),
    "radix": lambda: compile_function(np.median, sw.Secret(1001, "int32", (0, 60000))),
    "transposed": lambda: compile_function(
        lambda table, query: query @ table, sw.Stored((60, 300), "float32", (0, 1)), sw.Secret(60, "float32", (0, 1))
    ),
    "forest": compile_people_forest,
    "network": compile_network,
    "two_outputs": lambda: (credit_model(4), [people(6)]),
    "deep": compile_deep,
    "public": lambda: compile_function(
        weigh,
        sw.Secret((4, 3), "float32", ([-1, 0, 0.1], [1, 5, 0.3])),
        sw.Public(4, "float64", (-1, 1)),
        sw.Secret(4, "float16", (0, 0.1)),
    ),
    "wrapping": lambda: compile_function(
        lambda x, y: ((x * y).astype(np.uint8), x.astype(np.int8) - 100, (x & 1).astype(bool)),
        sw.Secret(3, "int32", (0, 30)),
        sw.Secret((), "int16", (-9, 20)),
    ),
    "wide_integers": lambda: compile_function(lambda x: x > 2**60 + 1, sw.Secret(3, "int64", (-(2**62), 2**62))),
    "wide_results": lambda: compile_function(lambda x: x * 3, sw.Secret(2, "int64", (0, 2**54))),
    "half_floats": lambda: compile_function(lambda x: x > 0.3, sw.Secret(3, "float16", (-2, 2))),
    "doubles": lambda: compile_function(lambda x: np.where(x < -0.1, 2.0, 7.0), sw.Secret(3, "float64", (-9, 9))),
    "sorted": lambda: compile_function(lambda x: (np.sort(x), np.median(x)), sw.Secret(6, "int16", (0, 1000))),
    "histogram": lambda: compile_function(lambda x: np.bincount(x, minlength=5), sw.Secret(8, "int8", (0, 4))),
    "windows": lambda: compile_function(
        lambda x: np.lib.stride_tricks.sliding_window_view(x, 3) @ [1, -2, 3], sw.Secret(9, "int16", (-9, 9))
    ),
    "stored": lambda: compile_function(
        lambda table, query: table @ query, sw.Stored((200, 200), "int64", (0, 9)), sw.Secret(200, "int64", (0, 9))
    ),
    "state": lambda: compile_function(
        lambda total, x: total + x, sw.State(3, "int64", (0, 9)), sw.Secret(3, "int64", (0, 9)), public_key=True
    ),
}


@cache
def compile_program(name):
    return PROGRAMS[name]()


if __name__ == "__main__":
    seen = set()
    for name in PROGRAMS:
        vectors = make_vectors(*compile_program(name))
        # One forgery for each of the client's own refusals will do.
        causes = {each["refusal"]: each for each in vectors["forgeries"] if each["refusal"] not in seen}
        is_own = ("a fault in", "not secure", "this is cut", "this is not", "this is in", "this is dam", "this is a s")
        vectors["forgeries"] = [each for cause, each in causes.items() if any(words in cause for words in is_own)]
        seen |= causes.keys()
        write_vectors(VECTORS / f"{name}.json", vectors)
