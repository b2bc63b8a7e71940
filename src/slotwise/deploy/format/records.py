"""A description as typed JSON, with its arrays beside it as raw bytes, all compressed into one part."""

from __future__ import annotations

import hashlib
import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

import msgspec
import numpy as np
import zstandard

from slotwise.base.arrays import Array
from slotwise.base.frames import Part, read_parts, write_parts
from slotwise.deploy.format.envelope import Envelope
from slotwise.errors import Error, FormatError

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
        """JSON has no infinity."""
        return self.add(np.asarray(values, "<f8").tobytes())

    def floats(self, number: int) -> Array:
        return np.frombuffer(self.parts[number], "<f8")


def laid_out(description: object, blobs: Blobs) -> bytes:
    write_parts(stream := io.BytesIO(), [msgspec.json.encode(description, enc_hook=np.generic.item), *blobs.parts])
    return stream.getvalue()


def digest(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()


def compressed(data: bytes) -> bytes:
    return zstandard.ZstdCompressor().compress(data)


def expanded(part: Part, most: int) -> bytes:
    if not 0 <= zstandard.frame_content_size(part) <= most:
        raise ValueError(f"it takes more than {most >> 20} MiB")
    return zstandard.ZstdDecompressor().decompress(part)


def described(data: bytes, type: type[T]) -> tuple[T, Blobs]:
    text, *parts = read_parts(io.BytesIO(data))
    return msgspec.json.decode(text, type=type), Blobs(parts)


@contextmanager
def reading(envelope: Envelope) -> Iterator[None]:
    """The checksum was right, so only a forger's file fails here, in any way at all."""
    try:
        yield
    except FormatError:
        raise
    except Exception as error:
        detail = error.cause if isinstance(error, Error) else str(error)
        raise envelope.malformed(ascii(detail[:200])[1:-1] or type(error).__name__) from None
