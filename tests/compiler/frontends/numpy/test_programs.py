"""Small NumPy programs, compiled and run encrypted."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import slotwise as sw
from tests.support.checks import assert_like_numpy, assert_same, ints, reals, thorough

RANDOM = np.random.default_rng(0)
W = RANDOM.normal(size=(7, 5))
BIG = RANDOM.normal(size=(5000, 3)) / 70


def writes_through_a_view(x):
    y = x * 2
    row = y[1]
    row += 1
    y[:, ::2] = x[:, :3] * x[:, 2:]
    y.T[0] *= 3
    return y, row


def copies_are_apart(x):
    y = x.copy()
    picked = y[[0, 1]]
    total = kept = y[0, 0]
    y[0] = 7
    picked -= 1
    total += 1
    return x, y, picked, total, kept


def arrays_of_rank_0_are_written_in_place(x):
    y, total = x.copy(), np.zeros_like(x, shape=())
    corner, alias = y[0, 0, ...], total
    corner += 1
    total += x[1, 1]
    return y, alias


def reshapes_are_written(x):
    flat = x[0].copy()
    flat.reshape(2, 2)[1] = 0
    y = (x.T * 2).reshape(-1)
    y += 1
    y[:0] = x[0, :0]
    return flat, y


def loop_over_elements(x):
    out = np.zeros_like(x, shape=3)
    for i, row in enumerate(x):
        out[i] = sum(row) + row[i] * row[-1]
    return out


PROGRAMS = {
    "arithmetic": (lambda x, y: (1 - x) * y / 4 - -x + np.square(+y), reals(3, 5), reals(5)),
    "both_broadcast": (lambda x, y: x[:, None] - y, reals(6), reals(11)),
    "scalars": (lambda x, y: x * y + 1, reals(), reals()),
    "powers": (lambda x: (x**0, x**1, x**2.0, x**7), reals(4)),
    "matvec": (lambda x: W @ x, reals(5)),
    "vecmat": (lambda x: x @ W, reals(7)),
    "secret_times_public": (lambda x: x @ W, reals(6, 7)),
    "public_times_secret": (lambda x: W @ x, reals(5, 3)),
    "broadcast_matmul": (lambda x, y: x @ y, reals(2, 1, 3, 4), reals(3, 4, 2)),
    "gram": (lambda x: x.T @ x, reals(20, 3)),
    "dots": (lambda x, y: (np.dot(x, y), x.dot(2), np.inner(x, y.T), np.vdot(x, x)), reals(3, 4), reals(4, 2)),
    "tensordot": (lambda x, y: np.tensordot(x, y, ([0, 2], [2, 1])), reals(2, 3, 4), reals(5, 4, 2)),
    "outer": (np.outer, reals(3), reals(5)),
    "einsum_of_three": (lambda x, y: np.einsum("i,ij,j", x, W, y), reals(7), reals(5)),
    "einsum_implicit": (lambda x: np.einsum("...ba", x), reals(2, 3, 4)),
    "einsum_diagonal": (lambda x: (np.einsum("ii->i", x), np.einsum("ii", x), np.trace(x, 1)), reals(5, 5)),
    "einsum_unit_axis": (lambda x, y: np.einsum("ij,ij->i", x, y), reals(3, 1), reals(3, 4)),
    "sums": (lambda x: (x.sum(), x.sum(0), np.sum(x, (1, -1), keepdims=True), np.add.reduce(x)), reals(3, 5, 6)),
    "strided_vector": (lambda x: W @ x.sum(axis=1), reals(5, 9)),
    "sum_of_a_slice": (lambda x: x[1:4, :3].sum(), reals(5, 6)),
    "sum_after_a_constant": (lambda x: (x + 1).sum(), reals(5)),
    "statistics": (lambda x: (x.mean(0), x.var(1, ddof=1), x.prod(1), np.prod(x[0])), reals(3, 7)),
    "reshape": (lambda x: (x * x).reshape(5, -1) + x.reshape((5, 3), order="F"), reals(3, 5)),
    "roll": (lambda x: np.roll(x, 2) * np.roll(x, (1, -2), (0, 1)), reals(3, 5)),
    "slices": (lambda x: x[1:, ::2] - x[:-1, ::-2] + x[-1, None, 0], reals(4, 7)),
    "fancy_index": (lambda x: x[[2, 2, 0]] + x[np.arange(5) % 2 == 0], reals(5)),
    "joins": (lambda x, y: np.concatenate([np.stack([x, y * y]), np.ones((1, 3))]), reals(3), reals(3)),
    "split": (lambda x: np.multiply(*np.split(x, 2)), reals(10)),
    "pads": (lambda x: np.pad(x, 1, constant_values=2) + np.pad(x, 1, "reflect") + np.pad(x, 1), reals(3, 3)),
    "repeated_terms": (lambda x: W @ np.pad(x, 1, "edge"), reals(3)),
    "triangle": (lambda x: np.triu(x) @ np.tile(x[0], (2, 1)).T, reals(4, 4)),
    "windows": (lambda x: np.einsum("hwij,ij->hw", sliding_window_view(x, (2, 3)), W[:2, :3]), reals(6, 6)),
    "public_argument": (
        lambda x, w: np.where(w[0] > 0, x @ np.tanh(w), x[:4] / np.sqrt(w[1] ** 2 + 1)),
        reals(6),
        reals(6, 4, kind=sw.Public),
    ),
    "results_without_secrets": (lambda x, w: (x - x, x * 0, w + 1, 2.5), reals(3), reals(2, kind=sw.Public)),
    "unused_argument": (lambda x, y: y, reals(3), reals(2)),
    "one_tuple": (lambda x: (x,), reals(3)),
    "view": (writes_through_a_view, reals(3, 5)),
    "copy": (copies_are_apart, ints(3, 2)),
    "rank_0": (arrays_of_rank_0_are_written_in_place, ints(2, 2)),
    "written_reshapes": (reshapes_are_written, ints(3, 4)),
    "empty_slice": (lambda x: np.concatenate([x[:0], x[0:]]), reals(3)),
    "huge_integer": (lambda x: x / 2**70 + x, reals(3)),
    "keywords": (
        lambda x: (
            np.roll(shift=1, a=x) + np.sum(x, out=None) + np.zeros_like(x, order="C").astype(float, casting="safe")
        ),
        reals(3),
    ),
    "loop": (loop_over_elements, reals(3, 4)),
    "longer_than_a_ciphertext": (lambda x: ((x * np.roll(x, 1)).sum(), x @ BIG, x[4097], x[::-1000]), reals(5000)),
    "tall": (lambda x: BIG @ x, reals(3)),
    "wide_rows": (lambda x: x - x.mean(axis=1, keepdims=True), reals(3, 3001)),
    "wraps": (lambda x, y: x * y + 100, ints(6, bound=127, dtype="int8"), ints(6, bound=127, dtype="int8")),
    "unsigned_wraps": (lambda x: 3 - x * 200, ints(6, bound=255, dtype="uint8")),
    "promotes": (lambda x, y: (x * y, x.sum(), x / 2), ints(6, bound=255, dtype="uint8"), ints(6, dtype="int8")),
    "public_wraps": (lambda x, w: x * (w * w // 3), ints(6), ints(6, bound=127, dtype="int8", kind=sw.Public)),
    "booleans": (lambda c, x: (np.where(c, x, -x), c.sum(), c * c), ints(9, bound=1, dtype="bool"), ints(9)),
}


@pytest.mark.parametrize("name", [thorough(name) if name == "wide_rows" else name for name in PROGRAMS])
def test_it_computes_what_numpy_does(name):
    assert_like_numpy(*PROGRAMS[name], backend="seal")


def test_a_result_keeps_its_dtype_unless_that_cannot_hold_the_tolerance():
    x = np.array([999.25], "float32")
    assert sw.compile(lambda x: x / 1000, reals(1, bound=1000))(x).dtype == "float32"
    assert_same(sw.compile(lambda x: x * x, reals(1, bound=1000))(x), x.astype(float) ** 2, 1e-3)
