"""A lane is a place where calls run, one at a time. Its worker is replaced when it is lost or hangs.

A worker gets each client's keys once, and each version of a stored value once. It holds no State: that comes with each
call, as `ledger.run_counted` arranges. So any lane can take any call, and take it again.

A `deadline` is in seconds, for each request to the worker: loading, the keys, a stored value or the evaluation. When it
passes, the worker and its engine are killed, and `WorkerHungError` is raised. Such a call is not tried again.
"""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Container, Mapping, Sequence
from contextlib import suppress
from typing import Any, Protocol, TypeVar

from slotwise.base.file_parts import FileParts
from slotwise.base.frames import Part
from slotwise.deploy.format.messages import Call
from slotwise.deploy.updates import StoredValue
from slotwise.errors import BackendError, Error, WorkerHungError, WorkerLostError
from slotwise.runtime.library import Sizes
from slotwise.runtime.workers.process import Process
from slotwise.runtime.workers.protocol import Reply, Worker

T = TypeVar("T")
StoredValues = Mapping[int, StoredValue]  # all that a client has stored, by the numbers of the arguments

NOTHING_STORED: StoredValues = {}
TRIES = 3


class LaneWorker(Worker, Protocol):
    def is_alive(self) -> bool: ...


def start_local_worker() -> LaneWorker:
    """Starts a `Host` in a child process, which imports slotwise from where this one did, and no code of the user's."""
    code = "import sys; sys.path[:] = sys.argv[1:]; from slotwise.deploy.serve.host import main; main()"
    return Process("worker", [sys.executable, "-c", code, *sys.path], {"OPENBLAS_NUM_THREADS": "1"})


def retry_lost(attempt: Callable[[], T]) -> T:
    """Returns what a lane's method does, and calls it again if the worker dies."""
    for _ in range(TRIES - 1):
        try:
            return attempt()
        except WorkerHungError:
            raise
        except WorkerLostError:
            continue
    return attempt()


class Lane:
    """A worker that is started on demand, and the keys and stored values that it has been given.

    One thread at a time may use it. Any thread may call `close` and `is_alive`, and read `losses` and `hangs`.
    """

    def __init__(self, start: Callable[[], LaneWorker], program: bytes, threads: int) -> None:
        """`start` gives a `Host`, and does not wait for it, so that it can be closed while it starts."""
        self._start, self._program, self._threads = start, program, threads
        self._worker: LaneWorker | None = None
        self._clients: dict[int, dict[int, int]] = {}  # the version of each stored value that the worker has
        self._lock, self._is_closed = threading.Lock(), False
        self.losses = self.hangs = 0  # the workers that it had to replace, and those of them that hung

    def is_alive(self) -> bool:
        """Returns whether it has a worker that runs. If not, its next request starts one."""
        if (worker := self._worker) and not worker.is_alive():
            self._discard(worker)
        return self._worker is not None

    def load(self, deadline: float | None = None) -> Sizes:
        """Starts a worker, if there is none."""
        if self._worker is None:
            with self._lock:
                if self._is_closed:
                    raise _closed_error()
                worker = self._worker = self._start()
            self._clients = {}
            try:
                self._sizes = Sizes(**self._ask("load", deadline, [self._program], threads=self._threads).fields)
            except Error:
                self._discard(worker)
                raise
        return self._sizes

    def ping(self, deadline: float | None = None) -> None:
        """Has the worker and its engine answer, so that one that hangs while idle is found."""
        self.load(deadline)
        self._ask("ping", deadline)

    def admit(
        self, client: int, keys: bytes, stored: StoredValues = NOTHING_STORED, deadline: float | None = None
    ) -> None:
        """Gives the worker what it lacks of a client's keys and stored values, and takes any others away."""
        self.load(deadline)
        if client not in self._clients:
            self._ask("add_keys", deadline, [keys], client=client)
            self._clients[client] = {}
        versions = self._clients[client]
        for number in [each for each in versions if each not in stored or stored[each].version != versions[each]]:
            self._ask("drop_stored", deadline, client=client, argument=number)
            del versions[number]
        for number, value in stored.items():
            if number not in versions:
                parts = value.ciphertexts
                parts, file = ((), vars(parts)) if isinstance(parts, FileParts) else (parts, None)
                self._ask("store", deadline, parts, client=client, argument=number, rows=value.rows, file=file)
                versions[number] = value.version

    def keep_only(self, clients: Container[int], deadline: float | None = None) -> None:
        """Frees the keys and the stored values of all other clients."""
        with suppress(WorkerLostError):
            for client in [each for each in self._clients if each not in clients]:
                del self._clients[client]
                self._ask("drop_keys", deadline, client=client)

    def run_once(
        self, client: int, keys: bytes, call: Call, stored: StoredValues = NOTHING_STORED, deadline: float | None = None
    ) -> bytes:
        self.admit(client, keys, stored, deadline)
        parts = [call.state, *call.requests, *call.public]
        return bytes(self._ask("run", deadline, parts, client=client, requests=len(call.requests)).parts[0])

    def run(
        self, client: int, keys: bytes, call: Call, stored: StoredValues = NOTHING_STORED, deadline: float | None = None
    ) -> bytes:
        return retry_lost(lambda: self.run_once(client, keys, call, stored, deadline))

    def close(self) -> None:
        """Ends the worker and any request to it, at once and for good."""
        with self._lock:
            worker, self._worker, self._is_closed = self._worker, None, True
        if worker:
            worker.close()

    def _discard(self, worker: LaneWorker, has_hung: bool = False) -> None:
        with self._lock:
            if self._worker is worker:
                self._worker, self.losses, self.hangs = None, self.losses + 1, self.hangs + has_hung
        worker.close()

    def _ask(self, request: str, deadline: float | None, parts: Sequence[Part] = (), **fields: Any) -> Reply:
        if not (worker := self._worker):
            raise _closed_error() if self._is_closed else WorkerLostError("the worker has stopped", "Try again.")
        hangs, timer = self.hangs, None
        if deadline is not None:
            timer = threading.Timer(min(deadline, threading.TIMEOUT_MAX), self._discard, (worker, True))
            timer.daemon = True
            timer.start()
        try:
            return worker.ask(request, parts, **fields)
        except BaseException as error:
            if isinstance(error, WorkerLostError) or not isinstance(error, Error):
                self._discard(worker)
            if self._is_closed and isinstance(error, Exception):
                raise _closed_error() from None
            if self.hangs > hangs:
                raise WorkerHungError(
                    f"the worker hung: it gave no answer within {deadline:g} s, and was killed",
                    "The next call starts a new one. If the program needs longer, give it more time.",
                ) from None
            raise
        finally:
            if timer:
                timer.cancel()


def _closed_error() -> BackendError:
    return BackendError("the server was closed", "Try again once it runs.")
