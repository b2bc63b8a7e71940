"""Tables as the Go worker has them: the number of rows, their length, and then the words, 64-bit little-endian."""

from typing import IO

import numpy as np

from slotwise.arrays import Array
from slotwise.schemes.parameters import Parameters


def write_table(stream: IO[bytes], table: Array, parameters: Parameters) -> None:
    words = (table % parameters.plain_modulus).astype("<i8") if parameters.plain_modulus else table.astype("<f8")
    stream.write(np.array(table.shape, "<i8").tobytes())
    stream.write(words.tobytes())


def read_table(stream: IO[bytes]) -> Array:
    """The words, as integers."""

    def words(count: int) -> Array:
        if len(data := stream.read(8 * count)) < 8 * count:
            raise EOFError
        return np.frombuffer(data, "<i8")

    rows, length = words(2).tolist()
    return words(rows * length).reshape(rows, length)
