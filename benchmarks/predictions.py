"""Times each workload and job beside its `predicted_ms`. Exits 1 if one is wrong, or is off by more than 30%.

python -m benchmarks.predictions [SUITE_OR_CASE ...] [--backend seal] [--shipped]

A time is that of encrypting, evaluating and decrypting on one thread: the best of several runs, as in calibration.
A table of costs is measured first, into a temporary folder, so that the figures are the model's and not the machine's.
"""

from __future__ import annotations

import argparse
import os
import subprocess
import sys
import tempfile
import time

from tests.support.case import Case
from tests.support.jobs import JOBS
from tests.support.suites import SUITES, admit, build, describe_mismatch, make_runner, select

ERROR = 0.3
ROUNDS, SECONDS = 5, 1.5  # the least of each, unless a run is slow
SLOW_SECONDS = 20.0


def compare(name: str, case: Case, backend: str) -> bool:
    program, inputs = build(case, backend=backend), case.draw(0)
    runner = make_runner(program, backend, threads=1)
    results, first = runner.run(arrays := admit(program, inputs))
    fault = describe_mismatch(case, inputs, tuple(results[: len(case.expected(inputs))]))
    rounds, start = [first], time.perf_counter()
    while (seconds := time.perf_counter() - start) < SECONDS or (len(rounds) < ROUNDS and seconds < SLOW_SECONDS):
        rounds.append(runner.run(arrays)[1])
    predicted, times = program.stats["predicted_ms"], min(rounds, key=sum)
    error = predicted / sum(times) - 1
    parts = " ".join(f"{ms:9.2f}" for ms in times)
    print(f"{name:26} {predicted:9.2f} {sum(times):9.2f} {error:+6.0%} {parts}", fault or "", flush=True)
    return not fault and abs(error) <= ERROR


def compare_all(names: list[str], backend: str) -> bool:
    print(f"{'':26} {'predicted':>9} {'measured':>9} {'error':>6} {'encrypt':>9} {'evaluate':>9} {'decrypt':>9}")
    cases = ((key, make()) for key, make in select({**SUITES, "jobs": JOBS}, names).items())
    held = [
        compare(key.partition("/")[2], case, backend) for key, case in cases if backend in (case.backends or [backend])
    ]
    print(f"{sum(held)} of {len(held)} hold")
    return all(held)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=["tensors", "loops", "jobs"])
    parser.add_argument("--backend", default="lattigo")
    parser.add_argument("--shipped", action="store_true", help="predict from the table that comes with slotwise")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as cache:
        os.environ["SLOTWISE_CACHE"] = cache
        if not args.shipped:
            subprocess.run([sys.executable, "-m", "slotwise", "calibrate", "--backend", args.backend], check=True)
        return 0 if compare_all(args.names, args.backend) else 1


if __name__ == "__main__":
    sys.exit(main())
