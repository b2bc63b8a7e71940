"""Compiles and saves jobs of real sizes, and two of them with a tenth of the rows too. Exits 1 if one falls short.

python -m benchmarks.scale [JOB ...]

Ten times the rows may take ten times the time and the memory. Each result is checked in the clear.
"""

from __future__ import annotations

import argparse
import resource
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import slotwise as sw
from benchmarks.processes import run_apart
from tests.support import jobs
from tests.support.case import Case
from tests.support.suites import build, describe_mismatch, select

TENTHS = {
    "public_table": partial(jobs.public_table, 10_000, 384),
    "secret_table": partial(jobs.secret_table, 5_000, 128),
}


def measure(name: str, make: Callable[[], Case]) -> tuple[float, float, bool]:
    """Returns the seconds, the bytes that the process grew by, and whether the result is right."""
    case, _ = make(), sw.compile  # importing the compiler is not measured
    samples, resident = case.samples(), measure_resident()
    start = time.process_time()
    program = build(case, samples=samples)
    with tempfile.TemporaryDirectory() as folder:
        program.save(Path(folder, "program"))
        program.save_bundle(Path(folder, "bundle"))
    seconds, peak = time.process_time() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    fault = describe_mismatch(case, inputs := case.draw(0), program.simulate(*inputs))
    counts = " ".join(f"{stat}={program.stats[stat]}" for stat in ("ring_degree", "depth", "input_ciphertexts"))
    print(f"{name:22} {seconds:5.1f} s {peak / 1e6:5.0f} MB  {counts}", fault or "", flush=True)
    return seconds, peak - resident, not fault


def measure_resident() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=["jobs"])
    held = True
    for key, make in select({"jobs": jobs.JOBS}, parser.parse_args().names).items():
        seconds, memory, is_right = run_apart(measure, name := key.partition("/")[2], make)
        held &= is_right
        if name in TENTHS:
            fewer_seconds, less_memory, is_right = run_apart(measure, "  a tenth of the rows", TENTHS[name])
            longer, larger = seconds / fewer_seconds, memory / less_memory
            print(f"  ten times the rows take {longer:.1f} times as long, and {larger:.1f} times the memory")
            held &= is_right and max(longer, larger) <= 10
    return 0 if held else 1


if __name__ == "__main__":
    sys.exit(main())
