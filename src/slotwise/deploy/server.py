"""A server for one client, in this process."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

from numpy.typing import ArrayLike

from slotwise.base.forks import ForkSafeLock, PerProcess
from slotwise.deploy.batches import track_batches
from slotwise.deploy.format import messages
from slotwise.deploy.format.envelope import Bytes, Envelope, Kind, open_envelope
from slotwise.deploy.format.programs import ProgramWithWeights
from slotwise.deploy.format.states import count_calls
from slotwise.deploy.ledger import (
    MemoryLedger,
    export_state,
    identify_call,
    require_calls_left,
    require_kept_result,
    run_counted,
    store_states,
)
from slotwise.deploy.serve import cluster
from slotwise.deploy.serve.host import Host
from slotwise.deploy.serve.lanes import Lane, LaneWorker, StoredValues, retry_lost, start_local_worker
from slotwise.deploy.serve.mapping import map_requests
from slotwise.deploy.updates import open_updates, read_update
from slotwise.errors import Error, InputError, UnsupportedError, caller, locating
from slotwise.runtime.workers.process import count_cores


class Server:
    """What `Program.server` returns. It never sees the secret key."""

    def __init__(self, program: ProgramWithWeights, keys: bytes, threads: int) -> None:
        self._program, self._bundle, self._threads = program, program.bundle, _check_count("threads", threads)
        self._bundle.require_separate_sides()
        self._key = open_envelope(keys, Kind.EVALUATION_KEYS).require(self._bundle.fingerprint).key
        self._keys, self._lock, self._lanes = bytes(keys), ForkSafeLock(), PerProcess[Lane]()
        self._stored: StoredValues = {}
        self._ledger = MemoryLedger()
        self._lane.admit(0, self._keys)
        self._reader = messages.CallReader(self._bundle, self._lane.load())

    def store(self, request: bytes | Sequence[bytes]) -> None:
        """Keeps the Stored and State arguments of a request, or of a list of them, in place of any earlier values.

        It also takes what `state` returned, which keeps its count of calls.
        """
        with locating(caller()):
            store_envelopes(self, open_updates(request))

    def state(self) -> bytes:
        """Returns the current value of the States, for `Client.decrypt` or for `store`."""
        with locating(caller()), self._lock:
            return export_state(self._reader, self._key, self._ledger)

    def run(self, request: bytes | Sequence[bytes], *public: ArrayLike) -> bytes:
        """Evaluates the program on a request, or on a list of those of several parties, and the public arguments.

        The results replace the States. A call that is sent again counts once.
        """
        try:
            calls = messages.make_calls(self._bundle, request, public)
            with self._lock:
                results = [*map(self._run_call, track_batches(calls, "Evaluating"))]
            return messages.seal_list(self._bundle, Kind.RESULT, self._key, results)
        except Error as error:
            error.locate(caller())  # only now, since walking the stack would show in the time of a small program
            raise

    def map(
        self, requests: Iterable[Any], *public: ArrayLike, workers: int | None = None, address: str | None = None
    ) -> list[bytes]:
        """Runs each request, in worker processes, and returns the results in order.

        Each worker gets the Stored arguments once. With a State, the calls run one after another in this process.

        Args:
            requests: Each as for `run`, or a tuple of one and public arguments of its own.
            workers: By default, as many as there are cores for.
            address: Of a Ray cluster, to run there.
        """
        with locating(caller()):
            if isinstance(requests, bytes | bytearray | str) or not isinstance(requests, Iterable):
                raise InputError("map takes a list of requests", "Use run for one.")
            most = None if workers is None else _check_count("workers", workers)
            with self._lock:
                groups = [self._defer_calls(number, each, public) for number, each in enumerate(requests)]
                calls, stored = [call for group in groups for call in group], self._stored
                if self._ledger.read():
                    return self._run_in_order(calls, address)
            start: Callable[[], LaneWorker] = start_local_worker
            room = max(count_cores() // self._threads, 1)
            if address is not None:
                start, room = cluster.join(address, self._threads)
            program = self._program.seal()
            lanes = [Lane(start, program, self._threads) for _ in calls[: most or room]]
            results = iter(map_requests(lanes, self._keys, stored, calls))
            seal = partial(messages.seal_list, self._bundle, Kind.RESULT, self._key)
            return [seal([next(results) for _ in group]) for group in groups]

    def __reduce__(self) -> str:
        way_out = "Use server.map for other processes, or make another with program.server."
        raise UnsupportedError("a server cannot be pickled or copied", way_out, caller())

    def _run_call(self, call: messages.Call) -> bytes:
        run = partial(self._lane.run, 0, self._keys, stored=self._stored)
        return run_counted(self._reader, self._key, self._ledger, call, run)

    def _run_in_order(self, calls: Sequence[Callable[[], messages.Call]], address: str | None) -> list[bytes]:
        """Runs calls that each need the state of the one before. If one would be refused, none is run."""
        if address is not None:
            raise InputError(
                "each call needs the state that the one before leaves, so a cluster cannot share them out",
                "Leave out the address, and they run in order here.",
            )
        identities, results = [identify_call(self._reader, self._key, call()) for call in calls], {}
        for number, identity in enumerate(identities):
            if (found := self._ledger.find(identity)) is not None:
                with _naming_request(number):
                    results[identity] = require_kept_result(found)
        counted = count_calls(self._reader.open_state(self._key, self._ledger.read()))
        require_calls_left(self._bundle.signature, counted, len({*identities} - results.keys()))
        for identity, call in track_batches([*zip(identities, calls, strict=True)], "Evaluating"):
            if identity not in results:
                results[identity] = self._run_call(call())
        return [results[each] for each in identities]

    def _defer_calls(self, number: int, given: Any, public: Sequence[ArrayLike]) -> list[Callable[[], messages.Call]]:
        """Returns what makes the call for each batch.

        They are checked now, so that a bad one costs no work. A lone one is not kept, to save the memory of public
        arguments that many requests share.
        """
        is_bytes = (isinstance(each, Bytes) for each in given) if isinstance(given, tuple) else ()
        requests, arguments = (given, public) if all(is_bytes) else (given[0], given[1:])
        make = partial(messages.make_calls, self._bundle, requests, arguments)
        rows = {argument: value.rows for argument, value in self._stored.items()}
        with _naming_request(number):
            for call in (calls := make()):
                self._reader.read(self._key, call._replace(state=self._ledger.read() or b""), rows)
        return [partial(calls.__getitem__, at) for at in range(len(calls))] if len(calls) > 1 else [lambda: make()[0]]

    @property
    def _lane(self) -> Lane:
        return self._lanes.get(lambda: Lane(partial(Host, self._program), b"", self._threads))


def store_envelopes(server: Server, envelopes: Iterable[Envelope]) -> None:
    """Does what `Server.store` does. The Stored arguments of an envelope from `scan_envelope` stay in its file."""
    update = read_update(server._reader, server._key, envelopes)
    with server._lock:
        stored = {**server._stored, **update.stored}
        retry_lost(lambda: server._lane.admit(0, server._keys, stored))
        store_states(server._reader, server._key, server._ledger, update.states)
        server._stored = stored


def describe_server(server: Server) -> tuple[messages.CallReader, bytes]:
    """Returns what checks its calls, and the fingerprint of its client's key."""
    return server._reader, server._key


def use_ledger(server: Server, ledger: MemoryLedger) -> None:
    """Has the server keep its States in this ledger from now on, in place of its own."""
    with server._lock:
        server._ledger = ledger


@contextmanager
def _naming_request(number: int) -> Iterator[None]:
    try:
        yield
    except Error as error:
        error.cause = f"request {number}: {error.cause}"
        raise


def _check_count(name: str, given: object) -> int:
    if not isinstance(given, int) or given < 1:
        raise InputError(f"{name} cannot be {given!r}", "Give a positive integer.")
    return int(given)
