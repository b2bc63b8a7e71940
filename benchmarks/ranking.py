"""Times comparisons, sorts and quantiles, with a client that has only the bundle. Exits 1 if a result is wrong.

python -m benchmarks.ranking [JOB ...]

The server has one thread. Its time is the best of two calls.
"""

from __future__ import annotations

import argparse
import sys
import time
from collections.abc import Callable

from benchmarks.processes import run_apart
from tests.support.case import Case
from tests.support.jobs import RANKINGS
from tests.support.suites import build, describe_mismatch, select
from tests.support.unusual_inputs import load_bundle


def measure(name: str, make: Callable[[], Case]) -> bool:
    program = build(case := make())
    client, times, faults = load_bundle(program).client(), [], []
    server = program.server(keys := client.evaluation_keys())
    for inputs in map(case.draw, range(2)):
        request, start = client.encrypt(*inputs), time.perf_counter()
        result = server.run(request)
        times.append(time.perf_counter() - start)
        faults.append(describe_mismatch(case, inputs, client.decrypt(result)))
    stats = program.stats
    print(
        f"{name:16} {stats['scheme']:4} ring {stats['ring_degree']:5}  depth {stats['depth']:2}  "
        f"compile {stats['compile_s']:4.1f} s  server {min(times):6.2f} s  "
        f"request {len(request) / 1e6:5.1f} MB  keys {len(keys) / 1e6:4.0f} MB",
        *filter(None, faults),
        flush=True,
    )
    return not any(faults)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=["jobs"])
    jobs = select({"jobs": RANKINGS}, parser.parse_args().names)
    results = [run_apart(measure, key.partition("/")[2], make) for key, make in jobs.items()]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
