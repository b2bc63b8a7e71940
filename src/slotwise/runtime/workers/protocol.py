"""The messages to and from a worker. Each is a list of parts, of which the first is a header in JSON.

A request's header names it under "request", beside its fields. A reply's header has its fields, or else an "error".
"""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, Protocol

import numpy as np

from slotwise import errors
from slotwise.base.arrays import Array, centre, widen
from slotwise.base.frames import Part, read_parts, write_parts

_ENCODER, _DECODER = json.JSONEncoder(default=np.generic.item, check_circular=False), json.JSONDecoder()
_ERRORS = {kind.__name__: kind for kind in (errors.InputError, errors.FormatError, errors.WorkerLostError)}


class Reply(NamedTuple):
    fields: Mapping[str, Any] = {}
    parts: Sequence[Part] = ()


class Worker(Protocol):
    def ask(self, request: str, parts: Sequence[Part] = (), **fields: Any) -> Reply: ...

    def close(self) -> None: ...


def encode_request(request: str, parts: Sequence[Part], fields: Mapping[str, Any]) -> list[Part]:
    return [_encode_header({"request": request, **fields}), *parts]


def decode_reply(message: Sequence[Part]) -> Reply:
    """Returns the reply, or raises the error that it carries."""
    fields = _decode_header(message[0])
    if error := fields.get("error"):
        raise _ERRORS.get(error["kind"], errors.BackendError)(error["cause"], error["way_out"])
    return Reply(fields, message[1:])


def dispatch(handlers: object, request: str, parts: Sequence[Part], fields: Mapping[str, Any]) -> Reply:
    """Calls the method `on_<request>` with the parts and the fields. One that returns nothing gives an empty reply."""
    return getattr(handlers, f"on_{request}")(parts, **fields) or Reply()


def answer(handlers: object, message: Sequence[Part]) -> list[Part]:
    """Returns the reply to a request from another process. A refusal becomes its error."""
    fields = _decode_header(message[0])
    try:
        reply = dispatch(handlers, fields.pop("request"), message[1:], fields)
    except errors.Error as error:
        reply = Reply({"error": {"kind": type(error).__name__, "cause": error.cause, "way_out": error.way_out}})
    return [_encode_header(reply.fields), *reply.parts]


def serve(respond: Callable[[Sequence[Part]], Sequence[Part]]) -> None:
    """Answers requests until standard input is closed. Whatever a library prints goes to standard error."""
    with os.fdopen(os.dup(1), "wb") as out, suppress(EOFError):
        os.dup2(2, 1)
        while True:
            write_parts(out, respond(read_parts(sys.stdin.buffer)))


def encode_table(rows: Array, plain_modulus: int) -> bytes:
    """Returns rows of slots as a part: their count, their length, and then floats or residues, all in 64 bits."""
    words = (widen(rows) % plain_modulus).astype("<i8", copy=False) if plain_modulus else rows.astype("<f8", copy=False)
    return np.array(words.shape, "<i8").tobytes() + words.tobytes()


def decode_table(part: Part, plain_modulus: int) -> Array:
    """Returns the rows. Residues come back nearest to zero."""
    words = np.frombuffer(part, "<i8")
    rows = words[2:].reshape(words[:2])
    return centre(rows, plain_modulus) if plain_modulus else rows.view("<f8")


def _encode_header(fields: Mapping[str, Any]) -> bytes:
    return _ENCODER.encode(fields).encode()


def _decode_header(part: Part) -> Any:
    return _DECODER.raw_decode(str(part, "utf-8"))[0]
