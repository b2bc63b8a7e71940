"""The suites of workloads, and how a workload is compiled and judged."""

from __future__ import annotations

import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tests.support.case import Case
from tests.support.numpy_cases import ARITHMETIC, FUNCTIONS
from tests.support.scalar_cases import IN_PLACE, SCALARS
from tests.support.workloads import LOOPS, TENSORS

Suites = Mapping[str, Mapping[str, Callable[[], Case]]]
SUITES: Suites = {
    "tensors": TENSORS,
    "loops": LOOPS,
    "scalars": SCALARS,
    "in_place": IN_PLACE,
    "arithmetic": ARITHMETIC,
    "functions": FUNCTIONS,
}
MAX_LOG_QP = {2048: 53, 4096: 106, 8192: 214, 16384: 430, 32768: 868, 65536: 1747}  # 128-bit, ternary secret
HOISTING = ("lattigo", "openfhe")


def build(case: Case, **options: Any) -> Any:
    """Compiles a case, from its MLIR if it has any."""
    import slotwise as sw

    options = {"tolerance": case.tolerance, **options, **case.options}
    if "samples" not in options:
        options["samples"] = case.samples()
    if case.mlir is None:
        kinds = [sw.Stored if a.stored else sw.Secret if a.secret else sw.Public for a in case.arguments]
        specs = [kind(a.shape, a.dtype, (a.low, a.high)) for kind, a in zip(kinds, case.arguments, strict=True)]
        return sw.compile(case.reference, *specs, **options)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "kernel.mlir")
        path.write_text(case.mlir)
        return sw.compile(path, **options)


def make_runner(program: Any, backend: str, threads: int) -> Any:
    """Returns a new runner of the program's circuit, with keys of its own and so many threads."""
    from slotwise.fresh_program import FreshProgram
    from slotwise.runtime.backends import find_backend

    return FreshProgram(program._with_weights.compiled, find_backend(backend), 0, threads).runner


def admit(program: Any, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Returns the inputs as the program's runner takes them, once it is clear that the result will be right."""
    inner = program._with_weights
    inner.check(arrays := [*inner.signature.fill(dict(enumerate(inputs)))[0].values()])
    return arrays


def run_unrounded(program: Any, *inputs: np.ndarray) -> list[np.ndarray]:
    """Returns the results as the library decrypts them, with their noise."""
    inner = program._with_weights
    outputs, _ = inner.runner.open_session().run(*inner.runner.prepare(admit(program, inputs)))
    return inner.executable.ports.unpack(outputs)


def describe_mismatch(case: Case, inputs: list[np.ndarray], result: Any) -> str | None:
    """Returns how the result differs from NumPy's, or None if it is right."""
    outputs, expected = result if isinstance(result, tuple) else (result,), case.expected(inputs)
    if [np.shape(o) for o in outputs] != [e.shape for e in expected]:
        return f"shapes {[np.shape(o) for o in outputs]}, not {[e.shape for e in expected]}"
    for got, want in zip(outputs, expected, strict=True):
        error = np.abs(np.asarray(got, np.float64) - want).max()
        if not error <= (case.tolerance if want.dtype.kind == "f" else 0):
            return f"off by {error:.3g}"
    return None


def is_secure(stats: Mapping[str, Any]) -> bool:
    return bool(not stats["secret_weight"] and stats["log_qp"] <= MAX_LOG_QP[stats["ring_degree"]])


def find_faults(case: Case, program: Any, backend: str) -> list[str]:
    """Runs the program, and returns each wrong result, each ceiling that it passes, and any insecure modulus."""
    stats = program.stats
    found = [describe_mismatch(case, inputs, program(*inputs)) for inputs in [case.draw(0), *case.corners()]]
    # Where rotations can be hoisted, more of them may be the faster choice.
    ceilings = {k: v for k, v in case.at_most.items() if k != "rotations" or backend not in HOISTING}
    found += [f"{key} {stats[key]} > {limit}" for key, limit in ceilings.items() if stats[key] > limit]
    if backend != "simulate" and not is_secure(stats):
        found.append(f"log QP {stats['log_qp']} is insecure at ring degree {stats['ring_degree']}")
    return [f for f in found if f]


def select(suites: Suites, wanted: list[str]) -> dict[str, Callable[[], Case]]:
    """Returns the cases that a command line names, as `suite`, `case` or `suite/case`."""
    every = {f"{suite}/{name}": make for suite, cases in suites.items() for name, make in cases.items()}
    for word in wanted:
        if not any(word in (key, *key.split("/")) for key in every):
            sys.exit(f"no suite or case is called {word}; the suites are {', '.join(suites)}")
    return {key: make for key, make in every.items() if {key, *key.split("/")} & set(wanted)}
