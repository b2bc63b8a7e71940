"""Takes a program from its arguments to its results, with its client and its server in one place."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from slotwise.base.arrays import Array
from slotwise.base.forks import ForkSafeLock, PerProcess
from slotwise.errors import InputError
from slotwise.executable import Executable
from slotwise.runtime import simulate
from slotwise.runtime.backends import Backend
from slotwise.runtime.session import Session, Times
from slotwise.runtime.workers.process import count_cores
from slotwise.signature import Signature

ComputeLateTables = Callable[[Sequence[Array]], Mapping[int, Array]]  # from the public arguments


class Runner:
    """An executable on a backend, with the keys once they are made. It takes arguments that are already checked."""

    def __init__(
        self,
        executable: Executable,
        signature: Signature,
        backend: Backend,
        compute_late_tables: ComputeLateTables,
        threads: int | None = None,
    ) -> None:
        """Without a number of `threads`, it uses every core."""
        self._executable, self._ports, self._signature = executable, executable.ports, signature
        self._backend, self._compute_late_tables, self._threads = backend, compute_late_tables, threads
        self._session, self._lock = PerProcess[Session](), ForkSafeLock()

    def open_session(self) -> Session:
        """Returns this process's session. The first call makes the keys and encodes the constants."""
        with self._lock:
            return self._session.get(
                lambda: Session(self._executable, self._backend.library, self._threads or count_cores())
            )

    def prepare(self, arguments: Sequence[Array]) -> tuple[list[Array], Mapping[int, Array]]:
        """Returns what a session runs on: the vectors to encrypt, and the late tables."""
        forms = self._signature.encode_all(arguments)
        return self._ports.pack_secrets(forms), self._compute_late_tables(self._ports.select_public(forms))

    def run(self, arguments: Sequence[Array]) -> tuple[list[Array], Times]:
        """Returns the results. The times include the work in Python: packing, the late tables and unpacking."""
        with self._lock:
            session = self.open_session()
            try:
                return self._run(session, arguments)
            except InputError:
                raise
            except BaseException:
                self._session.discard()
                raise

    def simulate(self, arguments: Sequence[Array]) -> list[Array]:
        return self._signature.cast_results(self._ports.unpack(self.simulate_slots(arguments)))

    def simulate_slots(self, arguments: Sequence[Array]) -> list[Array]:
        """Returns every slot of the outputs, computed in the clear."""
        return Session(self._executable, simulate.LIBRARY).run(*self.prepare(arguments))[0]

    def _run(self, session: Session, arguments: Sequence[Array]) -> tuple[list[Array], Times]:
        ports, signature, clock = self._ports, self._signature, [time.perf_counter()]
        vectors = ports.pack_secrets(forms := signature.encode_all(arguments))
        clock.append(time.perf_counter())
        late_tables = self._compute_late_tables(ports.select_public(forms))
        clock.append(time.perf_counter())
        outputs, times = session.run(vectors, late_tables)
        start = time.perf_counter()
        results = ports.unpack(outputs)
        results = signature.cast_results(
            results if self._backend.name == "simulate" else signature.round_results(results)
        )
        in_python = 1e3 * np.array([*np.diff(clock), time.perf_counter() - start])
        return results, Times(*(in_python + times).tolist())
