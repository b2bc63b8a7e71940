"""Requests, results and calls. Each is checked in full here, before a library sees any of it."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from slotwise.base.arrays import Array
from slotwise.base.formatting import counted
from slotwise.base.frames import Part
from slotwise.deploy.format.bundle import Bundle
from slotwise.deploy.format.envelope import Envelope, Kind, opened, sealed_size
from slotwise.errors import InputError
from slotwise.runtime.sides import Sizes
from slotwise.specs import Spec

_NUMBER = np.dtype("<u4")


class Call(NamedTuple):
    """All that one evaluation needs."""

    inputs: list[Part]
    public: list[Array]
    rows: int  # of a short batch, or else 0


def request(bundle: Bundle, key: bytes, numbers: Sequence[int], rows: int, inputs: Sequence[Part]) -> bytes:
    """The ciphertexts of the arguments with these numbers."""
    return Envelope(Kind.REQUEST, bundle.fingerprint, key, [_numbers(rows, *numbers), *inputs]).sealed()


def result(bundle: Bundle, key: bytes, rows: int, outputs: Sequence[Part]) -> bytes:
    return Envelope(Kind.RESULT, bundle.fingerprint, key, [_numbers(rows), *outputs]).sealed()


def result_size(sizes: Sizes) -> int:
    return sealed_size([_NUMBER.itemsize, *sizes.outputs])


def read_result(bundle: Bundle, sizes: Sizes, key: bytes, data: object) -> tuple[Sequence[Part], int]:
    envelope = opened(data, Kind.RESULT).require(bundle.fingerprint, key)
    head, *outputs = envelope.sized([_NUMBER.itemsize, *sizes.outputs])
    return outputs, _rows(bundle, envelope, int(np.frombuffer(head, _NUMBER)[0]))


def call(bundle: Bundle, key: bytes, requests: object, public: Sequence[ArrayLike] | None) -> bytes:
    """One request or a list of them, with the public arguments unless the server has its own."""
    several = requests if isinstance(requests, list | tuple) else [requests]
    for each in several:
        opened(each, Kind.REQUEST).require(bundle.fingerprint, key)
    arrays = [] if public is None else public_parts(bundle, public)
    return Envelope(Kind.CALL, bundle.fingerprint, key, [_numbers(len(several)), *several, *arrays]).sealed()


def public_parts(bundle: Bundle, public: Sequence[ArrayLike]) -> list[bytes]:
    signature = bundle.signature
    if len(public) != len(numbers := signature.numbers(secret=False)):
        raise InputError(
            f"the program takes {counted(len(numbers), 'public argument')}, but is given {len(public)}",
            "Give the public arguments in their order, after the request.",
        )
    arrays, rows = signature.filled(dict(zip(numbers, public, strict=True)))
    kept = ((array[:rows] if rows and number in signature.batched() else array) for number, array in arrays.items())
    return [array.astype(_wide(signature.specs[number])).tobytes() for number, array in zip(numbers, kept, strict=True)]


def read_call(bundle: Bundle, sizes: Sizes, key: bytes, data: object, held: Sequence[Part] = ()) -> Call:
    """`held` is what `public_parts` made of the server's own public arguments."""
    envelope, signature = opened(data, Kind.CALL).require(bundle.fingerprint, key), bundle.signature
    numbers, parts = signature.numbers(secret=False), [*envelope.parts, *held]
    count = len(parts) - 1 - len(numbers)
    if count < 0 or parts[0] != _numbers(count):
        raise envelope.malformed()
    inputs: dict[int, Sequence[Part]] = {}
    lengths: dict[int, int] = {}
    for part in parts[1 : 1 + count]:
        own, rows = _read_request(bundle, sizes, opened(part, Kind.REQUEST).require(bundle.fingerprint, key))
        if twice := own.keys() & inputs.keys():
            raise InputError(f"two of these requests hold arg{min(twice)}", "Give each secret argument once.")
        inputs, lengths = inputs | own, lengths | dict.fromkeys(own, rows)
    if missing := set(signature.numbers(secret=True)) - inputs.keys():
        raise InputError(
            f"no request holds arg{min(missing)}", "Give a list of requests that has every secret argument."
        )
    pairs = zip(numbers, parts[1 + count :], strict=True)
    public, rows = signature.filled({number: _array(envelope, signature.specs[number], part) for number, part in pairs})
    rows = signature.agreed(lengths | dict.fromkeys(public, rows))
    return Call([part for number in sorted(inputs) for part in inputs[number]], [*public.values()], rows)


def largest_call(bundle: Bundle, sizes: Sizes, with_public: bool) -> int:
    """In bytes. That is with a request for each secret argument."""
    requests = [
        sealed_size([2 * _NUMBER.itemsize, *(sizes.inputs[at] for at in bundle.inputs_of(number))])
        for number in bundle.signature.numbers(secret=True)
    ]
    public = [8 * math.prod(spec.shape) for spec in bundle.signature.specs if with_public and not spec.secret]
    return sealed_size([_NUMBER.itemsize, *requests, *public])


def _read_request(bundle: Bundle, sizes: Sizes, envelope: Envelope) -> tuple[dict[int, Sequence[Part]], int]:
    if not envelope.parts or len(head := envelope.parts[0]) % _NUMBER.itemsize or not head:
        raise envelope.malformed()
    rows, *numbers = np.frombuffer(head, _NUMBER).tolist()
    if numbers != sorted(set(numbers).intersection(bundle.signature.numbers(secret=True))):
        raise envelope.malformed()
    places: Mapping[int, range] = {number: bundle.inputs_of(number) for number in numbers}
    parts = iter(envelope.sized([len(head), *(sizes.inputs[at] for own in places.values() for at in own)])[1:])
    return {number: [next(parts) for _ in own] for number, own in places.items()}, _rows(bundle, envelope, rows)


def _rows(bundle: Bundle, envelope: Envelope, rows: int) -> int:
    if rows and not (bundle.signature.batched() and rows < bundle.interface.results[0].layout.shape[0]):
        raise envelope.malformed()
    return rows


def _array(envelope: Envelope, spec: Spec, part: Part) -> Array:
    try:
        return np.frombuffer(part, _wide(spec)).reshape((-1, *spec.shape[1:]) if spec.shape else ())
    except ValueError:
        raise envelope.malformed() from None


def _wide(spec: Spec) -> str:
    return "<f8" if spec.dtype.kind == "f" else "<i8"


def _numbers(*numbers: int) -> bytes:
    return np.array(numbers, _NUMBER).tobytes()
