"""A lane is a place where calls run, one at a time. Its worker is replaced when it is lost, and gets each key once."""

from __future__ import annotations

import sys
from collections.abc import Callable, Container, Sequence
from contextlib import suppress
from typing import Protocol

import msgspec

from slotwise.base.frames import Part
from slotwise.deploy.serve import host
from slotwise.errors import Error, WorkerLostError
from slotwise.runtime.process import Process
from slotwise.runtime.sides import Sizes

TRIES = 3


class Worker(Protocol):
    """A `Host`, wherever it is. Making one does not wait for it, so that it can be closed while it starts."""

    def ask(self, request: bytes, parts: Sequence[Part] = ()) -> list[bytes]: ...

    def close(self) -> None: ...


class LocalWorker:
    def __init__(self) -> None:
        # It imports slotwise from where this process did, and none of the user's own code.
        code = "import sys; sys.path[:] = sys.argv[1:]; from slotwise.deploy.serve.host import main; main()"
        self._process = Process("worker", [sys.executable, "-c", code, *sys.path], {"OPENBLAS_NUM_THREADS": "1"})

    def ask(self, request: bytes, parts: Sequence[Part] = ()) -> list[bytes]:
        return host.answered(self._process.ask(request, parts))

    def close(self) -> None:
        self._process.close()


class Lane:
    def __init__(self, start: Callable[[], Worker], program: bytes, threads: int) -> None:
        self._start, self._program, self._threads = start, program, threads
        self._worker: Worker | None = None
        self._clients: set[int] = set()

    def load(self) -> Sizes:
        """Starts a worker, if there is none."""
        if self._worker is None:
            self._clients, self._worker = set(), self._start()
            try:
                self._sizes = msgspec.json.decode(self._ask(host.LOAD, self._threads, self._program)[0], type=Sizes)
            except Error:
                self.close()
                raise
        return self._sizes

    def admit(self, client: int, keys: bytes) -> None:
        self.load()
        if client not in self._clients:
            self._ask(host.ADD, client, keys)
            self._clients.add(client)

    def keep_only(self, clients: Container[int]) -> None:
        with suppress(WorkerLostError):
            for client in [each for each in self._clients if each not in clients]:
                self._clients.discard(client)
                self._ask(host.DROP, client)

    def run_once(self, client: int, keys: bytes, *call: Part) -> bytes:
        self.admit(client, keys)
        return self._ask(host.RUN, client, *call)[0]

    def run(self, client: int, keys: bytes, *call: Part) -> bytes:
        for _ in range(TRIES - 1):
            with suppress(WorkerLostError):
                return self.run_once(client, keys, *call)
        return self.run_once(client, keys, *call)

    def close(self) -> None:
        worker, self._worker = self._worker, None
        if worker:
            worker.close()

    def _ask(self, request: bytes, number: int, *parts: Part) -> list[bytes]:
        if not (worker := self._worker):
            raise WorkerLostError("the worker was closed", "Try again.")
        try:
            return worker.ask(request, [b"%d" % number, *parts])
        except BaseException as error:
            if isinstance(error, WorkerLostError) or not isinstance(error, Error):
                self.close()
            raise
