"""Requests, results and calls. Each is checked in full here, before a library sees any of it."""

from __future__ import annotations

import math
import secrets
import struct
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from slotwise.base.arrays import Array
from slotwise.base.formatting import format_count
from slotwise.base.frames import Part
from slotwise.deploy.batches import check_extents, split_rows, trim_rows
from slotwise.deploy.format.bundle import Bundle
from slotwise.deploy.format.description import choose_wire_dtype
from slotwise.deploy.format.envelope import (
    Envelope,
    Kind,
    malformed_error,
    open_envelope,
    peek_kind,
    require_bytes_of,
    sealed_size,
)
from slotwise.deploy.format.states import StateValue, read_state
from slotwise.errors import InputError
from slotwise.runtime.library import Sizes
from slotwise.signature import Signature, format_argument
from slotwise.specs import Spec

_NUMBER_SIZE, _ID_SIZE = 4, 16
_CHECKED_LOCALLY, _BEYOND_EXTENTS = 1 << 31, 1 << 30  # flags in the number of rows
_LISTS = {Kind.REQUEST: Kind.REQUEST_LIST, Kind.RESULT: Kind.RESULT_LIST}


class Call(NamedTuple):
    """What a server is given for one evaluation: sealed requests, and the bytes of each public argument."""

    requests: Sequence[Part]
    public: Sequence[Part]
    state: Part = b""  # the sealed States that the server keeps, if any. It is the server's to add, and never sent.


class Head(NamedTuple):
    """What a request says of its arguments, and a result repeats."""

    rows: int  # of a short batch, or else 0
    checked_locally: bool = False  # in the clear, with the weights, so that the result needs no check
    exceeds_extents: bool = False  # so that only that local check speaks for them

    def pack(self) -> int:
        return self.rows | _CHECKED_LOCALLY * self.checked_locally | _BEYOND_EXTENTS * self.exceeds_extents


class Request(NamedTuple):
    """What a request holds, once it is checked."""

    head: Head
    id: bytes  # drawn at random in a program with a State, and else empty
    inputs: dict[int, Sequence[Part]]  # the ciphertexts of each argument


class Stream(NamedTuple):
    """A message that is made while it is read, once."""

    size: int
    pieces: Iterator[Part]


class Arguments(NamedTuple):
    """What a call holds, once it is checked."""

    inputs: list[Part]
    public: list[Array]
    head: Head


def stream_request(
    bundle: Bundle, sizes: Sizes, key: bytes, numbers: Sequence[int], head: Head, inputs: Iterable[Part]
) -> Stream:
    """Returns a request with the ciphertexts of the arguments that have these numbers."""
    first = [
        _pack_numbers(head.pack(), *numbers),
        *([secrets.token_bytes(_ID_SIZE)] if bundle.signature.states else []),
    ]
    lengths = _list_request_sizes(bundle, sizes, numbers)
    envelope = Envelope(bundle.format, Kind.REQUEST, bundle.fingerprint, key, ())
    return Stream(sealed_size(bundle.format, lengths), envelope.stream(lengths, chain(first, inputs)))


def request_size(bundle: Bundle, sizes: Sizes, numbers: Sequence[int]) -> int:
    """Returns the bytes of a request that holds the arguments with these numbers."""
    return sealed_size(bundle.format, _list_request_sizes(bundle, sizes, numbers))


def _list_request_sizes(bundle: Bundle, sizes: Sizes, numbers: Sequence[int]) -> list[int]:
    inputs = [sizes.inputs[at] for number in numbers for at in bundle.inputs_of(number)]
    return [_NUMBER_SIZE * (1 + len(numbers)), *[_ID_SIZE] * bool(bundle.signature.states), *inputs]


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


def stream_list(bundle: Bundle, key: bytes, requests: Sequence[Stream]) -> Stream:
    """Returns what `seal_list` does for the requests of several batches."""
    sizes, pieces = [each.size for each in requests], chain.from_iterable(each.pieces for each in requests)
    envelope = Envelope(bundle.format, Kind.REQUEST_LIST, bundle.fingerprint, key, ())
    return Stream(sealed_size(bundle.format, sizes), envelope.stream(sizes, pieces))


def open_list(bundle: Bundle, kind: Kind, data: object) -> Sequence[Part]:
    """Returns what `seal_list` was given. Each is still to be checked."""
    data = require_bytes_of(kind, data)
    if peek_kind(data) != _LISTS[kind]:
        return [data]
    if not (parts := open_envelope(data, _LISTS[kind]).require(bundle.fingerprint).parts):
        raise malformed_error(_LISTS[kind])
    if not bundle.signature.batch_rows:
        raise malformed_error(_LISTS[kind], "its program takes one batch")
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
        raise malformed_error(Kind.CALL)
    return Call(parts[1 : 1 + count], parts[1 + count :])


def serialize_public(bundle: Bundle, public: Sequence[ArrayLike]) -> list[bytes]:
    """Checks the public arguments, and returns the bytes of each. A short batch stays short."""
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
    return [array.astype(choose_wire_dtype(signature.specs[number].dtype)).tobytes() for number, array in pairs]


class CallReader:
    """Checks a program's calls. It runs for every evaluation, so what is the same for all is worked out once."""

    def __init__(self, bundle: Bundle, sizes: Sizes) -> None:
        self.bundle, self.sizes, self._public = bundle, sizes, bundle.signature.numbers(secret=False)
        self._sizes = {  # of the ciphertexts of each secret argument
            number: [sizes.inputs[at] for at in bundle.inputs_of(number)]
            for number in bundle.signature.numbers(secret=True)
        }

    def read(self, key: bytes, call: Call, stored: Mapping[int, int] = {}) -> Arguments:
        """Returns the ciphertexts of the secret arguments in their order, and the public ones as arrays.

        It leaves out those that the server has `stored`, which are given with their rows.
        """
        signature, states = self.bundle.signature, self.open_state(key, call.state)
        if states:
            _require_in_step(signature, states)
        inputs = {number: value.ciphertexts for number, value in states.items()}
        lengths, public, is_checked = {**stored}, dict[int, Array](), False
        for sealed in call.requests:
            request = self.read_request(key, open_envelope(sealed, Kind.REQUEST))
            # A check in the clear was made with the first version's weights, and says nothing of a later one's.
            is_later = "like" in self.bundle.stats
            is_checked = request.head.checked_locally and len(request.inputs) == len(signature.specs) and not is_later
            if is_later and request.head.exceeds_extents:
                raise InputError(
                    "these arguments are unlike the samples, and were checked only with an earlier version's weights",
                    "Make the client from the bundle, which names the element at fault.",
                )
            for number, parts in request.inputs.items():
                if number in stored or number in states:
                    raise InputError(
                        f"the server keeps {format_argument(number, signature.names)}, and a request holds it too",
                        "Encrypt only the other arguments. To replace it, store it.",
                    )
                if number in inputs:
                    raise InputError(f"two of these requests hold arg{number}", "Give each secret argument once.")
                inputs[number], lengths[number] = parts, request.head.rows
        if len(inputs) + len(stored) < len(self._sizes) or not call.requests:
            raise self._refuse_missing(self._sizes.keys() - inputs.keys() - stored.keys())
        if self._public:
            pairs = zip(self._public, call.public, strict=True)
            public, rows = signature.fill(
                {number: _read_array(signature.specs[number], part) for number, part in pairs}
            )
            lengths |= dict.fromkeys(public, rows)
            signature.checks.check_arguments(public, rows)
        head = Head(signature.require_one_length(lengths) if any(lengths.values()) else 0, is_checked)
        return Arguments([part for number in sorted(inputs) for part in inputs[number]], [*public.values()], head)

    def read_request(self, key: bytes, envelope: Envelope) -> Request:
        """Returns what a request holds, once its parts are found to be its arguments'. It reads no ciphertext."""
        lengths = envelope.require(self.bundle.fingerprint, key).sizes
        if not lengths or lengths[0] % _NUMBER_SIZE or not 0 < lengths[0] <= _NUMBER_SIZE * (1 + len(self._sizes)):
            raise malformed_error(envelope.kind)
        rows, *numbers = _unpack_numbers(envelope.parts[0])
        if numbers != sorted(self._sizes.keys() & numbers):
            raise malformed_error(envelope.kind)
        first = [lengths[0], _ID_SIZE] if self.bundle.signature.states else [lengths[0]]
        parts = envelope.require_sizes([*first, *[size for number in numbers for size in self._sizes[number]]])
        start, inputs = len(first), {}
        for number in numbers:
            inputs[number] = parts[start : (start := start + len(self._sizes[number]))]
        return Request(_unpack_head(self.bundle, envelope, rows), b"".join(parts[1 : len(first)]), inputs)

    def read_state(self, key: bytes, envelope: Envelope) -> dict[int, StateValue]:
        return read_state(self.bundle, self.sizes, key, envelope)

    def open_state(self, key: bytes, state: Part | None) -> dict[int, StateValue]:
        return self.read_state(key, open_envelope(state, Kind.STATE)) if state else {}

    def _refuse_missing(self, missing: Collection[int]) -> InputError:
        signature = self.bundle.signature
        require_stored(signature, [number for number in missing if number in signature.kept])
        if not missing:
            return InputError("a call needs a request", "Give client.encrypt(), which holds no argument.")
        wanted = "every secret argument" + " that the server does not keep" * bool(signature.kept)
        return InputError(f"no request holds arg{min(missing)}", f"Give a list of requests that has {wanted}.")


def require_stored(signature: Signature, missing: Collection[int]) -> None:
    """Refuses to go on if any kept argument is missing."""
    if missing:
        given = f"arg{min(missing)}=..."
        raise InputError(
            f"{format_argument(min(missing), signature.names)} has not been stored",
            f"Store it first: server.store(client.encrypt({given})), remote.store({given}) or `slotwise store`. "
            f"For `slotwise eval`, add a request from `slotwise encrypt --only arg{min(missing)}`.",
        )


def _require_in_step(signature: Signature, states: Mapping[int, StateValue]) -> None:
    """Refuses States that did not all start together, since their ranges are proven only for that."""
    require_stored(signature, signature.states.keys() - states)
    by_age = sorted(states, key=lambda number: states[number].calls)
    if states[by_age[0]].calls < (calls := states[by_age[-1]].calls):
        newest, oldest = (format_argument(number, signature.names) for number in (by_age[0], by_age[-1]))
        raise InputError(
            f"{newest} has been stored anew, but {oldest} has been through {format_count(calls, 'call')}",
            "Store every State anew: their ranges are proven only for calls that they go through together.",
        )


def largest_call_size(bundle: Bundle, sizes: Sizes, with_public: bool, with_kept: bool = True) -> int:
    """Returns the bytes of a call with a request for each secret argument, or for each that a server does not keep."""
    signature = bundle.signature
    numbers = [number for number in signature.numbers(secret=True) if with_kept or number not in signature.kept]
    requests = [request_size(bundle, sizes, [number]) for number in numbers] or [request_size(bundle, sizes, [])]
    public = [8 * math.prod(spec.shape) for spec in signature.specs if with_public and not spec.secret]
    return sealed_size(bundle.format, [_NUMBER_SIZE, *requests, *public])


def _uneven_error() -> InputError:
    return InputError("the arguments of this call differ in their rows", "Give each as many.")


def _unpack_head(bundle: Bundle, envelope: Envelope, number: int) -> Head:
    flags, rows = divmod(number, _BEYOND_EXTENTS)
    if rows and not (bundle.signature.batched() and rows < bundle.ports.results[0].layout.shape[0]):
        raise malformed_error(envelope.kind)
    return Head(rows, *map(bool, divmod(flags, 2)))


def _read_array(spec: Spec, part: Part) -> Array:
    try:
        return np.frombuffer(part, choose_wire_dtype(spec.dtype)).reshape((-1, *spec.shape[1:]) if spec.shape else ())
    except ValueError:
        raise malformed_error(Kind.CALL) from None


def _pack_numbers(*numbers: int) -> bytes:
    return struct.pack(f"<{len(numbers)}I", *numbers)


def _unpack_numbers(part: Part) -> tuple[int, ...]:
    return struct.unpack(f"<{len(part) // _NUMBER_SIZE}I", part)
