"""One call of a compiled program, with its client and its server in one place."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from slotwise.base.arrays import Array
from slotwise.compiler.circuit import Backend, Session, Times
from slotwise.compiler.compiled import Compiled
from slotwise.errors import InputError
from slotwise.runtime.simulate import SimulatedSession
from slotwise.signature import require_count


class Runner:
    """A compiled circuit on a backend, with the keys once they are made."""

    def __init__(self, compiled: Compiled, backend: Backend, compile_s: float, threads: int = 1) -> None:
        self.compiled, self.backend, self._threads = compiled, backend, threads
        self.stats: dict[str, Any] = {
            **compiled.circuit.parameters.stats(),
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
                self._sessions[os.getpid()] = self.backend.start(self.compiled.circuit, self._threads)
            return self._sessions[os.getpid()]

    def filled(self, arguments: Sequence[ArrayLike]) -> tuple[list[Array], int]:
        """As `Signature.filled`, for all the arguments."""
        signature = self.compiled.signature
        require_count(arguments, signature.specs)
        arrays, rows = signature.filled(dict(enumerate(arguments)))
        return [*arrays.values()], rows

    def admitted(self, arguments: Sequence[ArrayLike]) -> list[Array]:
        """The arguments, once it is clear that the result will be right for them."""
        self.check(arrays := self.filled(arguments)[0])
        return arrays

    def check(self, arguments: Sequence[Array], noise: bool = True) -> None:
        """Refuses arguments for which the polynomials, or the noise, could spoil the result."""
        if self.compiled.accuracy:
            self.compiled.accuracy.check(arguments)
        if noise and (guard := self.compiled.guard):
            circuit = self.compiled.circuit
            late = circuit.tables.given(circuit.interface.public(arguments))
            with np.errstate(all="ignore"):
                guard.check(arguments, SimulatedSession(circuit).run(circuit.interface.vectors(arguments), late)[0])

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
        circuit, signature, clock = self.compiled.circuit, self.compiled.signature, [time.perf_counter()]
        vectors = circuit.interface.vectors(arguments)
        clock.append(time.perf_counter())
        late = circuit.tables.given(circuit.interface.public(arguments))
        clock.append(time.perf_counter())
        outputs, times = session.run(vectors, late)
        start = time.perf_counter()
        results = circuit.interface.unpack(outputs)
        results = signature.typed(results if isinstance(session, SimulatedSession) else signature.rounded(results))
        in_python = 1e3 * np.array([*np.diff(clock), time.perf_counter() - start])
        return results, Times(*(in_python + times).tolist())
