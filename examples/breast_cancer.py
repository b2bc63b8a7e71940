"""Trains a scaler and a logistic regression with scikit-learn, then diagnoses encrypted patients.

The table is scikit-learn's copy of the Wisconsin diagnostic breast cancer data, by W. Wolberg, W. N. Street and
O. Mangasarian.
"""

from __future__ import annotations

import tempfile
from pathlib import Path

import numpy as np
from label_comparison import Matches, compare_labels, run_example
from skl2onnx import to_onnx
from sklearn.datasets import load_breast_cancer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import slotwise as sw

TOLERANCE = 0.05  # on the probabilities, and on the scores that decide the label


def diagnose(backend: str, encrypted: int, simulated: int | None = None) -> Matches:
    table, diagnoses = load_breast_cancer(return_X_y=True)
    known, held_out, known_diagnoses, _ = train_test_split(table.astype("float32"), diagnoses, random_state=0)
    model = make_pipeline(StandardScaler(), LogisticRegression()).fit(known, known_diagnoses)

    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "breast_cancer.onnx")).write_bytes(to_onnx(model, known[:1]).SerializeToString())
        # The model leaves its batch size open. These samples make it one patient.
        program = sw.compile(path, samples=[[row[None]] for row in known], backend=backend, tolerance=TOLERANCE)

    def label(results: tuple[np.ndarray, np.ndarray]) -> int:
        labels, _probabilities = results
        return labels[0]

    return compare_labels(program, label, held_out[:, None], model.predict(held_out), encrypted, simulated)


if __name__ == "__main__":
    run_example(diagnose, __doc__)
