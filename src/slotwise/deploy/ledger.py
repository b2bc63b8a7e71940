"""The rules by which calls change a client's States: each call counts once, and one that fails changes nothing.

A call runs on any `Ledger`, in memory or on disk. A store changes one in memory, which a data folder then commits with
the Stored arguments. A ledger's owner must let only one thread at a time into these functions for one client:

    store_states(reader, key, ledger, update.states)
    result = run_counted(reader, key, ledger, call, lambda call: lane.run(number, keys, call, stored))
    message = export_state(reader, key, ledger)

A worker holds no State, so a call whose worker is lost can run again. The call happens when `Ledger.commit` returns.
"""

from __future__ import annotations

import hashlib
from collections import deque
from collections.abc import Callable, Mapping
from typing import Protocol

from slotwise.base.formatting import format_count
from slotwise.base.frames import list_pieces
from slotwise.deploy.format.accounts import IDENTITY_SIZE
from slotwise.deploy.format.envelope import Kind, open_envelope
from slotwise.deploy.format.messages import Call, CallReader, read_result, require_stored
from slotwise.deploy.format.states import StateValue, count_calls, list_state_outputs, seal_state
from slotwise.errors import InputError
from slotwise.signature import Signature

KEPT_RESULTS = 16  # of the last calls, for a client that sends one again


class Ledger(Protocol):
    """Where one client's States are, and the calls that they have counted. Each change is whole, or is not made."""

    def read(self) -> bytes | None:
        """Returns the state that it was last given, if any."""

    def find(self, identity: bytes) -> bytes | None:
        """Returns None for a call that was not counted. Else its result, or `b""` if that is no longer kept."""

    def commit(self, state: bytes, identity: bytes, result: bytes) -> None:
        """Replaces the state and counts the call. It need keep only the last `KEPT_RESULTS` results."""


class MemoryLedger:
    """A `Ledger` that forgets the calls when the States are stored again."""

    def __init__(self) -> None:
        self.state: bytes | None = None
        self.results: dict[bytes, bytes] = {}  # by identity, the oldest first
        self._recent: deque[bytes] = deque()

    def read(self) -> bytes | None:
        return self.state

    def find(self, identity: bytes) -> bytes | None:
        return self.results.get(identity)

    def commit(self, state: bytes, identity: bytes, result: bytes) -> None:
        # One statement without a call, so that neither Ctrl-C nor another thread's fork comes between the two.
        self.state, self.results[identity] = state, result
        self._recent.append(identity)
        if len(self._recent) > KEPT_RESULTS:
            self.results[self._recent.popleft()] = b""

    def replace(self, state: bytes, is_whole: bool) -> None:
        """Replaces the state with a stored one, which `is_whole` if every State is new."""
        if is_whole:
            self.state, self.results, self._recent = state, {}, deque()
        else:
            self.state = state


def store_states(reader: CallReader, key: bytes, ledger: MemoryLedger, values: Mapping[int, StateValue]) -> None:
    """Replaces some States. The others keep their values and counts, and calls are refused while those differ."""
    if values:
        is_whole = len(values) == len(reader.bundle.signature.states)
        others = {} if is_whole else reader.open_state(key, ledger.read())  # so a damaged state can be stored over
        ledger.replace(seal_state(reader.bundle, key, {**others, **values}), is_whole)


def run_counted(reader: CallReader, key: bytes, ledger: Ledger, call: Call, run: Callable[[Call], bytes]) -> bytes:
    """Returns the result of a call, which `run` evaluates with the current state unless it has been counted before."""
    if (state := ledger.read()) is None:
        return run(call)
    if (result := ledger.find(identity := identify_call(reader, key, call))) is None:
        require_calls_left(reader.bundle.signature, count_calls(reader.open_state(key, state)))
        result = run(call._replace(state=state))
        ledger.commit(_advance_state(reader, key, state, result), identity, result)
    return require_kept_result(result)


def require_calls_left(signature: Signature, counted: int, wanted: int = 1) -> None:
    if counted + wanted > signature.calls:
        raise InputError(
            f"the state has been through {counted:,} of the {format_count(signature.calls, 'call')} that it was "
            "compiled for" + f", and these are {wanted:,} more" * (wanted > 1),
            f"Decrypt it, and store {'every State' if len(signature.states) > 1 else 'it'} again with a value within "
            "its bounds. Or compile with more calls.",
        )


def require_kept_result(found: bytes) -> bytes:
    if not found:
        raise InputError(
            "this call has been counted already, and its result is no longer kept",
            "Do not send it again. Read the state, or encrypt the arguments anew for another call.",
        )
    return found


def export_state(reader: CallReader, key: bytes, ledger: Ledger) -> bytes:
    """Returns the message that `Client.decrypt` reads, and that `store` takes back."""
    signature = reader.bundle.signature
    if not signature.states:
        raise InputError("this program has no State", "Compile it with sw.State.")
    require_stored(signature, signature.states.keys() - reader.open_state(key, state := ledger.read()))
    assert state
    return state


def identify_call(reader: CallReader, key: bytes, call: Call) -> bytes:
    """Returns a digest of the ids of a call's requests, in any order, and of its public arguments."""
    ids = sorted(reader.read_request(key, open_envelope(each, Kind.REQUEST)).id for each in call.requests)
    digest = hashlib.sha256()
    for piece in list_pieces([b"".join(ids), *call.public]):
        digest.update(piece)
    return digest.digest()[:IDENTITY_SIZE]


def _advance_state(reader: CallReader, key: bytes, state: bytes, result: bytes) -> bytes:
    """Returns the state after the call that was given this one, and gave this result."""
    bundle, before = reader.bundle, reader.open_state(key, state)
    (outputs, _), calls = read_result(bundle, reader.sizes, key, result), count_calls(before) + 1
    after = {number: StateValue([outputs[at] for at in list_state_outputs(bundle, number)], calls) for number in before}
    return seal_state(bundle, key, after)
