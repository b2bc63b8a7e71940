"""What the classifier examples share: the comparison with the clear model, and the command line."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import slotwise as sw


class Matches(NamedTuple):
    """For each row that was tried, whether it got the clear model's label."""

    simulated: list[bool]
    encrypted: list[bool]


def compare_labels(
    program: sw.Program,
    label: Callable[[Any], int],
    rows: np.ndarray,
    labels: np.ndarray,
    encrypted: int,
    simulated: int | None,
) -> Matches:
    """Compares the program's labels with the clear model's. A row that is refused counts as a different label.

    The first `encrypted` rows are run encrypted. The first `simulated` rows are simulated, or all if that is None.
    """

    def agrees(run: Callable[[np.ndarray], Any], number: int) -> bool:
        try:
            return bool(label(run(rows[number])) == labels[number])
        except sw.Error as error:
            print(f"Row {number} is refused: {error.cause}")
            return False

    print(f"Compiled. An encrypted row should take about {program.stats['predicted_ms']:,.0f} ms on one thread.")
    numbers = range(len(rows))
    return Matches(
        [agrees(program.simulate, n) for n in numbers[:simulated]], [agrees(program, n) for n in numbers[:encrypted]]
    )


def run_example(example: Callable[[str, int], Matches], description: str) -> None:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--backend", default="lattigo", choices=["lattigo", "seal", "simulate"])
    parser.add_argument("--rows", type=int, default=5, help="how many held-out rows to encrypt")
    arguments = parser.parse_args()
    if arguments.rows < 0:
        parser.error("--rows cannot be negative")
    try:
        matches = example(arguments.backend, arguments.rows)
    except sw.Error as error:
        sys.exit(str(error))
    for way, each in zip(("Simulated", f"On {arguments.backend}"), matches, strict=True):
        print(f"{way}: {sum(each)} of {len(each)} held-out rows get the clear model's label.")
    if np.mean(matches.simulated) < 0.99:
        sys.exit("Fewer than 99 in 100 labels agree.")
