"""A server for many clients: their keys under a memory cap, and the lanes that they share."""

from __future__ import annotations

import itertools
import secrets
import threading
import time
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from queue import SimpleQueue

from numpy.typing import ArrayLike

from slotwise.deploy.format import messages
from slotwise.deploy.format.envelope import Kind, open_envelope, sealed_size
from slotwise.deploy.format.programs import ProgramWithWeights
from slotwise.deploy.serve.lanes import Lane, start_local_worker
from slotwise.errors import Error, InputError

_OVERHEAD = 1 << 14  # bytes for each client, beside its keys
_GRACE = 2.0  # seconds for which keys that were never used are safe


class UnknownKeysError(Error):
    """They were never uploaded, or have made room for others."""


class FullError(Error):
    """All the room for keys is in use."""


@dataclass
class _Entry:
    number: int
    keys: bytes
    fingerprint: bytes
    safe_until: float
    users: int = 0


class Service:
    def __init__(
        self,
        program: ProgramWithWeights,
        workers: int,
        threads: int,
        key_memory: int,
        public: Sequence[ArrayLike] | None = None,
    ) -> None:
        """With `public` arguments of its own, clients give none."""
        self.bundle, self.workers, self.holds_public = program.bundle, workers, public is not None
        self.bundle.require_separate_sides()
        self._held = [] if public is None else messages.serialize_public(self.bundle, public)
        sealed = program.seal()
        self._lanes = [Lane(start_local_worker, sealed, threads) for _ in range(workers)]
        self._idle: SimpleQueue[Lane] = SimpleQueue()
        for lane in self._lanes:
            self._sizes = lane.load()
            self._idle.put(lane)
        self.largest_keys = sealed_size(self.bundle.format, self._sizes.keys)
        self.largest_call = messages.largest_call_size(self.bundle, self._sizes, with_public=public is None)
        # The keys are kept as they came, for a worker that replaces another, and each worker expands them.
        each = _OVERHEAD + self.largest_keys + workers * program.executable.key_memory
        self.capacity = key_memory // each
        if not self.capacity:
            self.close()
            raise InputError(
                f"one client's keys take {each / 2**20:.1f} MiB, and the cap is {key_memory / 2**20:g}",
                "Raise --key-memory, or use fewer workers.",
            )
        self._entries: OrderedDict[str, _Entry] = OrderedDict()  # the least recently used first
        self._numbers, self._lock = itertools.count(), threading.Lock()

    @property
    def clients(self) -> int:
        return len(self._entries)

    def add(self, keys: bytes) -> str:
        """Keeps the keys, and returns a handle that nobody can guess. Fingerprints are public, so they would not do."""
        envelope = open_envelope(keys, Kind.EVALUATION_KEYS).require(self.bundle.fingerprint)
        envelope.require_sizes(self._sizes.keys)
        with self._lock:
            now = time.monotonic()
            if len(self._entries) >= self.capacity:
                idle = (handle for handle, held in self._entries.items() if not held.users and held.safe_until <= now)
                if (oldest := next(idle, None)) is None:
                    raise FullError("the server has no room for more keys just now", "Try again in a moment.")
                del self._entries[oldest]
            entry = _Entry(next(self._numbers), keys, envelope.key, now + _GRACE)
            self._entries[handle := secrets.token_urlsafe(24)] = entry
        return handle

    def drop(self, handle: str) -> None:
        with self._lock:
            self._entries.pop(handle, None)

    def run(self, handle: str, message: bytes) -> bytes:
        with self._using(handle) as entry:
            call = messages.open_call(self.bundle, entry.fingerprint, message, self._held)
            lane = self._idle.get()
            try:
                with self._lock:
                    live = {held.number for held in self._entries.values()}
                lane.keep_only(live)
                return lane.run(entry.number, entry.keys, call)
            finally:
                self._idle.put(lane)

    def close(self) -> None:
        for lane in self._lanes:
            lane.close()

    @contextmanager
    def _using(self, handle: str) -> Iterator[_Entry]:
        with self._lock:
            if (entry := self._entries.get(handle)) is None:
                raise UnknownKeysError("the server does not hold these keys", "Upload them again.")
            self._entries.move_to_end(handle)
            entry.users, entry.safe_until = entry.users + 1, 0
        try:
            yield entry
        finally:
            with self._lock:
                entry.users -= 1
