"""Times one bootstrap in the engine and in Lattigo's own evaluator. Exits 1 if the engine falls short.

python -m benchmarks.bootstrap [SIZE ...] [--least 2.5 4.5]

Both get the parameters that the compiler chooses for a deep recurrence on so many values. It needs Go, and Lattigo
takes 12 GB of memory for all 32768 slots.
"""

from __future__ import annotations

import argparse
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import slotwise as sw
from slotwise.fhe.capabilities import LIBRARIES
from slotwise.runtime.workers.descriptions import describe_spec
from tests.support.checks import samples
from tests.support.numpy_cases import recurrence

ENGINE = Path(__file__).parents[1] / "engine"


def run_go_benchmark(name: str, parameters: str) -> list[float]:
    """Returns the seconds of each of its parts, as the mean of three bootstraps. Each side has a process of its own."""
    command = ["go", "test", "./fhe", "-run=^$", f"-bench=^Benchmark{name}$", "-benchtime=3x"]
    environment = os.environ | {"SLOTWISE_BENCHMARK_PARAMETERS": parameters, "GOGC": "25"}
    printed = subprocess.run(command, cwd=ENGINE, env=environment, stdout=subprocess.PIPE, text=True, check=True).stdout
    return [float(nanoseconds) / 1e9 for nanoseconds in re.findall(r"(\d+) ns/op", printed)]


def compare(size: int, least: list[float]) -> bool:
    specs = [sw.Secret((size,), "float32", (0, 1))] * 2
    spec = sw.compile(recurrence, *specs, samples=samples(specs, 8))._with_weights.executable.spec
    parameters = json.dumps(describe_spec(spec, LIBRARIES["lattigo"])["parameters"])
    (theirs,), ours = (run_go_benchmark(name, parameters) for name in ("LattigosBootstrap", "OurBootstrap"))
    primes = len(spec.parameters.primes) + len(spec.parameters.bootstrapping.upper)
    cells = [f"{seconds:.2f} | {theirs / seconds:.1f}x" for seconds in ours]
    print(f"| {size} | {primes} | {theirs:.1f} |", " | ".join(cells), "|", flush=True)
    return all(theirs / seconds >= ratio for seconds, ratio in zip(ours, least, strict=True))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sizes", nargs="*", type=int, default=[64, 32768])
    parser.add_argument("--least", nargs=2, type=float, default=[2.5, 4.5], help="the ratios on one thread and on two")
    args = parser.parse_args()
    print("| Slots | Primes | Lattigo, s | One thread, s | Ratio | Two threads, s | Ratio |\n" + "|---" * 7 + "|")
    held = [compare(size, args.least) for size in args.sizes]
    return 0 if all(held) else 1


if __name__ == "__main__":
    sys.exit(main())
