"""The message that holds the current value of a program's States, each with the calls that it has been through."""

from __future__ import annotations

import struct
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from slotwise.base.frames import Part
from slotwise.deploy.format.bundle import Bundle
from slotwise.deploy.format.envelope import Envelope, Kind, malformed_error, sealed_size
from slotwise.runtime.library import Sizes

_ENTRY = struct.Struct("<II")  # the number of a State's argument, and its calls


class StateValue(NamedTuple):
    ciphertexts: Sequence[Part]  # as a request holds them before the first call, and then as a result does
    calls: int = 0  # since it was stored


def seal_state(bundle: Bundle, key: bytes, values: Mapping[int, StateValue]) -> bytes:
    """Returns the message for some States, which are given by the numbers of their arguments."""
    head = b"".join(_ENTRY.pack(number, values[number].calls) for number in sorted(values))
    parts = [part for number in sorted(values) for part in values[number].ciphertexts]
    return bundle.seal_parts(Kind.STATE, key, [head, *parts])


def read_state(bundle: Bundle, sizes: Sizes, key: bytes, envelope: Envelope) -> dict[int, StateValue]:
    """Returns what `seal_state` was given, once the parts are found to be those of its States."""
    signature, lengths = bundle.signature, envelope.require(bundle.fingerprint, key).sizes
    if not lengths or lengths[0] % _ENTRY.size or not 0 < lengths[0] <= _ENTRY.size * len(signature.states):
        raise malformed_error(Kind.STATE)
    numbers, counts = zip(*_ENTRY.iter_unpack(envelope.parts[0]), strict=True)
    if [*numbers] != sorted(signature.states.keys() & numbers) or max(counts) > signature.calls:
        raise malformed_error(Kind.STATE)
    wanted, values = [lengths[0]], {}
    for number, calls in zip(numbers, counts, strict=True):
        own = _measure_state(bundle, sizes, number, calls)
        values[number] = StateValue(envelope.parts[len(wanted) : len(wanted) + len(own)], calls)
        wanted += own
    envelope.require_sizes(wanted)
    return values


def count_calls(values: Mapping[int, StateValue]) -> int:
    """Returns the calls of the oldest State. No call is taken unless the others have been through as many."""
    return max((value.calls for value in values.values()), default=0)


def list_state_outputs(bundle: Bundle, argument: int) -> list[int]:
    """Returns the numbers of the outputs that replace a State."""
    by_result = bundle.ports.group_by_result(range(len(bundle.spec.outputs)))
    return by_result[[*bundle.signature.states].index(argument)]


def largest_state_size(bundle: Bundle, sizes: Sizes) -> int:
    parts = [size for number in bundle.signature.states for size in _measure_state(bundle, sizes, number, 1)]
    return sealed_size(bundle.format, [_ENTRY.size * len(bundle.signature.states), *parts])


def _measure_state(bundle: Bundle, sizes: Sizes, argument: int, calls: int) -> list[int]:
    """Returns the bytes of each ciphertext. On SEAL those of a first value may be smaller, since they have seeds."""
    if calls:
        return [sizes.outputs[at] for at in list_state_outputs(bundle, argument)]
    return [sizes.inputs[at] for at in bundle.inputs_of(argument)]
