"""Times evaluations on Lattigo under each path of the kernels. Exits 1 if a vector path falls short.

python -m benchmarks.kernels [SUITE_OR_CASE ...] [--least 1.5]

A gain is the scalar path's time over a vector path's. Paths that this processor lacks are left out.
"""

from __future__ import annotations

import argparse
import os
import statistics
import sys
from contextlib import suppress

import numpy as np

import slotwise as sw
from slotwise.runtime.session import Session
from tests.support.case import Case
from tests.support.suites import SUITES, admit, build, select

PATHS = ("scalar", "avx2", "avx512", "ifma")
ROUNDS = 15


def measure(case: Case) -> dict[str, float]:
    """Returns the milliseconds on each path, as the median of alternating rounds."""
    inner, sessions = (program := build(case, backend="lattigo"))._with_weights, {}
    for path in PATHS:
        os.environ["SLOTWISE_KERNELS"] = path  # each session starts an engine of its own
        with suppress(sw.Error):
            sessions[path] = Session(inner.executable, inner.backend.library)
    vectors, late = inner.runner.prepare(admit(program, case.draw(0)))
    rounds = [[session.run(vectors, late)[1].eval_ms for session in sessions.values()] for _ in range(ROUNDS)]
    return dict(zip(sessions, np.median(rounds, axis=0).tolist(), strict=True))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", default=["tensors", "loops"])
    parser.add_argument("--least", type=float, default=1.5, help="the least geometric mean of a path's gains")
    args, gains = parser.parse_args(), dict[str, list[float]]()
    for key, make in select(SUITES, args.names).items():
        times = measure(make())
        print(f"{key.partition('/')[2]:22}", *(f"{path} {ms:<7.3g}" for path, ms in times.items()), flush=True)
        for path in times.keys() - {"scalar"}:
            gains.setdefault(path, []).append(times["scalar"] / times[path])
    for path, each in gains.items():
        print(f"{path}: {statistics.geometric_mean(each):.2f}x, from {min(each):.2f}x to {max(each):.2f}x")
    return 0 if all(statistics.geometric_mean(each) >= args.least for each in gains.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
