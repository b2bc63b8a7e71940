"""Times the compiler on the loop workloads, and checks each result in the clear. Exits 1 if one is slow or wrong.

python compile_time.py [NAME ...] [--backend seal]
"""

from __future__ import annotations

import argparse
import multiprocessing
import sys
import time

from check import build, select, wrong
from large_loops import LARGE_LOOPS
from workloads import LOOPS

import slotwise  # noqa: F401 (so that importing it is not timed)

SUITES = {"loops": LOOPS, "large_loops": LARGE_LOOPS}
LIMITS = {"loops": 2.0, "large_loops": 20.0}  # seconds
SHOWN = ("ring_degree", "depth", "rotations")


def measure(key: str, backend: str) -> bool:
    suite, name = key.split("/")
    case = SUITES[suite][name]()
    samples, start = case.samples(), time.perf_counter()
    program = build(case, backend=backend, samples=samples)
    seconds, inputs = time.perf_counter() - start, case.draw(0)
    fault = wrong(case, inputs, program.simulate(*inputs)) or (seconds >= LIMITS[suite] and "too slow")
    counts = " ".join(f"{stat}={program.stats[stat]}" for stat in SHOWN)
    print(f"{name:26} {seconds:5.2f} s of {LIMITS[suite]:2.0f}  {counts}  {fault or ''}".rstrip(), flush=True)
    return not fault


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(SUITES))
    parser.add_argument("--backend", default="seal")
    args = parser.parse_args()
    # Each gets a new process, so that none gains from what an earlier one has cached.
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        held = [pool.apply(measure, (key, args.backend)) for key in select(SUITES, args.names)]
    return 0 if all(held) else 1


if __name__ == "__main__":
    sys.exit(main())
