"""Tables to fit models on, and a way to run what is imported of a model without compiling it."""

import numpy as np
import pandas as pd
from sklearn import datasets
from sklearn.model_selection import train_test_split

from slotwise.compiler.frontends.models.importer import import_trained
from slotwise.compiler.ir.dialects.functions import entry_function
from slotwise.compiler.ir.evaluate.interpreter import evaluate


def load_split(name, **options):
    """Returns the training rows, the held-out rows and the training targets of one of scikit-learn's data sets."""
    rows, targets = getattr(datasets, f"load_{name}")(return_X_y=True, **options)
    return train_test_split(rows, targets, test_size=0.25, random_state=0)[:3]


def with_holes(rows, share=0.1, seed=0):
    holes = np.random.default_rng(seed).random(rows.shape) < share
    return rows.mask(holes) if hasattr(rows, "mask") else np.where(holes, np.nan, rows)


def make_people(rows, seed=0):
    """Returns a data frame with numbers, text and holes in both, and a score that follows from it."""
    rng = np.random.default_rng(seed)
    age, pay = rng.integers(18, 90, rows), np.round(rng.lognormal(10.5, 0.6, rows), 2)
    job = rng.choice(["clerk", "nurse", "driver", "none", "judge"], rows, p=[0.3, 0.3, 0.2, 0.17, 0.03])
    town, floor = rng.choice(["Ely", "Zürich", "São Paulo"], rows), rng.integers(0, 4, rows)
    score = age / 20 + np.log(pay) + 2 * (job == "nurse") - (town == "Ely") + floor % 2 + rng.normal(size=rows) / 2
    table = pd.DataFrame({"age": age, "net pay": pay, "job": job, "town": town, "floor": floor})
    table[["net pay", "town"]] = with_holes(table[["net pay", "town"]], seed=seed)
    return table, score


def run_imported(method, samples, rows, tolerance=1e-3, clean_slots=False):
    """Returns what the imported program gives for the rows in the clear, as a client would finish it."""
    source, _ = import_trained(method, [], samples, rows.shape[0], tolerance, clean_slots)
    return source.outputs[0].finish(evaluate(entry_function(source.module), source.table.encode(rows)))


def assert_like_model(got, expected, tolerance=1e-3):
    """Compares with what a model's method gives, which may be sparse or a data frame. Labels must be exact."""
    expected = np.asarray(expected.toarray() if hasattr(expected, "toarray") else expected)
    assert got.shape == expected.shape
    if expected.dtype.kind == "f":
        assert np.abs(got - expected).max() <= tolerance
    else:
        assert got.dtype == expected.dtype and (got == expected).all()
