"""Runs workloads under many fresh keys, and holds their noise against the models. Exits 1 if one falls short.

python -m benchmarks.fresh_keys [SUITE_OR_CASE ...] [--backend lattigo] [--keys 200]

Each key gets a new random input, the all-lowest and the all-highest. Without names, the workloads are those that
`versus.py` times.
"""

from __future__ import annotations

import argparse
import sys

import numpy as np

from benchmarks.versus import ENTRIES
from slotwise.compiler.parameters.ckks_noise import bound_noise
from slotwise.compiler.parameters.ckks_scenarios import SampledScenario
from slotwise.compiler.parameters.ckks_trace import CircuitTrace
from slotwise.compiler.parameters.integer_noise import noise_budget
from slotwise.runtime.backends import find_backend
from tests.support.case import Array, Case
from tests.support.suites import SUITES, build, describe_mismatch, run_unrounded, select


def check(name: str, case: Case, backend: str, keys: int) -> bool:
    corners = [[np.full(a.shape, getattr(a, end), a.dtype) for a in case.arguments] for end in ("low", "high")]
    program, library = build(case, backend=backend), find_backend(backend).capabilities
    session, circuit = program._with_weights.runner.open_session(), program._with_weights.compiled.circuit
    function, parameters = circuit.function, circuit.parameters
    if parameters.scheme == "ckks":
        rows = [*corners, *(case.draw(seed) for seed in range(SampledScenario.draws - len(corners)))]
        trace = CircuitTrace(function, SampledScenario(function, circuit.tables, rows))
        bound = bound_noise(trace, parameters, library)[0]
    else:
        bound = 2 ** -noise_budget(function, parameters, library)

    def noise(inputs: list[Array]) -> float:
        if parameters.scheme != "ckks":
            return 2 ** -session.measure_noise_budget()
        return float(np.abs(run_unrounded(program, *inputs)[0] - case.expected(inputs)[0]).max())

    failures, worst = 0, 0.0
    for key in range(keys):
        session.renew_keys()
        for inputs in (case.draw(key), *corners):
            result = program(*inputs)
            failures, worst = failures + bool(describe_mismatch(case, inputs, result)), max(worst, noise(inputs))
    print(
        f"{name:22} {failures} wrong of {3 * keys}; the largest noise is {worst / bound:.0%} of its bound", flush=True
    )
    return not failures and worst < bound


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(ENTRIES))
    parser.add_argument("--backend", default="lattigo")
    parser.add_argument("--keys", type=int, default=200)
    args = parser.parse_args()
    cases = select(SUITES, args.names)
    held = [check(key.partition("/")[2], make(), args.backend, args.keys) for key, make in cases.items()]
    return 0 if all(held) else 1


if __name__ == "__main__":
    sys.exit(main())
