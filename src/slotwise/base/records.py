"""A record: a description as typed JSON, with its arrays beside it as raw bytes, all compressed into one part."""

from __future__ import annotations

import hashlib
import io
from collections.abc import Sequence
from typing import Literal, TypeVar

import msgspec
import numpy as np
import xxhash
import zstandard
from numpy.typing import DTypeLike

from slotwise.base.arrays import Array
from slotwise.base.frames import Part, list_pieces, read_parts

T = TypeVar("T")

# How an array's elements are stored: as they are, as in all of format 1; each less the one before, since those of an
# index then repeat, and compress; or doubles in single precision, where that changes none.
Coding = Literal["raw", "steps", "single"]


class Blobs:
    """The raw bytes that a description refers to by number. Equal ones are kept once, and none is copied."""

    def __init__(self, parts: Sequence[Part] = ()) -> None:
        self.parts = list(parts)
        self._numbers: dict[bytes, int] = {}

    def add(self, data: Part) -> int:
        number = self._numbers.setdefault(xxhash.xxh3_128_digest(data), len(self.parts))
        if number == len(self.parts) or np.any(np.frombuffer(data, "B") != np.frombuffer(self.parts[number], "B")):
            self.parts.append(data)
            return len(self.parts) - 1
        return number

    def add_array(self, values: Array) -> tuple[int, Coding]:
        """Adds an array's elements, in the coding that takes the least room."""
        coding: Coding = "raw"
        flat = values.ravel()
        if flat.dtype == np.int32:
            flat, coding = np.diff(flat, prepend=np.int32(0)), "steps"
        elif flat.dtype == np.float64:
            with np.errstate(over="ignore"):
                if ((single := flat.astype(np.float32)) == flat).all():
                    flat, coding = single, "single"
        return self.add(flat.astype(flat.dtype.newbyteorder("<"), copy=False).view("B").data), coding

    def array(self, number: int, coding: Coding, dtype: DTypeLike) -> Array:
        """Returns the elements that `add_array` was given, in one row."""
        stored = np.frombuffer(self.parts[number], np.dtype("f4" if coding == "single" else dtype).newbyteorder("<"))
        return stored.cumsum(dtype=dtype) if coding == "steps" else stored.astype(dtype, copy=False)

    def add_floats(self, values: Array | Sequence[float]) -> int:
        """Adds floats, which may be infinite as JSON's may not, and returns their number."""
        return self.add(np.asarray(values, "<f8").tobytes())

    def floats(self, number: int) -> Array:
        return np.frombuffer(self.parts[number], "<f8")


def serialize(description: object, blobs: Blobs) -> list[Part]:
    """Returns the record, in pieces to be read one after another. It empties the blobs, which may be large."""
    parts, blobs.parts = blobs.parts, []
    return list_pieces([msgspec.json.encode(description, enc_hook=np.generic.item), *parts])


def deserialize(data: bytes, type: type[T]) -> tuple[T, Blobs]:
    text, *parts = read_parts(io.BytesIO(data))
    return msgspec.json.decode(text, type=type), Blobs(parts)


def digest(*pieces: Part) -> bytes:
    hashed = hashlib.sha256()
    for piece in pieces:
        hashed.update(piece)
    return hashed.digest()


def compress(*pieces: Part) -> bytes:
    size, stream = sum(map(len, pieces)), io.BytesIO()
    with zstandard.ZstdCompressor().stream_writer(stream, size, closefd=False) as writer:
        for piece in pieces:
            writer.write(piece)
    return stream.getvalue()


def decompress(part: Part, most: int) -> bytes:
    """Returns the bytes, unless they would be more than `most`."""
    if not 0 <= zstandard.frame_content_size(part) <= most:
        raise ValueError(f"it takes more than {most >> 20} MiB")
    return zstandard.ZstdDecompressor().decompress(part)


def require(holds: object, what: str) -> None:
    """Refuses a record in which something that must hold does not."""
    if not holds:
        raise ValueError(f"there is a fault in {what}")
