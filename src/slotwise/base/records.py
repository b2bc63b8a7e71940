"""A record: a description as typed JSON, with its arrays beside it as raw bytes, all compressed into one part."""

from __future__ import annotations

import hashlib
import io
from collections.abc import Sequence
from typing import TypeVar

import msgspec
import numpy as np
import zstandard

from slotwise.base.arrays import Array
from slotwise.base.frames import Part, read_parts, write_parts

T = TypeVar("T")


class Blobs:
    """The raw bytes that a description refers to by number. Equal ones are kept once."""

    def __init__(self, parts: Sequence[bytes] = ()) -> None:
        self.parts = list(parts)
        self._numbers: dict[bytes, int] = {}

    def add(self, data: bytes) -> int:
        if (number := self._numbers.setdefault(data, len(self.parts))) == len(self.parts):
            self.parts.append(data)
        return number

    def add_floats(self, values: Array | Sequence[float]) -> int:
        """Adds floats, which may be infinite as JSON's may not, and returns their number."""
        return self.add(np.asarray(values, "<f8").tobytes())

    def floats(self, number: int) -> Array:
        return np.frombuffer(self.parts[number], "<f8")


def serialize(description: object, blobs: Blobs) -> bytes:
    write_parts(stream := io.BytesIO(), [msgspec.json.encode(description, enc_hook=np.generic.item), *blobs.parts])
    return stream.getvalue()


def deserialize(data: bytes, type: type[T]) -> tuple[T, Blobs]:
    text, *parts = read_parts(io.BytesIO(data))
    return msgspec.json.decode(text, type=type), Blobs(parts)


def digest(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()


def compress(data: bytes) -> bytes:
    return zstandard.ZstdCompressor().compress(data)


def decompress(part: Part, most: int) -> bytes:
    """Returns the bytes, unless they would be more than `most`."""
    if not 0 <= zstandard.frame_content_size(part) <= most:
        raise ValueError(f"it takes more than {most >> 20} MiB")
    return zstandard.ZstdDecompressor().decompress(part)


def require(holds: object, what: str) -> None:
    """Refuses a record in which something that must hold does not."""
    if not holds:
        raise ValueError(f"there is a fault in {what}")
