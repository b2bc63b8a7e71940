"""Parts of a message that stay in its file, so that the message may be larger than memory."""

from __future__ import annotations

import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import overload

from slotwise.errors import FormatError


@dataclass(frozen=True)
class FileParts(Sequence[bytes]):
    """Byte strings that are read from their file when they are asked for.

    Each must then have the CRC-32 that it had when the file was verified.
    """

    path: str  # absolute, since workers read it too
    offsets: Sequence[int]
    sizes: Sequence[int]
    checksums: Sequence[int]

    def __len__(self) -> int:
        return len(self.sizes)

    @overload
    def __getitem__(self, at: int) -> bytes: ...

    @overload
    def __getitem__(self, at: slice) -> FileParts: ...

    def __getitem__(self, at: int | slice) -> bytes | FileParts:
        if isinstance(at, slice):
            return FileParts(self.path, self.offsets[at], self.sizes[at], self.checksums[at])
        try:
            with open(self.path, "rb") as file:
                file.seek(self.offsets[at])
                part = file.read(self.sizes[at])
        except OSError:
            raise _refuse("cannot be read") from None
        if len(part) != self.sizes[at] or zlib.crc32(part) != self.checksums[at]:
            raise _refuse("is damaged")
        return part


def _refuse(fault: str) -> FormatError:
    """Returns a refusal that names no path, since a server may send it to a client."""
    return FormatError(f"the file of a stored argument {fault}", "Store it again.")
