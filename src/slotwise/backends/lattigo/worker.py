"""The Python end of the worker process, which holds the keys for as long as the program lives."""

from __future__ import annotations

import os
import subprocess
import tempfile
import weakref
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO

import numpy as np

from slotwise.arrays import Array
from slotwise.backends.circuit import Circuit, Times, Traffic
from slotwise.backends.lattigo.build import worker_for
from slotwise.backends.lattigo.emit import WEIGHTS, go_sources, write_weights
from slotwise.backends.lattigo.wire import read_table, write_table
from slotwise.errors import BackendError


class LattigoSession:
    def __init__(self, circuit: Circuit, threads: int = 1, timed: bool = False) -> None:
        self._parameters, threads = circuit.parameters, min(threads, _cores())
        worker = worker_for(go_sources(circuit, timed))
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 (it lives as long as the process)
        with tempfile.TemporaryDirectory() as folder:
            write_weights(circuit, Path(folder))
            try:
                self._process = subprocess.Popen(
                    [
                        worker,
                        "-weights",
                        Path(folder, WEIGHTS),
                        "-encoding-budget",
                        str(circuit.encoding_budget()),
                        "-threads",
                        str(threads),
                    ],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=self._log,
                    start_new_session=True,  # Ctrl-C at a prompt must not cost the keys
                    env=os.environ | {"GOMAXPROCS": str(threads)},
                )
            except OSError as error:
                raise BackendError(
                    f"cannot start the Lattigo worker: {error}", f"Delete {worker} and try again."
                ) from None
            self._stop = weakref.finalize(self, _stop, self._process, self._log, os.getpid())
            self._ask(b"", [], 1)

    def run(self, vectors: Sequence[Array], late_tables: Mapping[int, Array]) -> tuple[list[Array], Times]:
        words, times = self._ask(b"r", [np.stack(vectors), *late_tables.values()], 2)
        t = self._parameters.plain_modulus
        outputs = np.where(words > t // 2, words - t, words) if t else words.view("<f8")
        return list(outputs), Times(*(times[0] / 1e6).tolist())

    def traffic(self) -> Traffic:
        return Traffic(*self._ask(b"t", [], 1)[0][0].tolist())

    def laps(self) -> list[float]:
        """Only a `timed` session has any."""
        return [nanoseconds / 1e6 for nanoseconds in self._ask(b"l", [], 1)[0][0].tolist()]

    def noise_budget(self) -> float:
        return float(self._ask(b"n", [], 1)[0].view("<f8")[0, 0])

    def renew_keys(self) -> None:
        self._ask(b"k", [], 1)

    def _ask(self, request: bytes, tables: Sequence[Array], answers: int) -> list[Array]:
        process = self._process
        assert process.stdin and process.stdout
        try:
            process.stdin.write(request)
            for table in tables:
                write_table(process.stdin, table, self._parameters)
            process.stdin.flush()
            return [read_table(process.stdout) for _ in range(answers)]
        except (EOFError, OSError):
            status = process.wait()
            self._log.seek(0)
            said = self._log.read(500).decode(errors="replace").strip()
            self._stop()
            raise BackendError(
                f"the Lattigo worker stopped with status {status}{f': {said}' if said else ''}",
                "If the machine ran out of memory, free some. The next call starts a new worker, with new keys.",
            ) from None
        except BaseException:
            # An answer that is half read would be taken for the next one's.
            self._stop()
            raise


def _cores() -> int:
    """Threads poll for work, so more of them than cores would only get in each other's way."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _stop(process: subprocess.Popen[bytes], log: IO[bytes], owner: int) -> None:
    if os.getpid() == owner:
        process.kill()
        process.wait()
    for stream in (process.stdin, process.stdout, log):
        with suppress(OSError):
            assert stream
            stream.close()
