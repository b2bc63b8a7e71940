"""A lane is a place where calls run, one at a time. Its worker is replaced when it is lost, and gets each key once."""

from __future__ import annotations

import sys
from collections.abc import Callable, Container, Sequence
from contextlib import suppress
from typing import Any

from slotwise.base.frames import Part
from slotwise.deploy.format.messages import Call
from slotwise.errors import Error, WorkerLostError
from slotwise.runtime.library import Sizes
from slotwise.runtime.workers.process import Process
from slotwise.runtime.workers.protocol import Reply, Worker

TRIES = 3


def start_local_worker() -> Worker:
    """Starts a `Host` in a child process, which imports slotwise from where this one did, and no code of the user's."""
    code = "import sys; sys.path[:] = sys.argv[1:]; from slotwise.deploy.serve.host import main; main()"
    return Process("worker", [sys.executable, "-c", code, *sys.path], {"OPENBLAS_NUM_THREADS": "1"})


class Lane:
    def __init__(self, start: Callable[[], Worker], program: bytes, threads: int) -> None:
        """`start` gives a `Host`, and does not wait for it, so that it can be closed while it starts."""
        self._start, self._program, self._threads = start, program, threads
        self._worker: Worker | None = None
        self._clients: set[int] = set()

    def load(self) -> Sizes:
        """Starts a worker, if there is none."""
        if self._worker is None:
            self._clients, self._worker = set(), self._start()
            try:
                self._sizes = Sizes(**self._ask("load", [self._program], threads=self._threads).fields)
            except Error:
                self.close()
                raise
        return self._sizes

    def admit(self, client: int, keys: bytes) -> None:
        if self._worker is None or client not in self._clients:
            self.load()
            self._ask("add_keys", [keys], client=client)
            self._clients.add(client)

    def keep_only(self, clients: Container[int]) -> None:
        with suppress(WorkerLostError):
            for client in [each for each in self._clients if each not in clients]:
                self._clients.discard(client)
                self._ask("drop_keys", client=client)

    def run_once(self, client: int, keys: bytes, call: Call) -> bytes:
        self.admit(client, keys)
        reply = self._ask("run", [*call.requests, *call.public], client=client, requests=len(call.requests))
        return bytes(reply.parts[0])

    def run(self, client: int, keys: bytes, call: Call) -> bytes:
        for _ in range(TRIES - 1):
            with suppress(WorkerLostError):
                return self.run_once(client, keys, call)
        return self.run_once(client, keys, call)

    def close(self) -> None:
        worker, self._worker = self._worker, None
        if worker:
            worker.close()

    def _ask(self, request: str, parts: Sequence[Part] = (), **fields: Any) -> Reply:
        if not (worker := self._worker):
            raise WorkerLostError("the worker was closed", "Try again.")
        try:
            return worker.ask(request, parts, **fields)
        except BaseException as error:
            if isinstance(error, WorkerLostError) or not isinstance(error, Error):
                self.close()
            raise
