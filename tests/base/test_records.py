"""The arrays of a record."""

import numpy as np
import pytest

from slotwise.base.records import Blobs, compress, decompress, deserialize, serialize


@pytest.mark.parametrize(
    ("values", "coding"),
    [
        (np.int32([-(2**31), 2**31 - 1, -1, 0]), "steps"),
        (np.array([0.5, -0.0, np.inf, 2.0**100]), "single"),
        (np.array([0.5, 0.1]), "raw"),
        (np.array([1e300, 1.0]), "raw"),
        (np.array([1e-300, 1.0]), "raw"),
        (np.arange(12, dtype="int8").reshape(3, 4).T, "raw"),
    ],
)
def test_an_array_comes_back_bit_for_bit_from_its_coding(values, coding):
    number, chosen = (blobs := Blobs()).add_array(values)
    _, read = deserialize(decompress(compress(*serialize(None, blobs)), 1 << 20), type(None))
    assert chosen == coding and read.array(number, coding, values.dtype).tobytes() == values.tobytes()


def test_equal_arrays_are_kept_once():
    blobs = Blobs()
    assert [blobs.add_array(np.arange(count))[0] for count in (3, 4, 3)] == [0, 1, 0]
