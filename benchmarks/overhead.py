"""Times what a deployment adds to the cryptography, on the default backend. Exits 1 if either figure falls short.

python -m benchmarks.overhead [SUITE_OR_CASE ...]

A server's overhead is the time of `server.run`, less that of the evaluation inside it, as the engine reports that. A
client's start is the CPU time of a new process that loads the bundle, draws a key and encrypts, with its engine's.
A shared machine slows down for seconds at a time, so a server's time is the best of its rounds, each a median.
"""

from __future__ import annotations

import argparse
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

from tests.support.case import Array
from tests.support.suites import SUITES, build, select

MOST_OVERHEAD_MS, MOST_START_S = 0.5, 0.6
ROUNDS, RUNS, STARTS = 15, 100, 8
CLIENT = "import slotwise as sw; sw.load('bundle').client().encrypt(*{})"


def time_server(program: Any, inputs: list[Array]) -> tuple[float, float, int]:
    """Returns the milliseconds of an evaluation and of the overhead, and the bytes that go in and out."""
    client = program.client()
    server, request = program.server(client.evaluation_keys()), client.encrypt(*inputs)
    engine, evaluations, calls = server._lane._worker._server, [], []
    evaluate = engine.evaluate

    def note_time(*arguments: Any) -> Any:
        evaluations.append((outputs := evaluate(*arguments)).ms)
        return outputs

    engine.evaluate = note_time
    for _ in range(ROUNDS * RUNS):
        start, result = time.perf_counter(), server.run(request)
        calls.append(1e3 * (time.perf_counter() - start))
    rounds = np.reshape([evaluations, np.subtract(calls, evaluations)], (2, ROUNDS, RUNS))
    evaluation, overhead = np.median(rounds, axis=2).min(axis=1)
    return evaluation, overhead, len(request) + len(result)


def time_client(program: Any, inputs: list[Array]) -> float:
    """Returns the median seconds of CPU. The first start writes the bytecode, which an installed package has."""

    def read_clock() -> float:
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    with tempfile.TemporaryDirectory() as folder:
        program.save_bundle(Path(folder, "bundle"))
        code, clock = CLIENT.format([each.tolist() for each in inputs]), [read_clock()]
        for _ in range(STARTS):
            subprocess.run(
                [sys.executable, "-c", code], cwd=folder, env=os.environ | {"PYTHONDONTWRITEBYTECODE": ""}, check=True
            )
            clock.append(read_clock())
    return float(median(np.diff(clock)[1:]))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", default=["dot_8"])
    print("| Workload | In and out, kB | Evaluation, ms | Overhead, ms | Client's start, s |\n|---|---|---|---|---|")
    held = []
    for key, make in select(SUITES, parser.parse_args().names).items():
        program, inputs = build(case := make()), case.draw(0)
        (evaluation, overhead, size), start = time_server(program, inputs), time_client(program, inputs)
        print(f"| `{key.partition('/')[2]}` | {size / 1e3:.0f} | {evaluation:.2f} | {overhead:.2f} | {start:.2f} |")
        held.append(overhead <= MOST_OVERHEAD_MS and start <= MOST_START_S)
    return 0 if all(held) else 1


if __name__ == "__main__":
    sys.exit(main())
