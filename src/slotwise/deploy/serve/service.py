"""A server for many clients: their keys under a memory cap, and the workers that they share."""

from __future__ import annotations

import itertools
import secrets
import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from slotwise.deploy.format import messages
from slotwise.deploy.format.envelope import Kind, open_envelope, sealed_size
from slotwise.deploy.format.programs import ProgramWithWeights
from slotwise.deploy.serve.lanes import StoredValues
from slotwise.deploy.serve.pool import Pool
from slotwise.errors import Error, InputError

_OVERHEAD = 1 << 14  # bytes for each client, beside its keys
_GRACE = 2.0  # seconds for which keys that were never used are safe

# Text for keys that were uploaded to memory. Bytes for those from a data folder, so that no URL can name them.
Handle = str | bytes


class UnknownKeysError(Error):
    """They were never uploaded, or have made room for others."""

    def __init__(self) -> None:
        super().__init__("the server does not hold these keys", "Their owner must upload them again.")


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
    """Holds the evaluation keys that fit in memory, and drops the least recently used to make room for others."""

    def __init__(self, program: ProgramWithWeights, pool: Pool, key_memory: int, held: Sequence[bytes] | None) -> None:
        """With public arguments that are `held` here, as `serialize_public` gives them, clients give none."""
        self.bundle, self.pool, self.reader = program.bundle, pool, messages.CallReader(program.bundle, pool.sizes)
        self.holds_public, self._held = held is not None, held or ()
        self.largest_keys = sealed_size(self.bundle.format, pool.sizes.keys)
        # The keys are kept as they came, for a worker that replaces another, and each worker expands them.
        each = _OVERHEAD + self.largest_keys + pool.size * program.executable.key_memory
        self.capacity = key_memory // each
        if not self.capacity:
            raise InputError(
                f"one client's keys take {each / 2**20:.1f} MiB, and the cap is {key_memory / 2**20:g}",
                "Raise --key-memory, or use fewer workers.",
            )
        self._entries: OrderedDict[Handle, _Entry] = OrderedDict()  # the least recently used first
        self._numbers, self._lock = itertools.count(), threading.RLock()

    @property
    def clients(self) -> int:
        """How many clients have their keys in memory."""
        return len(self._entries)

    def measure_call(self, with_kept: bool) -> int:
        """Returns the most bytes of a call."""
        return messages.largest_call_size(self.bundle, self.pool.sizes, not self.holds_public, with_kept)

    def check_keys(self, keys: bytes) -> bytes:
        """Returns the fingerprint of evaluation keys, which must be whole and for this program."""
        envelope = open_envelope(keys, Kind.EVALUATION_KEYS).require(self.bundle.fingerprint)
        envelope.require_sizes(self.pool.sizes.keys)
        return envelope.key

    def open_call(self, key: bytes, message: bytes) -> messages.Call:
        return messages.open_call(self.bundle, key, message, self._held)

    def add(self, keys: bytes) -> str:
        """Keeps the keys, and returns a handle that nobody can guess. Fingerprints are public, so they would not do."""
        self._admit(handle := secrets.token_urlsafe(24), keys)
        return handle

    def drop(self, handle: Handle) -> None:
        with self._lock:
            if entry := self._entries.pop(handle, None):
                self.pool.clients.discard(entry.number)

    def run(self, handle: str, message: bytes) -> bytes:
        with self._using(handle) as entry:
            return self.pool.run(entry.number, entry.keys, self.open_call(entry.fingerprint, message), {})

    def run_kept(
        self, handle: bytes, read_keys: Callable[[], bytes], call: messages.Call, stored: StoredValues
    ) -> bytes:
        """Runs a call for a client of the data folder, whose keys are read if they are not in memory."""
        while True:
            if handle not in self._entries:
                self._admit(handle, read_keys())
            try:
                with self._using(handle) as entry:
                    return self.pool.run(entry.number, entry.keys, call, stored)
            except UnknownKeysError:
                continue  # they were dropped just now

    def _admit(self, handle: Handle, keys: bytes) -> None:
        fingerprint = self.check_keys(keys)
        with self._lock:
            if handle in self._entries:
                return
            now = time.monotonic()
            if len(self._entries) >= self.capacity:
                idle = (each for each, held in self._entries.items() if not held.users and held.safe_until <= now)
                if (oldest := next(idle, None)) is None:
                    raise FullError("the server has no room for more keys just now", "Try again in a moment.")
                self.drop(oldest)
            entry = self._entries[handle] = _Entry(next(self._numbers), keys, fingerprint, now + _GRACE)
            self.pool.clients.add(entry.number)

    @contextmanager
    def _using(self, handle: Handle) -> Iterator[_Entry]:
        with self._lock:
            if (entry := self._entries.get(handle)) is None:
                raise UnknownKeysError
            self._entries.move_to_end(handle)
            entry.users, entry.safe_until = entry.users + 1, 0
        try:
            yield entry
        finally:
            with self._lock:
                entry.users -= 1
