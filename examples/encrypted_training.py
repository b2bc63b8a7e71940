"""Trains a logistic regression on a server that sees neither the rows, the labels nor the weights.

Each call is one step of gradient descent. The weights stay on the server in between. A ciphertext can go through only
so many multiplications, so the server renews the weights at each step, which is called bootstrapping and takes some
gigabytes of memory.

The table is scikit-learn's copy of the Wisconsin breast cancer data of W. Wolberg, W. Street and O. Mangasarian.
"""

from __future__ import annotations

import argparse
import sys
import time

import numpy as np
from rich.console import Console
from sklearn.datasets import load_breast_cancer
from sklearn.metrics import log_loss
from sklearn.model_selection import train_test_split

import slotwise as sw

ROWS, STEPS, RATE, TOLERANCE = 256, 4, 4.0, 0.02
COLUMNS = slice(20, 30)  # the worst of each measurement


def predict(weights: np.ndarray, rows: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-rows @ weights))


def descend(weights: np.ndarray, rows: np.ndarray, labels: np.ndarray) -> np.ndarray:
    return weights - RATE / ROWS * ((predict(weights, rows) - labels) @ rows)


def load_rows() -> list[np.ndarray]:
    """Returns the rows to train and to test on, between -1 and 1 and with a constant column, and their labels."""
    table, labels = load_breast_cancer(return_X_y=True)
    train, test, *labels = train_test_split(table[:, COLUMNS], labels, train_size=ROWS, random_state=0)
    scaled = (np.clip((rows - train.mean(0)) / (2 * train.std(0)), -1, 1) for rows in (train, test))
    return [*(np.column_stack([rows, np.full(len(rows), 0.5)]) for rows in scaled), *labels]


def train(steps: int, console: Console) -> tuple[float, float]:
    """Returns the accuracy on held-out rows, and the largest difference from weights that are trained in the clear."""
    rows, test_rows, labels, test_labels = load_rows()
    clear = np.zeros(rows.shape[1])
    program = sw.compile(
        descend,
        sw.State(clear.shape, "float64", (0, 0), calls=steps),
        sw.Stored(rows.shape, "float64", (-1, 1)),
        sw.Stored(ROWS, "int64", (0, 1)),
        tolerance=TOLERANCE,
    )
    client = program.client()
    server = program.server(client.evaluation_keys())
    server.store(client.encrypt(weights=clear, rows=rows, labels=labels))

    for step in range(1, steps + 1):
        start = time.perf_counter()
        server.run(client.encrypt())  # the server has every argument already
        seconds = time.perf_counter() - start
        weights, clear = client.decrypt(server.state()), descend(clear, rows, labels)
        chances, error = predict(weights, test_rows), float(np.abs(weights - clear).max())
        accuracy, loss = float(np.mean((chances > 0.5) == test_labels)), log_loss(test_labels, chances)
        console.print(f"Step {step}, {seconds:.0f} s: accuracy {accuracy:.1%}, loss {loss:.3f}, off by {error:.0e}")
    return accuracy, error


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=STEPS)
    try:
        train(parser.parse_args().steps, Console(highlight=False))
    except sw.Error as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
