"""Times the compiler, and checks each result in the clear. Exits 1 if one is slow, large or wrong.

python -m benchmarks.compile_time [SUITE_OR_CASE ...] [--backend seal]
"""

from __future__ import annotations

import argparse
import resource
import sys
import time
from collections.abc import Callable
from functools import partial, reduce
from itertools import pairwise

import numpy as np

import slotwise  # noqa: F401 (so that importing it is not timed)
from benchmarks.large_loops import LARGE_LOOPS
from benchmarks.processes import run_apart
from tests.support.case import Case
from tests.support.suites import build, describe_mismatch, select
from tests.support.workloads import LOOPS, TENSORS, Builder, weights

# The widths of dense layers with squares between them. Twenty such layers need the largest ring, which SEAL lacks.
NETWORKS = {"base": [128] * 3, "wide": [1280] * 3, "deep": [128] * 21}


def network(widths: list[int]) -> Case:
    b = Builder((widths[0],))
    x, matrices = "%arg0", [weights(k, m, n, fan_in=4 * n) for k, (n, m) in enumerate(pairwise(widths))]
    for k, matrix in enumerate(matrices):
        x = b.dense(b.square(x) if k else x, matrix, np.full(len(matrix), 0.25))
    return b.done(x, lambda x: reduce(lambda v, w: w @ (v * v) + 0.25, matrices[1:], matrices[0] @ x + 0.25))


SUITES: dict[str, dict[str, Callable[[], Case]]] = {
    "loops": LOOPS,
    "large_loops": LARGE_LOOPS,
    "tensors": TENSORS,
    "networks": {name: partial(network, widths) for name, widths in NETWORKS.items()},
}
SECONDS = {"loops": 2.0, "large_loops": 20.0, "tensors": 10.0}
MOST_BYTES = 2 << 30


def measure(key: str, backend: str) -> tuple[float, bool]:
    suite, name = key.split("/")
    case = SUITES[suite][name]()
    samples, start = case.samples(), time.perf_counter()
    program = build(case, backend="lattigo" if suite == "networks" else backend, samples=samples)
    seconds, inputs = time.perf_counter() - start, case.draw(0)
    memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    faults = [
        describe_mismatch(case, inputs, program.simulate(*inputs)),
        suite in SECONDS and seconds >= SECONDS[suite] and "too slow",
        suite == "tensors" and memory > MOST_BYTES and "too large",
    ]
    counts = " ".join(f"{stat}={program.stats[stat]}" for stat in ("ring_degree", "depth", "rotations"))
    print(f"{name:26} {seconds:5.2f} s {memory >> 20:5} MB  {counts}", *filter(None, faults), flush=True)
    return seconds, not any(faults)


def size(name: str) -> int:
    return sum(a * b for a, b in pairwise(NETWORKS[name]))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(SUITES))
    parser.add_argument("--backend", default="seal")
    args = parser.parse_args()
    measured = {key: run_apart(measure, key, args.backend) for key in select(SUITES, args.names)}
    held = all(holds for _, holds in measured.values())
    for name in list(NETWORKS)[1:]:
        if {"networks/base", f"networks/{name}"} <= measured.keys():
            longer = measured[f"networks/{name}"][0] / measured["networks/base"][0]
            larger = size(name) / size("base")
            print(f"{name}: {longer:.1f} times as long, for {larger:.1f} times the weights")
            held &= longer <= larger
    return 0 if held else 1


if __name__ == "__main__":
    sys.exit(main())
