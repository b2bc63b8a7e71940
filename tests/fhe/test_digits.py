"""A regular layout holds no arrays. All that it works out must be what its dense form gives."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from slotwise.fhe import layout as layouts
from slotwise.fhe.digits import Digits
from slotwise.fhe.layout import Layout


@st.composite
def regular_positions(draw):
    """Each axis in one or two digits, in any order and with any gaps."""
    shape = draw(st.lists(st.integers(1, 9), min_size=1, max_size=3))
    indices, digits = np.indices(shape), []
    for index, size in zip(indices, shape, strict=True):
        low = draw(st.integers(1, size))
        digits += [(index % low, low), (index // low, -(-size // low))]
    positions, step = np.full(shape, draw(st.integers(0, 20))), 1
    for digit, size in draw(st.permutations(digits)):
        positions, step = positions + digit * step, step * size + draw(st.integers(0, 5))
    return positions


@given(regular_positions(), st.sampled_from([1, 4, 16, 256]))
def test_a_layout_finds_positions_and_elements_without_a_table(positions, slots):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(layouts, "_FEW_ELEMENTS", 1)
        layout = Layout.of(positions.shape, positions)
        np.testing.assert_array_equal(layout.locate(np.arange(positions.size))[:, 0], positions.ravel())
        np.testing.assert_array_equal(layout.positions(), positions)
        table = np.full(max(layout.period, slots), -1)
        table[positions.ravel()] = np.arange(positions.size)
        rows = {n: row[: layout.period].tolist() for n, row in enumerate(table.reshape(-1, slots)) if row.max() >= 0}
        assert {number: held.tolist() for number, held in layout.index(slots).items()} == rows
        assert layout == Layout.from_table(positions.shape, table)


def test_a_layout_of_a_billion_elements_takes_no_memory():
    layout = Layout.row_major((30_000, 30_000))
    assert isinstance(layout.form, Digits) and len(index := layout.index(8192)) == 120_000
    assert index[7][[0, 5423, 5424]].tolist() == [30_000 + 3 * 8192, 59_999, -1]
