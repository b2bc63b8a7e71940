"""Writes and reads lists of byte strings, for messages to workers and for stored records.

A list is its length, and then each part as its length and its bytes. Lengths are 64 bits, little-endian.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import chain
from typing import IO

Part = bytes | memoryview


def list_pieces(parts: Sequence[Part]) -> list[Part]:
    """Returns the parts with their lengths between them."""
    pairs = ((len(part).to_bytes(8, "little"), part) for part in parts)
    return [len(parts).to_bytes(8, "little"), *chain.from_iterable(pairs)]


def write_parts(stream: IO[bytes], parts: Sequence[Part]) -> None:
    stream.writelines(list_pieces(parts))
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
