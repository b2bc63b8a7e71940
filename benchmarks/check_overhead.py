"""Times each program beside the same one without the proofs and checks for a client. Exits 1 if they cost too much.

python -m benchmarks.check_overhead [SUITE_OR_CASE ...] [--backend lattigo] [--most 1.2] [--longest SECONDS]

The cases must be NumPy functions. A time is that of encrypting, evaluating and decrypting.
"""

from __future__ import annotations

import argparse
import sys
import time
from statistics import geometric_mean

import slotwise as sw
from slotwise import api
from slotwise.compiler.approximate.demands import Rigor
from slotwise.compiler.frontends.numpy.trace import trace
from slotwise.compiler.like.options import SharedOptions
from slotwise.fresh_program import FreshProgram
from tests.support.case import Case
from tests.support.suites import SUITES, select

ROUNDS, SECONDS = 2, 2.0  # the least of each, for one workload


def build(case: Case, backend: str, rigor: Rigor) -> FreshProgram:
    specs = [(sw.Secret if a.secret else sw.Public)(a.shape, a.dtype, (a.low, a.high)) for a in case.arguments]
    return api.build(
        lambda: (trace(case.reference, specs), api.check_samples(case.samples(), specs)),
        SharedOptions(backend, tolerance=case.tolerance),
        rigor=rigor,
    )


def compare(name: str, case: Case, backend: str, longest: float) -> float:
    """Returns the ratio of the best times in alternating rounds, or of the predictions for a program that is slow."""
    programs = [build(case, backend, rigor) for rigor in (Rigor.PROVEN, Rigor.UNCHECKED)]
    times, inputs = [program.stats["predicted_ms"] for program in programs], case.draw(0)
    if is_measured := max(times) <= 1e3 * longest:
        arrays, rounds = [*programs[0].signature.fill(dict(enumerate(inputs)))[0].values()], []
        for program in programs:
            program.runner.open_session()
        start = time.perf_counter()
        while len(rounds) < ROUNDS or time.perf_counter() - start < SECONDS:
            rounds.append([sum(program.runner.run(arrays)[1]) for program in programs])
        times = [*map(min, zip(*rounds, strict=True))]
    notes = [f"{each.kind} witness" for each in programs[0].signature.checks.witnesses] + ["predicted"] * (
        not is_measured
    )
    print(f"{name:14} {times[0]:9.1f} {times[1]:9.1f} {times[0] / times[1]:6.2f}x  {', '.join(notes)}", flush=True)
    return float(times[0] / times[1])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=["functions"])
    parser.add_argument("--backend", default="lattigo")
    parser.add_argument("--most", type=float, default=1.2, help="the largest geometric mean of the ratios")
    parser.add_argument("--longest", type=float, default=60, help="a program that is predicted to be slower is not run")
    args = parser.parse_args()
    cases = {key.partition("/")[2]: make() for key, make in select(SUITES, args.names).items()}
    print(f"{'ms':14} {'with':>9} {'without':>9}")
    suited = (name for name, case in cases.items() if args.backend in (case.backends or [args.backend]))
    mean = geometric_mean(compare(name, cases[name], args.backend, args.longest) for name in suited)
    print(f"The geometric mean is {mean:.2f}.")
    return 0 if mean <= args.most else 1


if __name__ == "__main__":
    sys.exit(main())
