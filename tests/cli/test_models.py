"""Fitted models on the command line."""

import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import slotwise as sw
from tests.support.onnx_models import normal, write

PIPELINE = """
import pandas as pd
from sklearn import compose, impute, linear_model, pipeline, preprocessing

print("fitting")
train = pd.read_csv("train.csv", dtype={"zip": str})
numbers = pipeline.make_pipeline(impute.SimpleImputer(), preprocessing.StandardScaler())
def fit(*categories):
    steps = (numbers, ["age", "net pay"]), (preprocessing.OneHotEncoder(), [*categories])
    whole = pipeline.make_pipeline(compose.make_column_transformer(*steps), linear_model.LogisticRegression())
    return whole.fit(train[["age", "net pay", *categories]], train.repaid)
model, by_zip = fit("job", "grade", "owns"), fit("zip")
"""


@pytest.fixture
def loans(slotwise):
    """Writes the samples, and returns other rows, which it writes as a German spreadsheet would."""
    rng, rows = np.random.default_rng(0), 85
    columns = {
        "age": rng.integers(20, 70, rows),
        "net pay": np.where(np.arange(rows) % 4, rng.uniform(1, 9, rows).round(2), np.nan),
        "job": rng.choice(["clerk", "nurse", "none"], rows),
        "grade": rng.integers(1, 4, rows),
        "owns": rng.random(rows) < 0.5,
        "zip": rng.choice(["007", "042"], rows),
    }
    table = pd.DataFrame(columns)
    table[5:].assign(repaid=np.where(table.age + 20 * table.owns > 55, "yes", "no")[5:]).to_csv("train.csv")
    table[:5].iloc[:, ::-1].to_csv("rows.csv", sep=";", decimal=",", index=False, encoding="utf-8-sig")
    return table[:5]


def fit(code):
    Path("m.py").write_text(code)
    return runpy.run_path("m.py")


def read_result():
    with np.load("out.npz") as results:
        return results["out0"]


def test_a_pipeline_runs_from_csv_files(slotwise, loans):
    model, files = fit(PIPELINE)["model"], "--samples train.csv --inputs rows.csv"
    assert slotwise(f"run m.py:model {files} --batch 2") == f"fitting\nout0 = {model.predict(loans)}\n"
    slotwise(f"run m.py:model.predict_proba {files} --batch 8 --tolerance 1e-4 --debug -o out.csv")
    np.testing.assert_allclose(pd.read_csv("out.csv"), model.predict_proba(loans), rtol=0, atol=1e-4)
    text = slotwise("explain m.py:model --samples train.csv --agreement 0.9")
    assert "'job': 'clerk', 'none' or 'nurse'" in text and "each label is 'no' or 'yes'" in text


def test_samples_may_be_named_in_the_models_own_file(slotwise, loans):
    """As text, the zip codes look like numbers."""
    model = fit(PIPELINE)["by_zip"]
    printed = slotwise("run m.py:by_zip --samples m.py:train --inputs rows.csv --backend simulate")
    assert printed == f"fitting\nout0 = {model.predict(loans)}\n"


def test_what_a_model_cannot_take_is_refused_at_its_file(slotwise, loans):
    fit(PIPELINE)
    loans.assign(job=["clerk"] * 4 + ["pilot"]).to_csv("pilot.csv")
    loans.drop(columns="age").to_csv("ageless.csv")
    refusals = {
        "model --samples train.csv --inputs pilot.csv": "pilot.csv:6: in row 4, column 'job' holds 'pilot'",
        "model --samples train.csv --inputs ageless.csv": "ageless.csv: this table has no column 'age'",
        "model --samples ageless.csv --inputs rows.csv": "ageless.csv: the samples have no column 'age'",
        "model --samples m.py:test --inputs rows.csv": "m.py: this file has no table 'test'",
        "model --inputs rows.csv": "m.py:model: a fitted model needs samples",
        "model --samples train.csv --inputs rows.csv --inputs rows.csv": "a model takes one table",
        "model --samples train.csv --inputs rows.csv --public X": "cannot be public",
        "model.guess --samples train.csv --inputs rows.csv": "m.py: this file has no function 'model.guess'",
    }
    for command, message in refusals.items():
        assert message in slotwise(f"run m.py:{command}", fails=True)


def test_a_file_that_is_no_source_is_refused_before_its_rows_are_read_as_numbers(slotwise, loans):
    sw.compile(np.negative, sw.Secret(2, "int64", (0, 9))).save("saved")
    assert "saved: this program is compiled already" in slotwise("run saved --inputs train.csv", fails=True)
    assert "opens no pickle" in slotwise("run model.joblib --inputs train.csv", fails=True)


def test_a_model_that_was_fitted_on_an_array_takes_bounds_and_keeps_its_header(slotwise):
    np.savetxt("train.csv", rows := normal(30, 2), delimiter=",", header="a,b", comments="")
    np.save("rows.npy", rows[:3])
    Path("swapped.csv").write_text("b,a\n1,2\n")
    code = "import numpy as np, sklearn.linear_model as m\nx = np.loadtxt('train.csv', delimiter=',', skiprows=1)\n"
    model = fit(f"{code}model = m.Ridge().fit(x, x @ [1, -2])")["model"]
    slotwise("compile m.py:model --samples train.csv --bounds X=-9:9 --batch 2 -o program")
    np.testing.assert_allclose((program := sw.load("program"))(rows[:3]), model.predict(rows[:3]), atol=1e-3)
    assert "'x1': a number from -9 to 9" in str(program)
    with pytest.raises(sw.Error, match="in another order"):
        program(pd.read_csv("swapped.csv"))
    slotwise("keygen program --key key --evaluation-keys keys")
    slotwise("encrypt program --key key --inputs rows.npy -o request")
    assert "in another order" in slotwise("encrypt program --key key --inputs swapped.csv -o request", fails=True)


def test_an_onnx_input_goes_by_its_name(slotwise, tmp_path):
    write(tmp_path, "y = MatMul(pixels, w)", "float[n,3] pixels", w=(w := normal(3, 2)))
    np.savez("in.npz", pixels=(rows := normal(2, 3)))
    slotwise("run model.onnx --inputs in.npz --bounds pixels=-9:9 --backend simulate -o out.npz")
    np.testing.assert_allclose(read_result(), rows @ w, atol=1e-3)


@pytest.mark.thorough
def test_lightgbm_takes_names_with_spaces_and_empty_cells(slotwise, loans):
    code = "import lightgbm, pandas\ntrain, names = pandas.read_csv('train.csv'), ['age', 'net pay', 'owns']\n"
    found = fit(f"{code}model = lightgbm.LGBMClassifier(n_estimators=3, verbose=-1).fit(train[names], train.repaid)")
    slotwise("run m.py:model --samples train.csv --inputs rows.csv --backend simulate -o out.npz")
    assert read_result().tolist() == found["model"].predict(loans[found["names"]]).tolist()


@pytest.mark.thorough
def test_a_module_takes_any_number_of_rows(slotwise):
    torch = pytest.importorskip("torch")
    module = fit("import torch\ntorch.manual_seed(0)\nnet = torch.nn.Linear(3, 2)")["net"]
    np.savetxt("train.csv", rows := normal(20, 3), delimiter=",")
    np.savetxt("rows.csv", rows[:5], delimiter=";")
    slotwise("run m.py:net --samples train.csv --inputs rows.csv --batch 2 --bounds X=-9:9 -o out.npz")
    np.testing.assert_allclose(read_result(), module(torch.tensor(rows[:5]).float()).detach(), atol=1e-3)
