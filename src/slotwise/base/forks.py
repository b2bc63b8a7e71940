"""Keeps a forked child from waiting for a thread that only its parent has.

Use a `ForkSafeLock` in place of `threading.Lock` or `RLock`. Keep whatever a child cannot share with its parent, such
as a worker or a pool of connections, in a `PerProcess`:

    self._lock, self._http = ForkSafeLock(), PerProcess[httpx.Client]()
    with self._lock:
        self._http.get(open_http).send(...)
"""

from __future__ import annotations

import importlib._bootstrap
import os
import sys
import threading
import weakref
from collections.abc import Callable
from functools import cached_property
from typing import Generic, TypeVar

T = TypeVar("T")


def register_at_fork(**hooks: Callable[[], object]) -> None:
    """Calls `os.register_at_fork`, on a system that forks."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(**hooks)


def make_fork_barrier() -> threading.RLock:
    """Returns a lock that a fork waits for. Make one for a module, and hold it only for a moment."""
    lock = threading.RLock()
    register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)
    return lock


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
    """A value that each process makes for itself. A child leaves its parent's alone."""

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
    _forget_unfinished_imports()
    if sys.version_info < (3, 12):
        _free_cached_properties()


def _forget_unfinished_imports() -> None:
    """Lets the child import again what another thread was importing, as a first call does. It would wait for ever."""
    locks = getattr(importlib._bootstrap, "_module_locks", {})
    for name, reference in [*locks.items()]:
        if getattr(reference(), "owner", None) not in (None, threading.get_ident()):
            del locks[name]
            if getattr(getattr(sys.modules.get(name), "__spec__", None), "_initializing", False):
                del sys.modules[name]


def _free_cached_properties() -> None:
    """Until Python 3.12 each has one lock for all objects, which a thread holds while it computes the value."""
    modules = [module for name, module in [*sys.modules.items()] if name.startswith("slotwise.")]
    classes = {each for module in modules for each in vars(module).values() if isinstance(each, type)}
    for member in (each for owner in classes for each in vars(owner).values() if isinstance(each, cached_property)):
        vars(member)["lock"] = threading.RLock()


register_at_fork(after_in_child=_free_locks)
