"""Times the layout search's programs beside the baseline's. Exits 1 if one is slower or wrong.

python -m benchmarks.layouts [SUITE_OR_CASE ...] [--backend seal]
"""

from __future__ import annotations

import argparse
import sys
import time

from tests.support.case import Case
from tests.support.suites import SUITES, admit, build, describe_mismatch, make_runner, select

NOISE = 1.1  # by which the search may be slower than the baseline
ROUNDS, SECONDS = 5, 2.0  # the least of each, for one workload


def compare(name: str, case: Case, backend: str) -> bool:
    """A time is that of encrypting, evaluating and decrypting: the best of alternating rounds, as in calibration."""
    programs = [build(case, backend=backend, layouts=layouts) for layouts in ("search", "propagate")]
    inputs = case.draw(0)
    faults = [fault for program in programs if (fault := describe_mismatch(case, inputs, program(*inputs)))]
    inputs = admit(programs[0], inputs)
    runners = [make_runner(each, backend, threads=1) for each in programs]
    rounds, start = [], time.perf_counter()
    while len(rounds) < ROUNDS or time.perf_counter() - start < SECONDS:
        rounds.append([sum(runner.run(inputs)[1]) for runner in runners])
    ours, baseline = map(min, zip(*rounds, strict=True))
    faults += ["slower"] * (ours > NOISE * baseline)
    rotations = " / ".join(str(program.stats["rotations"]) for program in programs)
    print(
        f"{name:22} {ours:8.1f} {baseline:9.1f} {baseline / ours:6.1f}x  {rotations:10} {'; '.join(faults)}".rstrip(),
        flush=True,
    )
    return not faults


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=["tensors", "loops"])
    parser.add_argument("--backend", default="seal")
    args = parser.parse_args()
    print(f"{'':22} {'search':>8} {'baseline':>9} {'gain':>7}  rotations")
    held = [compare(key.partition("/")[2], make(), args.backend) for key, make in select(SUITES, args.names).items()]
    return 0 if all(held) else 1


if __name__ == "__main__":
    sys.exit(main())
