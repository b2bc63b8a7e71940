"""Sums up the columns of a private table: the server sees neither the rows nor the statistics.

The table is scikit-learn's copy of the diabetes data of B. Efron, T. Hastie, I. Johnstone and R. Tibshirani.
"""

from __future__ import annotations

import argparse
import sys

import numpy as np
from rich.console import Console
from rich.table import Table
from sklearn.datasets import load_diabetes

import slotwise as sw

COLUMNS = {"age": 0, "body mass index": 2, "blood pressure": 3, "cholesterol": 4, "blood sugar": 9}
ROWS, TOLERANCE = 128, 0.01
STATISTICS = ("mean", "standard deviation", "covariance with age")


def statistics(table: np.ndarray) -> tuple[np.ndarray, ...]:
    mean = table.mean(axis=0)
    return mean, table.std(axis=0), ((table - mean) * (table - mean)[:, :1]).mean(axis=0)


def summarise(backend: str, console: Console) -> float:
    """Prints the statistics of an encrypted table, and returns their largest difference from NumPy's."""
    patients = load_diabetes(scaled=False).data[:, [*COLUMNS.values()]]
    private, public = patients[:ROWS], patients[ROWS:]

    # The compiler never sees the private table. Tables drawn from other patients show it what sizes to expect.
    random = np.random.default_rng(0)
    samples = [[random.choice(public, ROWS)] for _ in range(50)]
    spec = sw.Secret(private.shape, "float64")
    program = sw.compile(statistics, spec, samples=samples, backend=backend, tolerance=TOLERANCE)

    results = np.array(program(private))
    shown = Table("", *COLUMNS)
    for name, row in zip(STATISTICS, results, strict=True):
        shown.add_row(name, *(f"{value:.2f}" for value in row))
    error = float(np.abs(results - statistics(private)).max())
    console.print(shown, f"Of {ROWS} patients, on {backend}. NumPy's results differ by {error:.1e} at most.")
    return error


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", default="lattigo", choices=["lattigo", "seal", "simulate"])
    try:
        summarise(parser.parse_args().backend, Console(highlight=False))
    except sw.Error as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
