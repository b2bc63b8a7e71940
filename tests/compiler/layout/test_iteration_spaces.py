"""Products of two secrets, at sizes that suit no power of two."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.checks import assert_like_numpy, ints, reals, samples, slow, thorough

# The most rotations and levels that each may take on SEAL.
PRODUCTS = {
    (17, 19, 23): (8, 1),
    (33, 33, 33): (25, 1),
    (130, 17, 66): (64, 1),
    (61, 59, 67): (92, 2),
    (67, 61, 59): (78, 2),
    (65, 65, 65): (90, 2),
}


@pytest.mark.parametrize("sizes", [slow(sizes) if max(sizes) < 40 else thorough(sizes) for sizes in PRODUCTS], ids=str)
def test_a_size_just_over_a_power_of_two_does_not_double_the_work(sizes):
    specs, (rotations, depth) = (reals(*sizes[:2]), reals(*sizes[1:])), PRODUCTS[sizes]
    stats = assert_like_numpy(np.matmul, *specs, samples=samples(specs, 8), backend="seal").stats
    assert stats["rotations"] <= rotations and stats["depth"] <= depth
    slots = stats["ring_degree"] // 2
    assert stats["input_ciphertexts"] <= sum(2 * -(-np.prod(spec.shape) // slots) for spec in specs)


@pytest.mark.thorough
@settings(max_examples=15)
@given(st.integers(1, 3), st.integers(1, 24), st.integers(1, 24), st.integers(1, 24))
def test_a_product_of_any_sizes_is_exact(batch, rows, terms, columns):
    assert_like_numpy(np.matmul, ints(batch, rows, terms), ints(batch, terms, columns))
