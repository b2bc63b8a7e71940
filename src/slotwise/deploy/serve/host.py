"""A program's server side for any number of clients, as the answers to requests."""

from __future__ import annotations

from collections.abc import Sequence

import msgspec

from slotwise import errors
from slotwise.base import frames
from slotwise.base.frames import Part
from slotwise.deploy.format import messages
from slotwise.deploy.format.envelope import Kind, opened
from slotwise.deploy.format.programs import Whole

# Each request, with its parts
LOAD = b"l"  # the threads and the saved program; it is answered by the `Sizes`
ADD = b"a"  # a client's number and its evaluation keys
DROP = b"d"  # a client's number
RUN = b"r"  # a client's number, a call, and any public arguments that the server holds; it is answered by the result

_REFUSALS = {each.__name__: each for each in (errors.InputError, errors.FormatError, errors.WorkerLostError)}


class Host:
    def __init__(self, whole: Whole | None = None) -> None:
        """With a program, it does not read the one that it is told to load."""
        self._given = whole
        self._keys: dict[int, bytes] = {}  # the fingerprint of each client's

    def ask(self, request: bytes, parts: Sequence[Part] = ()) -> list[bytes]:
        number = int(bytes(parts[0]))
        if request == LOAD:
            self._whole = self._given or Whole.read(opened(parts[1], Kind.PROGRAM))
            self._bundle = self._whole.bundle
            self._bundle.require_sides()
            assert self._bundle.backend.server
            self._side = self._bundle.backend.server(self._whole.runner.compiled.circuit, number)
            return [msgspec.json.encode(self._side.sizes)]
        if request == ADD:
            keys = opened(parts[1], Kind.EVALUATION_KEYS).require(self._bundle.fingerprint)
            self._side.add_keys(number, keys.sized(self._side.sizes.keys))
            self._keys[number] = keys.key
            return []
        if request == DROP:
            if self._keys.pop(number, None):
                self._side.drop_keys(number)
            return []
        call = messages.read_call(self._bundle, self._side.sizes, self._keys[number], parts[1], parts[2:])
        late_tables = self._whole.runner.compiled.circuit.tables.given(call.public)
        outputs = self._side.evaluate(number, call.inputs, late_tables)
        return [messages.result(self._bundle, self._keys[number], call.rows, outputs)]

    def answer(self, request: bytes, parts: Sequence[Part]) -> list[bytes]:
        """For another process. The first part is empty, or else a refusal."""
        try:
            return [b"", *self.ask(request, parts)]
        except errors.Error as error:
            return [msgspec.json.encode([type(error).__name__, error.cause, error.way_out])]

    def close(self) -> None:
        vars(self).pop("_side", None)


def answered(parts: list[bytes]) -> list[bytes]:
    """Raises the refusal that `Host.answer` gave, if it did."""
    if parts[0]:
        name, cause, way_out = msgspec.json.decode(parts[0])
        raise _REFUSALS.get(name, errors.BackendError)(cause, way_out)
    return parts[1:]


def main() -> None:
    frames.serve(Host().answer)
