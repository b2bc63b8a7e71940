"""Keeps a forked child from waiting for a thread that only its parent has.

Use a `ForkSafeLock` in place of `threading.Lock` or `RLock`. Keep whatever a child cannot share with its parent, such
as a worker or a pool of connections, in a `PerProcess`:

    self._lock, self._http = ForkSafeLock(), PerProcess[httpx.Client]()
    with self._lock:
        self._http.get(open_http).send(...)
"""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Callable
from typing import Generic, TypeVar

T = TypeVar("T")


def register_at_fork(**hooks: Callable[[], object]) -> None:
    """Calls `os.register_at_fork`, on a system that forks."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(**hooks)


class ForkSafeLock:
    """A reentrant lock that is free in a forked child, unless the thread that forked holds it."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        _LOCKS.add(self)

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, *_: object) -> None:
        self._lock.release()

    def _free_in_child(self) -> None:
        if self._lock.acquire(blocking=False):
            self._lock.release()
        else:
            self._lock = threading.RLock()


class PerProcess(Generic[T]):
    """A value that each process makes for itself. A child never uses its parent's, nor finalizes it before it must."""

    def __init__(self) -> None:
        self._values: dict[int, T] = {}

    def get(self, make: Callable[[], T]) -> T:
        """Returns this process's value, which `make` gives if there is none. Threads must hold a lock around this."""
        if (process := os.getpid()) not in self._values:
            self._values[process] = make()
        return self._values[process]

    def discard(self) -> None:
        self._values.pop(os.getpid(), None)


_LOCKS = weakref.WeakSet[ForkSafeLock]()


def _free_locks() -> None:
    for lock in _LOCKS:
        lock._free_in_child()


register_at_fork(after_in_child=_free_locks)
