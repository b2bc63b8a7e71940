"""Writes and reads the compiler's record in a saved program."""

from __future__ import annotations

from collections.abc import Iterable

import msgspec

from slotwise.base.arrays import Array
from slotwise.base.frames import Part
from slotwise.base.records import Blobs, deserialize, digest, serialize
from slotwise.compiler.agreement.labels import Agreement
from slotwise.compiler.circuit import Circuit
from slotwise.compiler.compiled import AskedAccuracy, Compiled, ErrorBound, PublishedBundle
from slotwise.compiler.like.keys import KeyedCircuit
from slotwise.compiler.saved import checks
from slotwise.compiler.saved.functions import SavedFunction, restore_function, store_function
from slotwise.compiler.state.drift import ErrorRecurrence
from slotwise.compiler.state.history import History, UpdateBounds
from slotwise.executable import ClientSpec
from slotwise.fhe.capabilities import Capabilities
from slotwise.signature import Signature


class _Array(msgspec.Struct, array_like=True):
    shape: tuple[int, ...]
    floats: int


class _History(msgspec.Struct):
    shares: tuple[float, ...]
    steps: list[list[_Array]]
    carry: list[_Array]


class _Record(msgspec.Struct):
    circuit: SavedFunction
    guard: checks.SavedGuard | None
    accuracy: checks.SavedAccuracy | None
    errors: tuple[ErrorBound, ...]
    clean_slots: bool
    assertions: SavedFunction | msgspec.UnsetType = msgspec.UNSET
    agreement: Agreement | msgspec.UnsetType = msgspec.UNSET
    asked: AskedAccuracy | msgspec.UnsetType = msgspec.UNSET
    history: _History | msgspec.UnsetType = msgspec.UNSET
    is_like: bool | msgspec.UnsetType = msgspec.UNSET  # whether its bundle is an earlier program's


def digest_circuit(circuit: Circuit) -> bytes:
    """Returns a digest of the ops and the weights, which does not depend on where the source was."""
    stored = store_function(circuit.function, blobs := Blobs())
    return digest(*serialize(msgspec.structs.replace(stored, places=[]), blobs))


def serialize_compiled(compiled: Compiled) -> list[Part]:
    blobs = Blobs()
    record = _Record(
        store_function(compiled.circuit.function, blobs),
        checks.store_guard(compiled.guard, blobs) if compiled.guard else None,
        checks.store_accuracy(compiled.accuracy, blobs) if compiled.accuracy else None,
        compiled.errors,
        compiled.clean_slots,
        store_function(compiled.assertions, blobs) if compiled.assertions else msgspec.UNSET,
        compiled.agreement or msgspec.UNSET,
        compiled.asked or msgspec.UNSET,
        _store_history(compiled.history, blobs) if compiled.history else msgspec.UNSET,
        bool(compiled.published) or msgspec.UNSET,
    )
    return serialize(record, blobs)


def deserialize_compiled(
    data: bytes,
    published: tuple[bytes, bytes, Signature],
    spec: ClientSpec,
    library: Capabilities,
    depth: int,
    predicted_ms: float,
) -> Compiled:
    """Returns the program, given the record and what only its bundle holds."""
    record, blobs = deserialize(data, _Record)
    function, signature = restore_function(record.circuit, blobs), published[-1]
    circuit = KeyedCircuit(function, spec.keys) if record.is_like else Circuit(function)
    guard = checks.restore_guard(record.guard, blobs, circuit, library) if record.guard else None
    accuracy = checks.restore_accuracy(record.accuracy, blobs, signature) if record.accuracy else None
    assertions = restore_function(record.assertions, blobs) if record.assertions else None
    return Compiled(
        circuit,
        depth,
        signature,
        guard,
        accuracy,
        record.errors,
        record.clean_slots,
        predicted_ms,
        assertions=assertions,
        agreement=record.agreement or None,
        asked=record.asked or None,
        history=_restore_history(record.history, blobs) if record.history else None,
        published=PublishedBundle(*published) if record.is_like else None,
    )


def _store_history(history: History, blobs: Blobs) -> _History:
    def store(arrays: Iterable[Array]) -> list[_Array]:
        return [_Array(each.shape, blobs.add_floats(each)) for each in arrays]

    return _History(history.shares, [*map(store, history.steps)], store(history.carry or ()))


def _restore_history(stored: _History, blobs: Blobs) -> History:
    def restore(arrays: Iterable[_Array]) -> list[Array]:
        return [blobs.floats(each.floats).reshape(each.shape) for each in arrays]

    steps = tuple(UpdateBounds(*restore(each)) for each in stored.steps)
    return History(stored.shares, steps, ErrorRecurrence(*restore(stored.carry)) if stored.carry else None)
