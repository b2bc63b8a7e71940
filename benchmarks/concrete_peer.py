"""Fits a tree ensemble and times it in Concrete ML. `benchmarks.concrete` runs this in Concrete's own environment.

python -I concrete_peer.py NAME FOLDER CALLS

It leaves NAME.npz (the samples, the held-out inputs, their probabilities in the clear, and a forest's trees),
NAME.model.json (XGBoost's own file) and, last, NAME.json (the figures) in FOLDER. Without -I, `import concrete` would
find the driver beside this file.
"""

from __future__ import annotations

import json
import sys
import time
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
from concrete.ml import sklearn as encrypted
from sklearn.datasets import load_breast_cancer
from sklearn.ensemble import RandomForestClassifier
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import StandardScaler
from xgboost import XGBClassifier

TREES, DEPTH = 50, 4
BITS = 6  # to which Concrete quantises the inputs and the leaves. It is its default for trees.


def load_table() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns the training rows of the breast cancer table, the held-out rows, and the training labels."""
    train, held_out, labels, _ = train_test_split(*load_breast_cancer(return_X_y=True), test_size=0.25, random_state=0)
    scaler = StandardScaler().fit(train)
    return scaler.transform(train).astype("float32"), scaler.transform(held_out).astype("float32"), labels


def measure(model: Any, inputs: np.ndarray, expected: np.ndarray, calls: int) -> dict[str, float]:
    """Returns the figures. Only `calls` rows are timed, so the labels and the error are from Concrete's simulation."""
    circuit, times = model.fhe_circuit, []
    circuit.keygen()
    for row in inputs[: calls + 1]:
        request = circuit.encrypt(model.quantize_input(row[None]))
        start = time.process_time()
        circuit.run(request)
        times.append(1e3 * (time.process_time() - start))
    probabilities = model.predict_proba(inputs, fhe="simulate")
    return {
        "eval_ms": median(times[1:]),  # the first call also expands the keys
        "error": float(np.abs(probabilities - expected).max()),
        "changed_labels": int(np.sum(probabilities.argmax(1) != expected.argmax(1))),
        "key_bytes": len(circuit.client.evaluation_keys.serialize()),
        "request_bytes": len(request.serialize()),
    }


def main(name: str, folder: str, calls: str) -> None:
    stem, (samples, inputs, labels), trees = Path(folder, name), load_table(), {}
    if name == "forest":
        kind, clear = encrypted.RandomForestClassifier, RandomForestClassifier(TREES, max_depth=DEPTH, random_state=0)
        for number, member in enumerate(clear.fit(samples, labels).estimators_):
            state = member.tree_.__getstate__()
            trees |= {f"nodes_{number}": state["nodes"], f"values_{number}": state["values"]}
        trees["depths"] = [member.get_depth() for member in clear.estimators_]
    else:
        kind, clear = encrypted.XGBClassifier, XGBClassifier(n_estimators=TREES, max_depth=DEPTH, n_jobs=1)
        clear.fit(samples, labels).get_booster().save_model(f"{stem}.model.json")
    expected = clear.predict_proba(inputs)
    np.savez(f"{stem}.npz", samples=samples, labels=labels, inputs=inputs, expected=expected, **trees)

    model = kind.from_sklearn_model(clear, samples, n_bits=BITS)
    model.compile(samples)
    stem.with_suffix(".json").write_text(json.dumps(measure(model, inputs, expected, int(calls))))


if __name__ == "__main__":
    main(*sys.argv[1:])
