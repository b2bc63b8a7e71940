"""A server for one client, in this process."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

from numpy.typing import ArrayLike

from slotwise.deploy.batches import track_batches
from slotwise.deploy.format import messages
from slotwise.deploy.format.envelope import Bytes, Kind, open_envelope
from slotwise.deploy.format.programs import ProgramWithWeights
from slotwise.deploy.serve import cluster
from slotwise.deploy.serve.host import Host
from slotwise.deploy.serve.lanes import Lane, start_local_worker
from slotwise.deploy.serve.mapping import map_requests
from slotwise.errors import Error, InputError, caller, locating
from slotwise.runtime.workers.process import count_cores
from slotwise.runtime.workers.protocol import Worker


class Server:
    """What `Program.server` returns. It never sees the secret key."""

    def __init__(self, program: ProgramWithWeights, keys: bytes, threads: int) -> None:
        self._program, self._bundle, self._threads = program, program.bundle, _check_count("threads", threads)
        self._bundle.require_separate_sides()
        self._key = open_envelope(keys, Kind.EVALUATION_KEYS).require(self._bundle.fingerprint).key
        self._keys, self._lock = bytes(keys), threading.Lock()
        self._lanes: dict[int, Lane] = {}  # by process, because a forked child cannot share its parent's worker
        self._lane.admit(0, self._keys)
        self._reader = messages.CallReader(self._bundle, self._lane.load())

    def run(self, request: bytes | Sequence[bytes], *public: ArrayLike) -> bytes:
        """Evaluates the program on a request, or on a list of those of several parties, and the public arguments."""
        try:
            calls = messages.make_calls(self._bundle, request, public)
            with self._lock:
                results = [self._lane.run(0, self._keys, call) for call in track_batches(calls, "Evaluating")]
            return messages.seal_list(self._bundle, Kind.RESULT, self._key, results)
        except Error as error:
            error.locate(caller())  # only now, since walking the stack would show in the time of a small program
            raise

    def map(
        self, requests: Iterable[Any], *public: ArrayLike, workers: int | None = None, address: str | None = None
    ) -> list[bytes]:
        """Runs each request, in worker processes, and returns the results in order.

        Args:
            requests: Each as for `run`, or a tuple of one and public arguments of its own.
            workers: By default, as many as there are cores for.
            address: Of a Ray cluster, to run there.
        """
        with locating(caller()):
            if isinstance(requests, bytes | bytearray | str) or not isinstance(requests, Iterable):
                raise InputError("map takes a list of requests", "Use run for one.")
            groups = [self._defer_calls(number, each, public) for number, each in enumerate(requests)]
            calls = [call for group in groups for call in group]
            start: Callable[[], Worker] = start_local_worker
            room = max(count_cores() // self._threads, 1)
            if address is not None:
                start, room = cluster.join(address, self._threads)
            count, program = room if workers is None else _check_count("workers", workers), self._program.seal()
            lanes = [Lane(start, program, self._threads) for _ in calls[:count]]
            results = iter(map_requests(lanes, self._keys, calls))
            seal = partial(messages.seal_list, self._bundle, Kind.RESULT, self._key)
            return [seal([next(results) for _ in group]) for group in groups]

    def _defer_calls(self, number: int, given: Any, public: Sequence[ArrayLike]) -> list[Callable[[], messages.Call]]:
        """Returns what makes the call for each batch.

        They are checked now, so that a bad one costs no work. A lone one is not kept, to save the memory of public
        arguments that many requests share.
        """
        is_bytes = (isinstance(each, Bytes) for each in given) if isinstance(given, tuple) else ()
        requests, arguments = (given, public) if all(is_bytes) else (given[0], given[1:])
        make = partial(messages.make_calls, self._bundle, requests, arguments)
        try:
            for call in (calls := make()):
                self._reader.read(self._key, call)
        except Error as error:
            error.cause = f"request {number}: {error.cause}"
            raise
        return [partial(calls.__getitem__, at) for at in range(len(calls))] if len(calls) > 1 else [lambda: make()[0]]

    @property
    def _lane(self) -> Lane:
        if (process := os.getpid()) not in self._lanes:
            self._lanes[process] = Lane(partial(Host, self._program), b"", self._threads)
        return self._lanes[process]


def _check_count(name: str, given: object) -> int:
    if not isinstance(given, int) or given < 1:
        raise InputError(f"{name} cannot be {given!r}", "Give a positive integer.")
    return int(given)
