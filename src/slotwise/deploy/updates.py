"""Reads and checks what `store` is given: requests with Stored arguments or States' first values, and saved states.

    update = read_update(reader, key, open_updates(data))                 # or, for a request that stays in its file:
    update = read_update(reader, key, [scan_envelope(path, Kind.REQUEST, Kind.STATE)])
    stored |= update.stored                                               # for `Lane.run`, with each call
    store_states(reader, key, ledger, update.states)                      # see ledger.py

`client.stream_request` makes such a request in pieces.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import NamedTuple

from slotwise.base.frames import Part
from slotwise.deploy.format.envelope import Envelope, Kind, open_envelope
from slotwise.deploy.format.messages import CallReader
from slotwise.deploy.format.states import StateValue
from slotwise.errors import InputError
from slotwise.signature import Signature, format_argument


@dataclass(frozen=True)
class StoredValue:
    """The value of a Stored argument. Keep the object: a lane sends each `version` to its worker only once."""

    ciphertexts: Sequence[Part] = field(repr=False)  # views of a request, or the `FileParts` of its file
    rows: int  # of a short batch, or else 0
    version: int = field(default_factory=count().__next__)


class Update(NamedTuple):
    """New values, by the numbers of their arguments."""

    stored: dict[int, StoredValue]
    states: dict[int, StateValue]


def open_updates(given: object) -> list[Envelope]:
    """Returns the envelopes of one request or state, or of a list of them."""
    several = given if isinstance(given, list | tuple) else [given]
    return [open_envelope(each, Kind.REQUEST, Kind.STATE) for each in several]


def read_update(reader: CallReader, key: bytes, envelopes: Iterable[Envelope]) -> Update:
    """Checks all that is to be stored for the key with this fingerprint. It reads no Stored ciphertext."""
    signature, stored, states = reader.bundle.signature, dict[int, StoredValue](), dict[int, StateValue]()
    require_kept(signature, ())
    for envelope in envelopes:
        if envelope.kind is Kind.STATE:
            rows, values = 0, reader.read_state(key, envelope)
        else:
            request = reader.read_request(key, envelope)
            rows, values = request.head.rows, {number: StateValue(parts) for number, parts in request.inputs.items()}
        require_kept(signature, values)
        for number, value in values.items():
            if number in stored or number in states:
                raise InputError(f"two of these hold arg{number}", "Give each argument once.")
            if number in signature.states:
                states[number] = value
            else:
                stored[number] = StoredValue(value.ciphertexts, rows)
    if not (stored or states):
        raise InputError("there is nothing here to store", _list_kept(signature))
    return Update(stored, states)


def require_kept(signature: Signature, numbers: Iterable[int]) -> None:
    """Refuses to store these arguments, unless a server keeps them all."""
    if not signature.kept:
        raise InputError("this program keeps no argument on the server", "Compile it with sw.Stored or sw.State.")
    for number in numbers:
        if number not in signature.kept:
            cause = f"{format_argument(number, signature.names)} comes with each call, and cannot be stored"
            raise InputError(cause, _list_kept(signature))


def _list_kept(signature: Signature) -> str:
    listed = ", ".join(format_argument(number, signature.names) for number in signature.kept)
    return f"The server keeps {listed}. Encrypt only those, by name."
