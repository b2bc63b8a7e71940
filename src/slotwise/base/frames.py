"""What travels to and from a worker. OpenFHE's interpreter loads this file too, so it needs only Python 3.10.

A request is one byte and a list of parts, and an answer is a list of parts. A list is its length, and then each part as
its length and its bytes. Lengths are 64 bits, little-endian.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Sequence
from typing import IO

Part = bytes | memoryview


def write_parts(stream: IO[bytes], parts: Sequence[Part]) -> None:
    stream.write(len(parts).to_bytes(8, "little"))
    for part in parts:
        stream.write(len(part).to_bytes(8, "little"))
        stream.write(part)
    stream.flush()


def read_parts(stream: IO[bytes], advance: Callable[[], None] = lambda: None) -> list[bytes]:
    """`advance` is called as each part arrives."""

    def exactly(size: int) -> bytes:
        if len(data := stream.read(size)) < size:
            raise EOFError
        return data

    def length() -> int:
        return int.from_bytes(exactly(8), "little")

    parts = []
    for _ in range(length()):
        parts.append(exactly(length()))
        advance()
    return parts


def serve(answer: Callable[[bytes, list[bytes]], Sequence[Part]]) -> None:
    """Until standard input is closed. Whatever a library prints goes to standard error, and spoils no answer."""
    with os.fdopen(os.dup(1), "wb") as out:
        os.dup2(2, 1)
        while request := sys.stdin.buffer.read(1):
            write_parts(out, answer(request, read_parts(sys.stdin.buffer)))
