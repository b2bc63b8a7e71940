"""Writes and reads lists of byte strings, for messages to workers and for stored records.

A list is its length, and then each part as its length and its bytes. Lengths are 64 bits, little-endian.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import IO

Part = bytes | memoryview


def write_parts(stream: IO[bytes], parts: Sequence[Part]) -> None:
    stream.write(len(parts).to_bytes(8, "little"))
    for part in parts:
        stream.write(len(part).to_bytes(8, "little"))
        stream.write(part)
    stream.flush()


def read_parts(stream: IO[bytes]) -> list[bytes]:
    """Returns the next list, or raises `EOFError` if the stream ends before that does."""
    return [_read_exactly(stream, _read_length(stream)) for _ in range(_read_length(stream))]


def _read_length(stream: IO[bytes]) -> int:
    return int.from_bytes(_read_exactly(stream, 8), "little")


def _read_exactly(stream: IO[bytes], size: int) -> bytes:
    if len(data := stream.read(size)) < size:
        raise EOFError
    return data
