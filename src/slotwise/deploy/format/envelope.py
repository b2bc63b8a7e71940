"""The one wrapping of every file and message. docs/internals/formats.md describes it."""

from __future__ import annotations

import hashlib
import os
import struct
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from enum import IntEnum
from itertools import accumulate, chain
from pathlib import Path
from typing import Any

import xxhash

from slotwise.base.file_parts import FileParts
from slotwise.base.files import PathLike, path_of, reading
from slotwise.base.frames import Part
from slotwise.errors import Error, FormatError, InputError, Location

FORMAT = 2
MAGIC = b"SLOTWISE"
NO_KEY = bytes(16)

_HEADER = struct.Struct("<8sHHI32s16s")  # the magic, the format, the kind, the count of parts, the program and the key
# By format. SHA-256 takes longer than a small evaluation on a processor without instructions for it.
_CHECKSUMS: dict[int, Callable[..., Any]] = {1: hashlib.sha256, 2: xxhash.xxh64}
Bytes = bytes | bytearray | memoryview
_COPY_IT = "Copy it again from where it was made, as binary data."
_BLOCK = 1 << 20  # the bytes of a file that are read at once
_MOST_FILE_PARTS = 1 << 22


class Kind(IntEnum):
    PROGRAM = 1
    BUNDLE = 2
    SECRET_KEY = 3
    PUBLIC_KEY = 4
    EVALUATION_KEYS = 5
    REQUEST = 6
    RESULT = 7
    CALL = 8
    REQUEST_LIST = 9
    RESULT_LIST = 10
    STATE = 11
    LEDGER = 12
    DATA_FOLDER = 13
    ACCOUNT = 14

    @property
    def label(self) -> str:
        return f"{'a set of' if self is Kind.EVALUATION_KEYS else 'a'} {self.name.lower().replace('_', ' ')}"


_KINDS = {kind.value: kind for kind in Kind}


@dataclass(frozen=True)
class Envelope:
    """The parts of a file or a message, with the program and the key that they belong to."""

    format: int  # that of the program that it belongs to
    kind: Kind
    program: bytes  # its fingerprint
    key: bytes  # the fingerprint of the secret key that it belongs to
    parts: Sequence[Part]

    @property
    def sizes(self) -> list[int]:
        """The bytes of each part, without reading any from a file."""
        return [*self.parts.sizes] if isinstance(self.parts, FileParts) else [*map(len, self.parts)]

    def seal(self) -> bytes:
        return b"".join(self.stream(self.sizes, self.parts))

    def stream(self, sizes: Sequence[int], parts: Iterable[Part]) -> Iterator[Part]:
        """Yields the pieces of this envelope with other parts, which have these sizes and may still be being made."""
        head = _HEADER.pack(MAGIC, self.format, self.kind, len(sizes), self.program, self.key)
        checksum = _CHECKSUMS[self.format]()
        for piece in chain([head + struct.pack(f"<{len(sizes)}Q", *sizes)], parts):
            checksum.update(piece)
            yield piece
        yield checksum.digest()

    def require(self, program: bytes, key: bytes | None = None) -> Envelope:
        """Returns the envelope, once it is found to be for the program, and any key, with these fingerprints."""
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

    def require_sizes(self, sizes: Sequence[int]) -> Sequence[Part]:
        """Returns the parts, which must have these sizes."""
        if self.sizes != list(sizes):
            raise malformed_error(self.kind)
        return self.parts

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Turns any failure into a `FormatError`. The checksum was right, so only a forger's file fails here."""
        try:
            yield
        except FormatError:
            raise
        except Exception as error:
            detail = error.cause if isinstance(error, Error) else str(error)
            raise malformed_error(self.kind, ascii(detail[:200])[1:-1] or type(error).__name__) from None


def malformed_error(kind: Kind, detail: str = "") -> FormatError:
    """Returns the refusal of a file or a message whose parts are not what its kind needs."""
    cause = f"this is {kind.label} that does not hold what it should"
    return FormatError(f"{cause}: {detail}" if detail else cause, "Make it again with slotwise.")


def require_bytes_of(kind: Kind, data: object) -> Part:
    """Returns bytes that cannot change. It copies only those that could."""
    if not isinstance(data, Bytes):
        raise InputError(f"{kind.label} must be bytes, not {type(data).__name__}", "Pass it as slotwise gave it.")
    if isinstance(data, memoryview) and isinstance(data.obj, bytes) and data.c_contiguous and data.nbytes:
        return data.cast("B")
    return bytes(data)


def require_no_key(given: PathLike) -> None:
    """Refuses to write to a file that holds a secret key, which would be lost for good."""
    if read_kind(path := path_of(given)) == Kind.SECRET_KEY:
        raise InputError(
            "this file holds a secret key, which would be lost for good",
            "Name another file, or delete this one first.",
            Location(str(path)),
        )


def read_kind(path: Path) -> int | None:
    """Returns the kind that a file's header gives, or None if it is not one of slotwise's."""
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return peek_kind(file.read(_HEADER.size))
    return None


def peek_kind(data: Bytes) -> int | None:
    """Returns the kind that a header gives, without any check of the rest."""
    magic, _, kind, *_ = _HEADER.unpack(bytes(data[: _HEADER.size]).ljust(_HEADER.size))
    return int(kind) if magic == MAGIC else None


def sealed_size(format: int, sizes: Sequence[int]) -> int:
    """Returns the bytes of an envelope with parts of these sizes."""
    return _HEADER.size + 8 * len(sizes) + sum(sizes) + int(_CHECKSUMS[format]().digest_size)


def open_envelope(data: object, *kinds: Kind) -> Envelope:
    """Returns the envelope, which must be whole and of one of these kinds. Its parts are views of the data."""
    view = memoryview(require_bytes_of(kinds[0], data))
    start, sizes, checksum = _read_sizes(lambda at, count: view[at : at + count], len(view), kinds[0])
    checksum.update(view[: (end := start + sum(sizes))])
    parts = [view[start : (start := start + size)] for size in sizes]
    return _accept(view[: _HEADER.size], parts, checksum.digest() == view[end:], kinds)


def scan_envelope(path: PathLike, *kinds: Kind) -> Envelope:
    """Returns what `open_envelope` does for a file of any size, which it reads once. Its parts are `FileParts`."""
    with reading(path) as file:

        def read(at: int, count: int) -> bytes:
            file.seek(at)
            if len(data := file.read(count)) < count:
                raise FormatError("this is cut short", _COPY_IT)
            return data

        length = os.fstat(file.fileno()).st_size
        start, sizes, checksum = _read_sizes(read, length, kinds[0], _MOST_FILE_PARTS)
        checksum.update(head := read(0, start))
        (*offsets, end), crcs = accumulate(sizes, initial=start), []
        for offset, size in zip(offsets, sizes, strict=True):
            crcs.append(0)
            for at in range(0, size, _BLOCK):
                checksum.update(block := read(offset + at, min(_BLOCK, size - at)))
                crcs[-1] = zlib.crc32(block, crcs[-1])
        is_intact = end + checksum.digest_size == length and checksum.digest() == read(end, checksum.digest_size)
        return _accept(head, FileParts(os.path.abspath(path), offsets, sizes, crcs), is_intact, kinds)


def _read_sizes(
    read: Callable[[int, int], Part], length: int, kind: Kind, most_parts: int = 1 << 32
) -> tuple[int, Sequence[int], Any]:
    """Returns where the parts start, their sizes and a new checksum, given what reads so many bytes at an offset."""
    head = bytes(read(0, min(length, _HEADER.size)))
    if not head or not MAGIC.startswith(head[: len(MAGIC)]):
        raise FormatError(
            f"this is not {kind.label}, nor anything else of slotwise's", "Check that it is the right one."
        )
    if len(head) < _HEADER.size:
        raise FormatError("this is cut short", _COPY_IT)
    _, version, _, count, _, _ = _HEADER.unpack(head)
    if version > FORMAT:
        raise FormatError(
            f"this is in format {version}, and this slotwise reads up to format {FORMAT}",
            "Upgrade slotwise. If it was made with this version, it is damaged.",
        )
    checksum = _CHECKSUMS[version or FORMAT]()
    start, end = _HEADER.size + 8 * count, length - checksum.digest_size
    is_listed = start <= end and count <= most_parts
    if not is_listed or start + sum(sizes := struct.unpack(f"<{count}Q", read(_HEADER.size, 8 * count))) > end:
        raise FormatError("this is cut short, or damaged", _COPY_IT)
    return start, sizes, checksum


def _accept(head: Part, parts: Sequence[Part], is_intact: bool, kinds: Sequence[Kind]) -> Envelope:
    _, version, number, _, program, key = _HEADER.unpack_from(head)
    if not is_intact or not version or not (kind := _KINDS.get(number)):
        raise FormatError("this is damaged: its checksum does not match", _COPY_IT)
    if kind not in kinds:
        advice = "Keep it to yourself: it decrypts everything." if kind is Kind.SECRET_KEY else "Check which is which."
        raise FormatError(f"this is {kind.label}, not {kinds[0].label}", advice)
    return Envelope(version, kind, program, key, parts)
