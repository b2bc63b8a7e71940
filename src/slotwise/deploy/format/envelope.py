"""The one wrapping of every file and message. docs/formats.md describes it."""

from __future__ import annotations

import hashlib
import struct
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from enum import IntEnum
from itertools import accumulate, pairwise
from pathlib import Path

from slotwise.base.files import PathLike, path_of
from slotwise.base.frames import Part
from slotwise.errors import FormatError, InputError, Location

FORMAT = 1
MAGIC = b"SLOTWISE"
NO_KEY = bytes(16)

_HEADER = struct.Struct("<8sHHI32s16s")  # the magic, the format, the kind, the count of parts, the program and the key
_CHECKSUM = hashlib.sha256().digest_size
_COPY_IT = "Copy it again from where it was made, as binary data."


class Kind(IntEnum):
    PROGRAM = 1
    BUNDLE = 2
    SECRET_KEY = 3
    PUBLIC_KEY = 4
    EVALUATION_KEYS = 5
    REQUEST = 6
    RESULT = 7
    CALL = 8

    @property
    def label(self) -> str:
        return f"{'a set of' if self is Kind.EVALUATION_KEYS else 'a'} {self.name.lower().replace('_', ' ')}"


@dataclass(frozen=True)
class Envelope:
    kind: Kind
    program: bytes  # its fingerprint
    key: bytes  # the fingerprint of the secret key that it belongs to
    parts: Sequence[Part]

    def sealed(self) -> bytes:
        pieces = [
            _HEADER.pack(MAGIC, FORMAT, self.kind, len(self.parts), self.program, self.key),
            struct.pack(f"<{len(self.parts)}Q", *map(len, self.parts)),
            *self.parts,
        ]
        checksum = hashlib.sha256()
        for piece in pieces:
            checksum.update(piece)
        return b"".join([*pieces, checksum.digest()])

    def require(self, program: bytes, key: bytes | None = None) -> Envelope:
        if self.program != program:
            raise FormatError(
                f"this is {self.kind.label} for the program {self.program[:4].hex()}, not for {program[:4].hex()}",
                "Give both sides files from the same compilation, and make the keys and requests again from those.",
            )
        if key is not None and self.key != key:
            raise FormatError(
                f"this is {self.kind.label} for the key {self.key[:4].hex()}, not for {key[:4].hex()}",
                "Use the keys of the client that it belongs to.",
            )
        return self

    def sized(self, sizes: Sequence[int]) -> Sequence[Part]:
        """The parts, which must have these sizes."""
        if [*map(len, self.parts)] != list(sizes):
            raise self.malformed()
        return self.parts

    def malformed(self, detail: str = "") -> FormatError:
        cause = f"this is {self.kind.label} that does not hold what it should"
        return FormatError(f"{cause}: {detail}" if detail else cause, "Make it again with slotwise.")


def require_no_key(given: PathLike) -> None:
    """Before a file is written. A secret key that is overwritten is lost for good."""
    if stored_kind(path := path_of(given)) == Kind.SECRET_KEY:
        raise InputError(
            "this file holds a secret key, which would be lost for good",
            "Name another file, or delete this one first.",
            Location(str(path)),
        )


def stored_kind(path: Path) -> int | None:
    """What its header says, if it is a file of slotwise's."""
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                magic, _, kind, *_ = _HEADER.unpack(file.read(_HEADER.size).ljust(_HEADER.size))
            return int(kind) if magic == MAGIC else None
    return None


def sealed_size(sizes: Sequence[int]) -> int:
    return _HEADER.size + 8 * len(sizes) + sum(sizes) + _CHECKSUM


def opened(data: object, *kinds: Kind) -> Envelope:
    """Its parts are views of the data."""
    wanted = kinds[0].label
    if not isinstance(data, bytes | bytearray | memoryview):
        raise InputError(f"{wanted} must be bytes, not {type(data).__name__}", "Pass it as slotwise gave it.")
    view = memoryview(data if isinstance(data, bytes) else bytes(data))
    if not view or not MAGIC.startswith(view[: len(MAGIC)]):
        raise FormatError(f"this is not {wanted}, nor anything else of slotwise's", "Check that it is the right one.")
    if len(view) < sealed_size([]):
        raise FormatError("this is cut short", _COPY_IT)
    _, version, kind, count, program, key = _HEADER.unpack_from(view)
    if version > FORMAT:
        raise FormatError(
            f"this is in format {version}, and this slotwise reads up to format {FORMAT}",
            "Upgrade slotwise. If it was made with this version, it is damaged.",
        )
    start, end = _HEADER.size + 8 * count, len(view) - _CHECKSUM
    sizes = struct.unpack_from(f"<{count}Q", view, _HEADER.size) if start <= end else ()
    if (whole := start + sum(sizes)) > end:
        raise FormatError("this is cut short, or damaged", _COPY_IT)
    if whole < end or hashlib.sha256(view[:end]).digest() != view[end:] or not version or kind not in [*Kind]:
        raise FormatError("this is damaged: its checksum does not match", _COPY_IT)
    if kind not in kinds:
        advice = "Keep it to yourself: it decrypts everything." if kind == Kind.SECRET_KEY else "Check which is which."
        raise FormatError(f"this is {Kind(kind).label}, not {wanted}", advice)
    return Envelope(Kind(kind), program, key, [view[a:b] for a, b in pairwise(accumulate(sizes, initial=start))])
