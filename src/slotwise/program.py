"""A compiled program, and how one call of it runs."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from slotwise.arrays import Array
from slotwise.backends.circuit import Backend, Session, Times
from slotwise.backends.simulate import SimulatedSession
from slotwise.errors import InputError, caller, located
from slotwise.pipeline import Compiled
from slotwise.specs import Spec, checked


class Program:
    """What `slotwise.compile` returns."""

    def __init__(self, runner: Runner) -> None:
        self._runner = runner

    @property
    def stats(self) -> Mapping[str, Any]:
        """The parameters and the operation counts, known without running anything."""
        return dict(self._runner.stats)

    def __call__(self, *arguments: ArrayLike) -> Any:
        """Encrypts, evaluates and decrypts. The first call makes the keys."""
        with located(caller()):
            return self._shaped(self._runner.run(self._runner.admitted(arguments))[0])

    def simulate(self, *arguments: ArrayLike) -> Any:
        """Runs the same slot circuit in the clear."""
        with located(caller()):
            return self._shaped(self._runner.simulate(self._runner.approximable(arguments)))

    def _shaped(self, results: list[Array]) -> Any:
        return tuple(results) if self._runner.compiled.returns_tuple else results[0]


def checked_arguments(arguments: Sequence[ArrayLike], specs: Sequence[Spec], of: str = "") -> list[Array]:
    if len(arguments) != len(specs):
        raise InputError(
            f"the program takes {len(specs)} arguments, but the count{of} is {len(arguments)}",
            "Give one array for each argument, secret or public.",
        )
    pairs = enumerate(zip(arguments, specs, strict=True))
    return [checked(f"arg{number}{of}", argument, spec) for number, (argument, spec) in pairs]


class Runner:
    """A compiled circuit on a backend, with the keys once they are made."""

    def __init__(self, compiled: Compiled, backend: Backend, compile_s: float, threads: int = 1) -> None:
        self.compiled, self._backend, self._threads = compiled, backend, threads
        parameters = compiled.circuit.parameters
        self.stats: dict[str, Any] = {
            "scheme": parameters.scheme,
            "ring_degree": parameters.ring_degree,
            "log_qp": parameters.log_qp,
            "secret_weight": parameters.secret_weight,
            "depth": compiled.depth,
            **compiled.circuit.counts(),
            "compile_s": compile_s,
            "predicted_ms": compiled.predicted_ms,
        }
        # By process, because a forked child cannot share its parent's worker.
        self._sessions: dict[int, Session] = {}
        self._lock = threading.RLock()

    def session(self) -> Session:
        """Builds, makes the keys and encodes the constants, if that is not done yet."""
        with self._lock:
            if os.getpid() not in self._sessions:
                self._sessions[os.getpid()] = self._backend.start(self.compiled.circuit, self._threads)
            return self._sessions[os.getpid()]

    def approximable(self, arguments: Sequence[ArrayLike]) -> list[Array]:
        """The arguments, once it is clear that the result would be right for them if there were no noise."""
        arrays = checked_arguments(arguments, self.compiled.specs)
        if self.compiled.accuracy:
            self.compiled.accuracy.check(arrays)
        return arrays

    def admitted(self, arguments: Sequence[ArrayLike]) -> list[Array]:
        """The arguments, once it is clear that the result will be right for them."""
        arrays = self.approximable(arguments)
        if guard := self.compiled.guard:
            circuit = self.compiled.circuit
            late = circuit.tables.given(circuit.interface.public(arrays))
            with np.errstate(all="ignore"):
                guard.check(arrays, SimulatedSession(circuit).run(circuit.interface.vectors(arrays), late)[0])
        return arrays

    def run(self, arguments: Sequence[Array]) -> tuple[list[Array], Times]:
        with self._lock:
            session = self.session()
            try:
                return self._run(session, arguments)
            except InputError:
                raise
            except BaseException:
                del self._sessions[os.getpid()]
                raise

    def simulate(self, arguments: Sequence[Array]) -> list[Array]:
        return self._run(SimulatedSession(self.compiled.circuit), arguments)[0]

    def _run(self, session: Session, arguments: Sequence[Array]) -> tuple[list[Array], Times]:
        circuit, clock = self.compiled.circuit, [time.perf_counter()]
        vectors = circuit.interface.vectors(arguments)
        clock.append(time.perf_counter())
        late = circuit.tables.given(circuit.interface.public(arguments))
        clock.append(time.perf_counter())
        outputs, times = session.run(vectors, late)
        start = time.perf_counter()
        results = list(map(_typed, circuit.interface.unpack(outputs), self.compiled.result_dtypes))
        in_python = 1e3 * np.array([*np.diff(clock), time.perf_counter() - start])
        return results, Times(*(in_python + times).tolist())


def _typed(values: Array, dtype: np.dtype[Any]) -> Array:
    """An integer wraps to its type here, as it would have all along in NumPy or MLIR."""
    if dtype.kind != "f":
        values = (np.rint(values) if values.dtype.kind == "f" else values).astype(np.int64)
    return np.asarray(values & 1 if dtype.kind == "b" else values).astype(dtype)
