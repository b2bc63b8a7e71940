"""Packing one ciphertext at a time."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import pytest

from slotwise.fhe.layout import Layout
from slotwise.fhe.packing import Packing


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("dtype", ["float16", ">i2", "bool"])
@pytest.mark.parametrize("shape", [(), (3,), (37, 5)])
def test_a_mapped_file_packs_as_its_array_does(tmp_path: Path, shape, dtype, order):
    tensor = np.asarray(np.random.default_rng(0).integers(0, 9, shape), dtype, order)
    np.save(tmp_path / "table.npy", tensor)
    mapped, packing = np.load(tmp_path / "table.npy", mmap_mode="r"), Packing(Layout.row_major(shape), 32)
    vectors = [packing.pack_one(mapped, number) for number in range(packing.ciphertexts)]
    np.testing.assert_array_equal(vectors, packing.pack(tensor))
    np.testing.assert_array_equal(packing.unpack(vectors), tensor)
