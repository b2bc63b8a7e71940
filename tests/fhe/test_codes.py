"""The codes in which a client writes an argument, so that it can be compared cheaply."""

import numpy as np
import pytest

from slotwise.fhe.codes import Code, Form, Spread, from_keys, to_keys


@pytest.mark.parametrize("bits", [16, 32, 64])
def test_the_keys_of_floats_keep_their_order_and_neighbours(bits):
    limits = np.finfo(dtype := np.dtype(f"f{bits // 8}"))
    values = np.array([-limits.max, -1.5, -limits.smallest_subnormal, 0, limits.smallest_subnormal, 0.1], dtype)
    keys = to_keys(values, bits)
    assert (np.diff(keys.astype(object)) > 0).all()
    assert keys[2:5].tolist() == [-1, 0, 1] == to_keys([values[2], -0.0, values[4]], bits).tolist()
    np.testing.assert_array_equal(from_keys(keys, bits), values)
    np.testing.assert_array_equal(from_keys(keys + 1, bits), np.nextafter(values, dtype.type(np.inf)))


def test_a_digit_is_written_in_planes():
    values = np.array([12, 10, 13])
    assert Code("thermometer", 4, 1, 10).encode(values)[:, 0].T.tolist() == [[1, 1, 0], [0, 0, 0], [1, 1, 1]]
    assert Code("one-hot", 4, 1, 10).encode(values)[:, 0].T.tolist() == [[0, 0, 1, 0], [1, 0, 0, 0], [0, 0, 0, 1]]


def test_digits_are_in_blocks_of_bit_reversed_order():
    assert Code("thermometer", 2, 12, 0).significance.tolist() == [0, 2, 1, 3, 4, 6, 5, 7, 8, 10, 9, 11]


def test_the_digits_of_a_whole_int64_add_up_to_it():
    values = np.array([-(2**63), -1, 0, 12345678901234567, 2**63 - 1])
    code = Code("thermometer", 17, 16, -(2**63))
    digits = code.encode(values).sum(0).astype(object)
    assert (17 ** code.significance.astype(object) @ digits + code.lowest).tolist() == values.tolist()


def test_one_digit_of_a_column_may_be_taken_of_the_whole_table():
    code = Code("thermometer", 10, 1, lowest=1000, unit=10)
    assert code.holds([0, 1099]) and not Code("thermometer", 10, 2, 1000).holds([0, 1099])
    assert code.encode(np.array([1000, 1039])).sum(0).tolist() == [[0, 3]]


def test_a_spread_form_holds_copies():
    form = Form(0, Code("thermometer", 2, 1, 0), Spread((1, 3), (2, 3)))
    assert form.encode(np.array([1, 0, 1])).tolist() == [[[[1, 0, 1], [1, 0, 1]]]]
    assert form.row_axis == 3
