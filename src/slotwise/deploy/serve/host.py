"""A program's server for any number of clients, as a worker: `on_<name>` answers the request of that name."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from slotwise.base.file_parts import FileParts
from slotwise.base.frames import Part
from slotwise.deploy.format import messages
from slotwise.deploy.format.envelope import Kind, open_envelope
from slotwise.deploy.format.programs import ProgramWithWeights, SavedProgram
from slotwise.runtime.workers.protocol import Reply, answer, dispatch, serve


class Host:
    def __init__(self, program: ProgramWithWeights | None = None) -> None:
        """A host in the caller's own process is given the program, and then ignores the bytes that `on_load` gets."""
        self._given = program
        self._fingerprints: dict[int, bytes] = {}  # of each client's keys
        self._stored: dict[int, dict[int, int]] = {}  # the rows of each client's stored arguments

    def on_load(self, parts: Sequence[Part], threads: int) -> Reply:
        """Takes the saved program, and replies with the `Sizes`."""
        self._program = self._given or SavedProgram(open_envelope(parts[0], Kind.PROGRAM))
        self._bundle = self._program.bundle
        self._server = self._bundle.open_server(self._program.executable, threads)
        self._reader = messages.CallReader(self._bundle, self._server.sizes)
        return Reply(self._server.sizes._asdict())

    def on_add_keys(self, parts: Sequence[Part], client: int) -> None:
        keys = open_envelope(parts[0], Kind.EVALUATION_KEYS).require(self._bundle.fingerprint)
        self._server.add_keys(client, keys.require_sizes(self._server.sizes.keys))
        self._fingerprints[client], self._stored[client] = keys.key, {}

    def on_drop_keys(self, parts: Sequence[Part], client: int) -> None:
        if self._fingerprints.pop(client, None):
            del self._stored[client]
            self._server.drop_keys(client)

    def on_store(
        self, parts: Sequence[Part], client: int, argument: int, rows: int, file: dict[str, Any] | None
    ) -> None:
        """Takes the checked ciphertexts of a Stored argument, or else the fields of their `FileParts`."""
        self._server.store(client, self._bundle.inputs_of(argument), FileParts(**file) if file else parts)
        self._stored[client][argument] = rows

    def on_drop_stored(self, parts: Sequence[Part], client: int, argument: int) -> None:
        del self._stored[client][argument]
        self._server.drop_stored(client, self._bundle.inputs_of(argument))

    def on_ping(self, parts: Sequence[Part]) -> None:
        """Replies once the engine has, to a request that changes nothing."""
        self._server.drop_stored(0, [])

    def on_run(self, parts: Sequence[Part], client: int, requests: int) -> Reply:
        """Takes the state or an empty part, so many requests and the public arguments. It replies with the result."""
        key, call = self._fingerprints[client], messages.Call(parts[1 : 1 + requests], parts[1 + requests :], parts[0])
        arguments = self._reader.read(key, call, self._stored[client])
        outputs = self._server.evaluate(client, arguments.inputs, self._program.compute_late_tables(arguments.public))
        return Reply({}, [messages.seal_result(self._bundle, key, arguments.head, outputs.items)])

    def ask(self, request: str, parts: Sequence[Part] = (), **fields: Any) -> Reply:
        """Answers a request from this process."""
        return dispatch(self, request, parts, fields)

    def answer(self, message: Sequence[Part]) -> list[Part]:
        """Answers a request from another process."""
        return answer(self, message)

    def is_alive(self) -> bool:
        return True

    def close(self) -> None:
        if server := vars(self).pop("_server", None):
            server.close()


def main() -> None:
    serve(Host().answer)
