"""Requests, results and calls. Each is checked in full here, before a library sees any of it."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from slotwise.base.arrays import Array
from slotwise.base.formatting import format_count
from slotwise.base.frames import Part
from slotwise.deploy.format.bundle import Bundle
from slotwise.deploy.format.envelope import Envelope, Kind, malformed, open_envelope, require_bytes_of, sealed_size
from slotwise.errors import InputError
from slotwise.runtime.library import Sizes
from slotwise.specs import Spec

_NUMBER = np.dtype("<u4")


class Call(NamedTuple):
    """What a server is given for one evaluation: sealed requests, and the bytes of each public argument."""

    requests: Sequence[Part]
    public: Sequence[Part]


class Arguments(NamedTuple):
    """What a call holds, once it is checked."""

    inputs: list[Part]
    public: list[Array]
    rows: int  # of a short batch, or else 0


def seal_request(bundle: Bundle, key: bytes, numbers: Sequence[int], rows: int, inputs: Sequence[Part]) -> bytes:
    """Returns a request with the ciphertexts of the arguments that have these numbers."""
    return bundle.seal_parts(Kind.REQUEST, key, [_pack_numbers(rows, *numbers), *inputs])


def seal_result(bundle: Bundle, key: bytes, rows: int, outputs: Sequence[Part]) -> bytes:
    return bundle.seal_parts(Kind.RESULT, key, [_pack_numbers(rows), *outputs])


def result_size(sizes: Sizes) -> int:
    return sealed_size([_NUMBER.itemsize, *sizes.outputs])


def read_result(bundle: Bundle, sizes: Sizes, key: bytes, data: object) -> tuple[Sequence[Part], int]:
    """Returns the ciphertexts, and the rows of a short batch."""
    envelope = open_envelope(data, Kind.RESULT).require(bundle.fingerprint, key)
    head, *outputs = envelope.require_sizes([_NUMBER.itemsize, *sizes.outputs])
    return outputs, _check_rows(bundle, envelope, int(np.frombuffer(head, _NUMBER)[0]))


def make_call(bundle: Bundle, requests: object, public: Sequence[ArrayLike] | None) -> Call:
    """Returns a call of one request or a list of them, with the public arguments unless the server has its own."""
    several = requests if isinstance(requests, list | tuple) else [requests]
    sealed = [require_bytes_of(Kind.REQUEST, each) for each in several]
    return Call(sealed, [] if public is None else serialize_public(bundle, public))


def seal_call(bundle: Bundle, key: bytes, call: Call) -> bytes:
    """Returns a call as one message, to go over HTTP. A request that the server would refuse is not sent."""
    for request in call.requests:
        open_envelope(request, Kind.REQUEST).require(bundle.fingerprint, key)
    return bundle.seal_parts(Kind.CALL, key, [_pack_numbers(len(call.requests)), *call.requests, *call.public])


def open_call(bundle: Bundle, key: bytes, data: object, held: Sequence[Part] = ()) -> Call:
    """Returns the call in a message. `held` is what `serialize_public` made of the server's own public arguments."""
    parts = [*open_envelope(data, Kind.CALL).require(bundle.fingerprint, key).parts, *held]
    count = len(parts) - 1 - len(bundle.signature.numbers(secret=False))
    if count < 0 or parts[0] != _pack_numbers(count):
        raise malformed(Kind.CALL)
    return Call(parts[1 : 1 + count], parts[1 + count :])


def serialize_public(bundle: Bundle, public: Sequence[ArrayLike]) -> list[bytes]:
    signature = bundle.signature
    if len(public) != len(numbers := signature.numbers(secret=False)):
        raise InputError(
            f"the program takes {format_count(len(numbers), 'public argument')}, but is given {len(public)}",
            "Give the public arguments in their order, after the request.",
        )
    arrays, rows = signature.fill(dict(zip(numbers, public, strict=True)))
    kept = ((array[:rows] if rows and number in signature.batched() else array) for number, array in arrays.items())
    pairs = zip(numbers, kept, strict=True)
    return [array.astype(_wire_dtype(signature.specs[number])).tobytes() for number, array in pairs]


def read_arguments(bundle: Bundle, sizes: Sizes, key: bytes, call: Call) -> Arguments:
    """Returns the ciphertexts of all the secret arguments in their order, and the public ones as arrays."""
    signature = bundle.signature
    inputs: dict[int, Sequence[Part]] = {}
    lengths: dict[int, int] = {}
    for request in call.requests:
        held, rows = _read_request(bundle, sizes, open_envelope(request, Kind.REQUEST).require(bundle.fingerprint, key))
        if twice := held.keys() & inputs.keys():
            raise InputError(f"two of these requests hold arg{min(twice)}", "Give each secret argument once.")
        inputs, lengths = inputs | held, lengths | dict.fromkeys(held, rows)
    if missing := set(signature.numbers(secret=True)) - inputs.keys():
        raise InputError(
            f"no request holds arg{min(missing)}", "Give a list of requests that has every secret argument."
        )
    pairs = zip(signature.numbers(secret=False), call.public, strict=True)
    public, rows = signature.fill({number: _read_array(signature.specs[number], part) for number, part in pairs})
    rows = signature.require_one_length(lengths | dict.fromkeys(public, rows))
    return Arguments([part for number in sorted(inputs) for part in inputs[number]], [*public.values()], rows)


def largest_call_size(bundle: Bundle, sizes: Sizes, with_public: bool) -> int:
    """Returns the bytes of a call with a request for each secret argument."""
    requests = [
        sealed_size([2 * _NUMBER.itemsize, *(sizes.inputs[at] for at in bundle.ports.inputs_of(number))])
        for number in bundle.signature.numbers(secret=True)
    ]
    public = [8 * math.prod(spec.shape) for spec in bundle.signature.specs if with_public and not spec.secret]
    return sealed_size([_NUMBER.itemsize, *requests, *public])


def _read_request(bundle: Bundle, sizes: Sizes, envelope: Envelope) -> tuple[dict[int, Sequence[Part]], int]:
    if not envelope.parts or len(head := envelope.parts[0]) % _NUMBER.itemsize or not head:
        raise malformed(envelope.kind)
    rows, *numbers = np.frombuffer(head, _NUMBER).tolist()
    if numbers != sorted(set(numbers).intersection(bundle.signature.numbers(secret=True))):
        raise malformed(envelope.kind)
    places: Mapping[int, range] = {number: bundle.ports.inputs_of(number) for number in numbers}
    parts = iter(
        envelope.require_sizes([len(head), *(sizes.inputs[at] for each in places.values() for at in each)])[1:]
    )
    return {number: [next(parts) for _ in each] for number, each in places.items()}, _check_rows(bundle, envelope, rows)


def _check_rows(bundle: Bundle, envelope: Envelope, rows: int) -> int:
    if rows and not (bundle.signature.batched() and rows < bundle.ports.results[0].layout.shape[0]):
        raise malformed(envelope.kind)
    return rows


def _read_array(spec: Spec, part: Part) -> Array:
    try:
        return np.frombuffer(part, _wire_dtype(spec)).reshape((-1, *spec.shape[1:]) if spec.shape else ())
    except ValueError:
        raise malformed(Kind.CALL) from None


def _wire_dtype(spec: Spec) -> str:
    return "<f8" if spec.dtype.kind == "f" else "<i8"


def _pack_numbers(*numbers: int) -> bytes:
    return np.array(numbers, _NUMBER).tobytes()
