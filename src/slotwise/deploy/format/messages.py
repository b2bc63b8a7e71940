"""Requests, results and calls. Each is checked in full here, before a library sees any of it."""

from __future__ import annotations

import math
import struct
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from slotwise.base.arrays import Array
from slotwise.base.formatting import format_count
from slotwise.base.frames import Part
from slotwise.deploy.batches import check_extents, split_rows, trim_rows
from slotwise.deploy.format.bundle import Bundle
from slotwise.deploy.format.envelope import (
    Envelope,
    Kind,
    malformed,
    open_envelope,
    peek_kind,
    require_bytes_of,
    sealed_size,
)
from slotwise.errors import InputError
from slotwise.runtime.library import Sizes
from slotwise.specs import Spec

_NUMBER_SIZE = 4
_VOUCHED = 1 << 31  # a flag in the number of rows
_LISTS = {Kind.REQUEST: Kind.REQUEST_LIST, Kind.RESULT: Kind.RESULT_LIST}


class Call(NamedTuple):
    """What a server is given for one evaluation: sealed requests, and the bytes of each public argument."""

    requests: Sequence[Part]
    public: Sequence[Part]


class Head(NamedTuple):
    """What a request says of its arguments, and a result repeats."""

    rows: int  # of a short batch, or else 0
    vouched: bool = False  # whether a whole program has checked them in the clear, so that the result needs no check

    def pack(self) -> int:
        return self.rows | _VOUCHED * self.vouched


class Arguments(NamedTuple):
    """What a call holds, once it is checked."""

    inputs: list[Part]
    public: list[Array]
    head: Head


def seal_request(bundle: Bundle, key: bytes, numbers: Sequence[int], head: Head, inputs: Sequence[Part]) -> bytes:
    """Returns a request with the ciphertexts of the arguments that have these numbers."""
    return bundle.seal_parts(Kind.REQUEST, key, [_pack_numbers(head.pack(), *numbers), *inputs])


def seal_result(bundle: Bundle, key: bytes, head: Head, outputs: Sequence[Part]) -> bytes:
    return bundle.seal_parts(Kind.RESULT, key, [_pack_numbers(head.pack()), *outputs])


def result_size(bundle: Bundle, sizes: Sizes) -> int:
    return sealed_size(bundle.format, [_NUMBER_SIZE, *sizes.outputs])


def read_result(bundle: Bundle, sizes: Sizes, key: bytes, data: object) -> tuple[Sequence[Part], Head]:
    """Returns the ciphertexts, and the head of the request that they answer."""
    envelope = open_envelope(data, Kind.RESULT).require(bundle.fingerprint, key)
    head, *outputs = envelope.require_sizes([_NUMBER_SIZE, *sizes.outputs])
    return outputs, _unpack_head(bundle, envelope, *_unpack_numbers(head))


def make_call(bundle: Bundle, requests: object, public: Sequence[ArrayLike] | None) -> Call:
    """Returns a call of one request or a list of them, with the public arguments unless the server has its own."""
    several = requests if isinstance(requests, list | tuple) else [requests]
    sealed = [require_bytes_of(Kind.REQUEST, each) for each in several]
    return Call(sealed, [] if public is None else serialize_public(bundle, public))


def make_calls(bundle: Bundle, requests: object, public: Sequence[ArrayLike] | None) -> list[Call]:
    """Returns what `make_call` does, for each batch of a model's rows."""
    if not bundle.signature.batch_rows:
        return [make_call(bundle, requests, public)]
    lists = [open_list(bundle, Kind.REQUEST, each) for each in make_call(bundle, requests, None).requests]
    counts = {len(each) for each in lists} or {1}
    shares = split_public(bundle, public, max(counts))
    if len(counts) > 1:
        raise _uneven_error()
    return [Call([each[at] for each in lists], share) for at, share in enumerate(shares)]


def split_public(bundle: Bundle, public: Sequence[ArrayLike] | None, count: int) -> list[list[bytes]]:
    """Returns the bytes of the public arguments for each of so many batches, or none if the server has its own."""
    signature, numbers = bundle.signature, bundle.signature.numbers(secret=False)
    if not public or len(public) != len(numbers) or not signature.batch_rows:
        return [[] if public is None else serialize_public(bundle, public)] * count
    if len(batches := split_rows(signature, dict(zip(numbers, public, strict=True)))) != count:
        raise _uneven_error()
    for batch in batches:
        check_extents(signature, batch)  # the server does too, but it cannot count the rows
    return [serialize_public(bundle, trim_rows(batch.arrays.values(), batch.rows)) for batch in batches]


def seal_list(bundle: Bundle, kind: Kind, key: bytes, sealed: Sequence[bytes]) -> bytes:
    """Returns the requests or the results of a model's batches as one message. One of them stands for itself."""
    return sealed[0] if len(sealed) == 1 else bundle.seal_parts(_LISTS[kind], key, sealed)


def open_list(bundle: Bundle, kind: Kind, data: object) -> Sequence[Part]:
    """Returns what `seal_list` was given. Each is still to be checked."""
    data = require_bytes_of(kind, data)
    if peek_kind(data) != _LISTS[kind]:
        return [data]
    if not (parts := open_envelope(data, _LISTS[kind]).require(bundle.fingerprint).parts):
        raise malformed(_LISTS[kind])
    if not bundle.signature.batch_rows:
        raise malformed(_LISTS[kind], "its program takes one batch")
    return parts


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
    if not public:
        return []
    arrays, rows = signature.fill(dict(zip(numbers, public, strict=True)))
    kept = ((array[:rows] if rows and number in signature.batched() else array) for number, array in arrays.items())
    pairs = zip(numbers, kept, strict=True)
    return [array.astype(_wire_dtype(signature.specs[number])).tobytes() for number, array in pairs]


class CallReader:
    """Checks a program's calls. It runs for every evaluation, so what is the same for all is worked out once."""

    def __init__(self, bundle: Bundle, sizes: Sizes) -> None:
        self._bundle, self._public = bundle, bundle.signature.numbers(secret=False)
        self._sizes = {  # of the ciphertexts of each secret argument
            number: [sizes.inputs[at] for at in bundle.inputs_of(number)]
            for number in bundle.signature.numbers(secret=True)
        }

    def read(self, key: bytes, call: Call) -> Arguments:
        """Returns the ciphertexts of all the secret arguments in their order, and the public ones as arrays."""
        signature, inputs, lengths, public = self._bundle.signature, {}, {}, dict[int, Array]()
        for request in call.requests:
            envelope = open_envelope(request, Kind.REQUEST).require(self._bundle.fingerprint, key)
            ((rows, vouched), numbers), start = self._read_head(envelope), 1
            for number in numbers:
                if number in inputs:
                    raise InputError(f"two of these requests hold arg{number}", "Give each secret argument once.")
                inputs[number], lengths[number] = (
                    envelope.parts[start : (start := start + len(self._sizes[number]))],
                    rows,
                )
        if len(inputs) < len(self._sizes):
            missing = min(self._sizes.keys() - inputs.keys())
            raise InputError(
                f"no request holds arg{missing}", "Give a list of requests that has every secret argument."
            )
        if self._public:
            pairs = zip(self._public, call.public, strict=True)
            public, rows = signature.fill(
                {number: _read_array(signature.specs[number], part) for number, part in pairs}
            )
            lengths |= dict.fromkeys(public, rows)
            signature.checks.check_arguments(public, rows)
        rows = signature.require_one_length(lengths) if any(lengths.values()) else 0
        head = Head(rows, vouched and len(numbers) == len(signature.specs))
        return Arguments([part for number in self._sizes for part in inputs[number]], [*public.values()], head)

    def _read_head(self, request: Envelope) -> tuple[Head, list[int]]:
        """Returns a request's head and the numbers of its arguments, once its parts are found to be theirs."""
        if not request.parts or len(head := request.parts[0]) % _NUMBER_SIZE or not head:
            raise malformed(request.kind)
        rows, *numbers = _unpack_numbers(head)
        if numbers != sorted(self._sizes.keys() & numbers):
            raise malformed(request.kind)
        request.require_sizes([len(head), *[size for number in numbers for size in self._sizes[number]]])
        return _unpack_head(self._bundle, request, rows), numbers


def largest_call_size(bundle: Bundle, sizes: Sizes, with_public: bool) -> int:
    """Returns the bytes of a call with a request for each secret argument."""
    requests = [
        sealed_size(bundle.format, [2 * _NUMBER_SIZE, *(sizes.inputs[at] for at in bundle.inputs_of(number))])
        for number in bundle.signature.numbers(secret=True)
    ]
    public = [8 * math.prod(spec.shape) for spec in bundle.signature.specs if with_public and not spec.secret]
    return sealed_size(bundle.format, [_NUMBER_SIZE, *requests, *public])


def _uneven_error() -> InputError:
    return InputError("the arguments of this call differ in their rows", "Give each as many.")


def _unpack_head(bundle: Bundle, envelope: Envelope, number: int) -> Head:
    vouched, rows = divmod(number, _VOUCHED)
    if rows and not (bundle.signature.batched() and rows < bundle.ports.results[0].layout.shape[0]):
        raise malformed(envelope.kind)
    return Head(rows, bool(vouched))


def _read_array(spec: Spec, part: Part) -> Array:
    try:
        return np.frombuffer(part, _wire_dtype(spec)).reshape((-1, *spec.shape[1:]) if spec.shape else ())
    except ValueError:
        raise malformed(Kind.CALL) from None


def _wire_dtype(spec: Spec) -> str:
    return "<f8" if spec.dtype.kind == "f" else "<i8"


def _pack_numbers(*numbers: int) -> bytes:
    return struct.pack(f"<{len(numbers)}I", *numbers)


def _unpack_numbers(part: Part) -> tuple[int, ...]:
    return struct.unpack(f"<{len(part) // _NUMBER_SIZE}I", part)
