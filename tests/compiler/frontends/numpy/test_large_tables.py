"""Products with a constant table that is too large to be traced element by element."""

import numpy as np
import pytest

import slotwise as sw
from slotwise.compiler.frontends.numpy.rules import contractions
from tests.support.checks import assert_like_numpy, assert_same, assert_traced_like_numpy, draw, ints, reals

RANDOM = np.random.default_rng(0)
TABLE, CODES = RANDOM.normal(size=(40, 12)).astype("float32") / 4, RANDOM.integers(-100, 100, (40, 12), dtype="int8")


@pytest.fixture(autouse=True)
def small_tables_count_as_large(monkeypatch):
    monkeypatch.setattr(contractions, "MOST_REPEATED_TERMS", 100)


@pytest.mark.parametrize(
    ("function", "spec"),
    [
        (lambda x: TABLE @ x, reals(12)),
        (lambda x: x @ TABLE.T, reals(3, 12)),
        (lambda x: np.dot(x, TABLE), reals(40)),
        (lambda x: np.einsum("ij,kj->ki", TABLE, x), reals(3, 12)),
        (lambda x: np.einsum("ij,kl->ik", TABLE, x), reals(3, 12)),
        (lambda x: np.einsum("ij,ij->i", TABLE, x), reals(1, 12)),
        (lambda x: np.einsum("ij,j,j->i", TABLE, x, x), reals(12)),
        (lambda x: np.vecdot(TABLE, x, axis=0), reals(40, 12)),
        (lambda x: np.inner(CODES, x), reals(12)),
        (lambda x: CODES @ x, ints(12, dtype="int8")),
        (lambda x: CODES @ x, ints(12, dtype="uint16")),
        (lambda x: (CODES > 0) @ x, ints(12)),
        (lambda x: (CODES > 0) @ x, ints(12, bound=1, dtype="bool")),
    ],
)
def test_a_table_without_ids_means_what_numpy_does(function, spec):
    assert_traced_like_numpy(function, spec)


def test_a_table_is_read_when_it_is_used_and_must_be_finite():
    def function(x):
        first = (table := TABLE.copy()) @ x
        table[0] = 0
        return first, table @ x

    assert_like_numpy(function, reals(12))
    with pytest.raises(sw.Error, match="NaN or infinite"):
        sw.compile(lambda x: np.where(TABLE > 0, np.inf, TABLE) @ x, reals(12))


def test_a_batch_of_queries_to_a_table_may_be_short():
    program, (queries,) = sw.compile(lambda x: x @ TABLE.T, reals(5, 12), backend="simulate"), draw([reals(2, 12)])
    assert_same(program(queries), queries @ TABLE.T, 1e-3)
