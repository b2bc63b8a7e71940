"""Runs many random programs through a client that has only the bundle, on unusual inputs. Exits 1 on a wrong result.

python -m benchmarks.random_programs [--first SEED] [--count N] [--backend seal] [--most-ms MS]
"""

from __future__ import annotations

import argparse
import sys
import traceback
from collections import Counter

from tests.support.unusual_inputs import judge_random_program


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--count", type=int, default=2000)
    parser.add_argument("--backend", default="lattigo")
    parser.add_argument("--most-ms", type=float, default=float("inf"), help="a slower program runs in the clear")
    args = parser.parse_args()
    outcomes: Counter[str] = Counter()
    for seed in range(args.first, args.first + args.count):
        try:
            found = judge_random_program(seed, args.backend, args.most_ms)
        except Exception:  # one broken program must not hide the others
            traceback.print_exc(limit=-3, file=sys.stdout)
            found = Counter(["faults"])
        print(seed, ", ".join(f"{count} {name}" for name, count in found.items()), flush=True)
        outcomes += found
    print(*(f"{count:6} {name}" for name, count in sorted(outcomes.items())), sep="\n")
    return 1 if outcomes["faults"] else 0


if __name__ == "__main__":
    sys.exit(main())
