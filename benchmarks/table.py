"""Prints the ring, the times and the sizes of each workload on each backend, as a Markdown table.

python -m benchmarks.table [SUITE_OR_CASE ...]
"""

from __future__ import annotations

import argparse
import sys

import numpy as np

from tests.support.case import Case
from tests.support.suites import SUITES, admit, build, describe_mismatch, select

RUNS = 9


def cells(case: Case, backend: str) -> list[str]:
    program, inputs = build(case, backend=backend), case.draw(0)
    if fault := describe_mismatch(case, inputs, program(*inputs)):
        sys.exit(f"wrong on {backend}: {fault}")
    runner = program._with_weights.runner
    times = np.median([runner.run(admit(program, inputs))[1] for _ in range(RUNS)], axis=0)
    traffic = runner.open_session().traffic
    figures = [times[1], times.sum(), traffic.key_bytes / 1e6, traffic.upload_bytes / 1e6]
    return [str(program.stats["ring_degree"]), *(f"{figure:.{2 if figure < 10 else 3}g}" for figure in figures)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=["loops", "tensors"])
    cases = select(SUITES, parser.parse_args().names)
    print("| Workload | Backend | Ring | Evaluation, ms | Round trip, ms | Keys, MB | Upload, MB |")
    print("|---" * 7 + "|")
    for key, make in cases.items():
        for name, backend in ((f"`{key.partition('/')[2]}`", "lattigo"), ("", "seal")):
            print("|", " | ".join([name, backend, *cells(make(), backend)]), "|", flush=True)


if __name__ == "__main__":
    main()
