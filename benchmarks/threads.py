"""Times evaluations on Lattigo with one thread and with several. Exits 1 if the threads fall short.

python -m benchmarks.threads [SUITE_OR_CASE ...] [--threads 2]
"""

from __future__ import annotations

import argparse
import sys
import time

import numpy as np

from slotwise.runtime.session import Session
from tests.support.case import Case
from tests.support.suites import SUITES, admit, build, select

NOISE = 1.1  # by which threads may be slower
LEAST_GAINS = dict.fromkeys(["matmul_64", "lenet", "recurrence"], 1.7)
ROUNDS, SECONDS = 9, 2.0  # the least of each, for one workload
PATIENCE = 60  # seconds, after which no more rounds start


def compare(name: str, case: Case, threads: int) -> bool:
    """A time is the median of alternating rounds."""
    inner = (program := build(case, backend="lattigo"))._with_weights
    sessions = [Session(inner.executable, inner.backend.library, count) for count in (1, threads)]
    vectors, late = inner.runner.prepare(admit(program, case.draw(0)))
    rounds, start = [], time.perf_counter()
    while time.perf_counter() - start < (SECONDS if len(rounds) >= ROUNDS else PATIENCE):
        rounds.append([session.run(vectors, late)[1].eval_ms for session in sessions])
    one, several = np.median(rounds, axis=0)
    holds = one / several >= LEAST_GAINS.get(name, 1 / NOISE)
    print(f"{name:22} {one:8.3g} {several:8.3g} {one / several:5.2f}x{'' if holds else '  too slow'}", flush=True)
    return holds


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=["tensors", "loops"])
    parser.add_argument("--threads", type=int, default=2)
    args = parser.parse_args()
    held = [compare(key.partition("/")[2], make(), args.threads) for key, make in select(SUITES, args.names).items()]
    return 0 if all(held) else 1


if __name__ == "__main__":
    sys.exit(main())
