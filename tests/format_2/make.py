"""How the folders beside this were made. They stand for users' files, so they are never made again."""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn import compose, impute, linear_model, pipeline, preprocessing, tree

import slotwise as sw
from slotwise.deploy.format import messages
from slotwise.fhe.costs import load_shipped_costs
from tests.support.served import serving

WEIGHTS = np.array([[0.5, -0.25], [1.0, 0.75], [-0.5, 0.125]])
X, BIAS = np.array([[1, -2, 0], [2, 1, -1]]), np.array([1, -1])
PEOPLE = pd.DataFrame(
    {"pay": [1.5, np.nan, 2.5, 6.0, 7.5, 5.0], "job": ["chef", "clerk", "chef", "judge", "clerk", "judge"]}
)
LABELS = ["no", "no", "no", "yes", "yes", "yes"]
TABLE, STEP = np.array([[1, 2], [3, 4], [0, 5]]), np.array([1, 2])


def linear(x, bias):
    return x @ WEIGHTS + bias


def counted(x, bias):
    """Its argument is compared, and so travels in a code."""
    return (x[:, 0] > 1) + bias[0]


def checked(x, bias):
    """It has curves, a comparison of computed floats, and samples."""
    y = np.tanh(linear(x, bias))
    return np.sqrt(np.median(y * y, 1) + 0.1), np.argmax(y, 1)


def add(total, table, step):
    return total + step, table @ step


def fit(estimator, labels=LABELS):
    steps = (impute.SimpleImputer(), ["pay"]), (preprocessing.OneHotEncoder(), ["job"])
    return pipeline.make_pipeline(compose.make_column_transformer(*steps), estimator).fit(PEOPLE, labels)


def save(folder, program, secret=(), public=()):
    """Saves the program and, given arguments, all that a client and a server exchange."""
    folder.mkdir()
    program.save(folder / "program")
    if not secret:
        return
    program.save_bundle(folder / "bundle")
    (client := program.client()).save(folder / "secret_key")
    keys, request = client.evaluation_keys(), client.encrypt(*secret)
    made = {"evaluation_keys": keys, "request": request, "result": program.server(keys).run(request, *public)}
    if public:
        made["call"] = messages.seal_call(
            program._bundle, client._key.key, messages.make_call(program._bundle, request, public)
        )
    for name, data in made.items():
        (folder / name).write_bytes(data)


def make_function(folder, function, dtype, backend):
    specs = sw.Secret((2, 3), dtype, ([-2, -3, -1], 2)), sw.Public(2, dtype, (-2, 2))
    given = [[row[:6].reshape(2, 3), row[6:]] for row in np.random.default_rng(0).uniform(-1, 1, (16, 8)) * 2]
    samples = [[np.maximum(x, -1), bias] for x, bias in given] if function is checked else None
    program = sw.compile(function, *specs, samples=samples, tolerance=0.05, backend=backend)
    save(folder, program, *([[X], [BIAS]] if backend != "simulate" else []))


def make_models():
    program = sw.compile(fit(linear_model.LogisticRegression()).predict_proba, samples=PEOPLE, tolerance=0.02)
    save(Path("model"), program, [PEOPLE[:2]])
    np.save("model/expected.npy", fit(linear_model.LogisticRegression()).predict_proba(PEOPLE[:2]))
    later = fit(linear_model.LogisticRegression(C=0.5))
    save(Path("retrained"), sw.compile(later.predict_proba, samples=PEOPLE, like=program))
    np.save("retrained/expected.npy", later.predict_proba(PEOPLE[:2]))
    save(Path("tree"), sw.compile(fit(tree.DecisionTreeClassifier(random_state=0)), samples=PEOPLE, backend="simulate"))


def make_kept(folder):
    """A State and a Stored table after one call: in a server's data folder, and in the files of `slotwise eval`."""
    specs = sw.State(2, "int64", (0, 0), calls=9), sw.Stored((3, 2), "int64", (0, 5)), sw.Secret(2, "int64", (0, 2))
    save(folder, program := sw.compile(add, *specs, public_key=True))
    data = folder.resolve() / "data"
    with tempfile.TemporaryDirectory() as scratch, serving(Path(scratch), "--data", data, program=program) as (url, _):
        (client := (remote := sw.connect(url)).client).save(folder / "secret_key")
        first, table, request = client.encrypt(total=[0, 0]), client.encrypt(table=TABLE), client.encrypt(STEP)
        remote.store([first, table])
        remote.run(request)
        made = {"first": first, "table": table, "request": request, "invitation": remote.invite().encode()}
    made |= {"public_key": client.public_key(), "evaluation_keys": client.evaluation_keys()}
    server = program.server(made["evaluation_keys"])
    server.store([first, table])
    server.run(request)
    for name, data in (made | {"state": server.state()}).items():
        (folder / name).write_bytes(data)
    command = "eval program first table request --evaluation-keys evaluation_keys --state ledger"
    subprocess.run([sys.executable, "-m", "slotwise", *command.split()], cwd=folder, check=True)
    for name in ("first", ".ledger.lock", "data/slotwise-lock"):
        (folder / name).unlink()


if __name__ == "__main__":
    make_function(Path("lattigo_bgv"), counted, "int64", "lattigo")
    make_function(Path("seal_ckks"), linear, "float64", "seal")
    make_function(Path("checked"), checked, "float64", "simulate")
    make_models()
    make_kept(Path("kept"))
    Path("costs").mkdir()
    Path("costs/costs-lattigo.json").write_text(load_shipped_costs("lattigo").text())
