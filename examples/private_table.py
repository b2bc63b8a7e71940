"""Filters, groups and ranks a private table: a clinic encrypts its patients, and a server answers without seeing them.

The table is scikit-learn's copy of the diabetes data of B. Efron, T. Hastie, I. Johnstone and R. Tibshirani.
"""

from __future__ import annotations

import argparse
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from rich.console import Console
from sklearn.datasets import load_diabetes

import slotwise as sw

ROWS = 442
COLUMNS = (
    sw.Secret(ROWS, "int64", (18, 90)),  # age in years
    sw.Secret(ROWS, "int64", (0, 1)),  # sex
    sw.Secret(ROWS, "float32", (10, 60)),  # body mass index
    sw.Secret(ROWS, "int64", (0, 400)),  # a measure of how far the disease went in a year
)
DECADES = [18, 30, 40, 50, 60, 70, 90]


def survey(age: np.ndarray, sex: np.ndarray, mass: np.ndarray, progress: np.ndarray) -> tuple[np.ndarray, ...]:
    obese = mass >= 30
    patients = np.bincount(sex[obese], minlength=2)
    totals = np.bincount(sex[obese], progress[obese], minlength=2)
    return patients, totals, np.histogram(age, DECADES)[0], np.median(age)


def load_table() -> list[np.ndarray]:
    data = load_diabetes(scaled=False)
    age, sex, mass = data.data.T[:3]
    return [column.astype(spec.dtype) for column, spec in zip((age, sex - 1, mass, data.target), COLUMNS, strict=True)]


def run_survey(backend: str, console: Console) -> bool:
    """Runs the survey with a separate client and server, and returns whether every answer is NumPy's."""
    with tempfile.TemporaryDirectory() as folder:
        # Whoever asks the questions compiles them, from the columns' ranges alone.
        program = sw.compile(survey, *COLUMNS, backend=backend)
        program.save(for_server := Path(folder, "survey.program"))
        program.save_bundle(for_clinic := Path(folder, "survey.bundle"))

        client, table = sw.load(for_clinic).client(), load_table()
        keys, request = client.evaluation_keys(), client.encrypt(*table)
        server = sw.load(for_server).server(keys)

    start = time.perf_counter()
    result = server.run(request)
    seconds = time.perf_counter() - start

    patients, totals, by_decade, median = answers = client.decrypt(result)
    is_exact = all(map(np.array_equal, answers, survey(*table)))
    console.print(f"Obese patients of each sex: {patients}, with a mean progress of {np.round(totals / patients, 1)}")
    console.print(f"Patients by age, from under 30 to 70 and over: {by_decade}")
    console.print(f"Median age: {median}")
    console.print(f"Keys {len(keys) / 1e6:.0f} MB, request {len(request) / 1e6:.0f} MB, server {seconds:.1f} s.")
    console.print("Every answer is NumPy's." if is_exact else "The answers differ from NumPy's.")
    return is_exact


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", default="lattigo", choices=["lattigo", "seal"])
    try:
        sys.exit(not run_survey(parser.parse_args().backend, Console(highlight=False, markup=False)))
    except sw.Error as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
