"""The workers of a service. Each has a deadline at work and is pinged while idle, and is replaced if it fails."""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

from slotwise.deploy.format.messages import Call
from slotwise.deploy.serve.lanes import Lane, StoredValues, retry_lost, start_local_worker
from slotwise.errors import BackendError, Error, WorkerHungError

T = TypeVar("T")

_PING_INTERVAL, _PING_TIMEOUT = 1.0, 10.0  # in seconds
_LOAD_TIMEOUT = 600.0  # at least, since loading goes by the size of the program and not by the time of a call
_LATE = 0.2  # the share of its deadline after which a worker shows as hung


class StoppingError(BackendError):
    """The server is ending. Once it is back, the same request may succeed."""


@dataclass(eq=False)
class _SupervisedLane:
    """A lane, and what is known of its health."""

    lane: Lane
    late_at: float = math.inf
    replaced: int = 0  # the lane's losses when it last answered

    def is_lost(self) -> bool:
        return not self.lane.is_alive() or self.lane.losses > self.replaced


class Pool:
    """Runs calls on a fixed number of local workers. Any number of threads may use it."""

    def __init__(self, program: bytes, size: int, threads: int, timeout: float) -> None:
        """A worker that has not answered after `timeout` seconds is killed. None runs before `start`."""
        self.size, self._timeout = size, timeout
        self.clients: set[int] = set()  # the workers free the keys and the stored values of all others
        self._lanes = [_SupervisedLane(Lane(start_local_worker, program, threads)) for _ in range(size)]
        self._idle, self._freed, self._closed = [*self._lanes], threading.Condition(), threading.Event()

    def start(self) -> None:
        for supervised in self._lanes:
            self.sizes = supervised.lane.load()
            threading.Thread(target=self._supervise, args=[supervised], daemon=True).start()

    def run(self, client: int, keys: bytes, call: Call, stored: StoredValues) -> bytes:
        """Returns the result from the next free worker. If that hangs, its replacement has one try."""
        with self._freed:
            self._freed.wait_for(lambda: self._idle)
            supervised = self._idle.pop(0)

        def attempt() -> bytes:
            return self._watch(supervised, self._timeout, partial(supervised.lane.run_once, client, keys, call, stored))

        try:
            with suppress(WorkerHungError):
                return retry_lost(attempt)
            return retry_lost(attempt)
        except WorkerHungError as error:
            raise BackendError(error.cause, "If it was only slow, give the server a longer --worker-timeout.") from None
        except BackendError:
            if self._closed.is_set():
                raise StoppingError("the server is stopping", "Try again once it is back.") from None
            raise
        finally:
            self._give_back(supervised)

    def report_health(self) -> dict[str, object]:
        hung = sum(each.late_at < time.monotonic() for each in self._lanes)
        lost = sum(each.is_lost() for each in self._lanes)
        counts = {"hung": hung, "lost": lost, "replaced": sum(each.replaced for each in self._lanes)}
        return {"status": "degraded" if hung or lost else "ok", "workers": self.size, **counts}

    def close(self) -> None:
        """Kills the workers, even in the midst of a call, and starts no more."""
        self._closed.set()
        for supervised in self._lanes:
            supervised.lane.close()

    def _watch(self, supervised: _SupervisedLane, timeout: float, request: Callable[[float], T]) -> T:
        supervised.lane.load(max(self._timeout, _LOAD_TIMEOUT))
        supervised.late_at = time.monotonic() + _LATE * timeout
        try:
            supervised.lane.keep_only(self.clients, timeout)
            supervised.lane.load(max(self._timeout, _LOAD_TIMEOUT))  # that may have found it lost
            reply = request(timeout)
        finally:
            supervised.late_at = math.inf
        supervised.replaced = supervised.lane.losses
        return reply

    def _supervise(self, supervised: _SupervisedLane) -> None:
        while not self._closed.wait(_PING_INTERVAL):
            with self._freed:
                if supervised not in self._idle:
                    continue
                self._idle.remove(supervised)
            try:
                with suppress(Error):  # it shows as lost, until a later round has replaced it
                    self._watch(supervised, min(self._timeout, _PING_TIMEOUT), supervised.lane.ping)
            finally:
                self._give_back(supervised)

    def _give_back(self, supervised: _SupervisedLane) -> None:
        with self._freed:
            self._idle.append(supervised)
            self._freed.notify()
