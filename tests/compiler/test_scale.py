"""Large programs: what they compile to, and that the compiler's work stays bounded. None of this takes a clock."""

import tracemalloc

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import slotwise as sw
from slotwise.compiler import pipeline, search
from slotwise.compiler.frontends.numpy.rules import contractions
from slotwise.compiler.layout import layout_search, planner
from tests.support import jobs
from tests.support.checks import assert_like_numpy, assert_same, assert_traced_like_numpy, draw, ints, reals, slow
from tests.support.suites import build, describe_mismatch

RANDOM = np.random.default_rng(0)
TABLE, CODES = RANDOM.normal(size=(40, 12)).astype("float32") / 4, RANDOM.integers(-100, 100, (40, 12), dtype="int8")


@pytest.fixture
def candidates(monkeypatch):
    """The candidates that are compiled."""
    compiled, compile_candidate = [], pipeline.compile_candidate

    def record(program, candidate, *options):
        compiled.append(candidate)
        return compile_candidate(program, candidate, *options)

    monkeypatch.setattr(pipeline, "compile_candidate", record)
    return compiled


@pytest.mark.parametrize(
    ("job", "sizes", "most_candidates"),
    [
        (jobs.public_table, (12_000, 384), 2),
        (jobs.symmetrise, (300,), 2),
        (jobs.running_sum, (9_000,), 3),
        slow(jobs.secret_table, (6_000, 100), 2),
        slow(jobs.group_by, (10_000,), 6),
        slow(jobs.best_match, (100, 384), 3),
        slow(jobs.encoder_block, (8, 32, 2), 4),
    ],
)
def test_a_job_is_right_and_compiles_few_candidates_and_a_small_bundle(
    job, sizes, most_candidates, candidates, tmp_path
):
    program = build(case := job(*sizes))
    assert len(candidates) <= most_candidates
    program.save(tmp_path / "program")
    program.save_bundle(tmp_path / "bundle")
    assert (tmp_path / "bundle").stat().st_size < 20_000
    inputs = case.draw(0)
    assert not describe_mismatch(case, inputs, sw.load(tmp_path / "program").simulate(*inputs))


def test_a_large_table_is_held_once():
    """Beside the doubles there are the call log's copy, the index of the plaintexts, and a cache of the first few."""
    case = jobs.public_table(40_000, 384)
    tracemalloc.start()
    try:
        program = build(case)
        held, most = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    doubles = 8 * 40_000 * 384
    assert program.stats["pt_multiplies"] < 4000 and held < 2.8 * doubles and most < 3.8 * doubles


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
def test_a_table_without_ids_means_what_numpy_does(function, spec, monkeypatch):
    monkeypatch.setattr(contractions, "MOST_REPEATED_TERMS", 100)
    assert_traced_like_numpy(function, spec)


def test_a_table_is_read_when_it_is_used_and_must_be_finite(monkeypatch):
    monkeypatch.setattr(contractions, "MOST_REPEATED_TERMS", 100)

    def function(x):
        first = (table := TABLE.copy()) @ x
        table[0] = 0
        return first, table @ x

    assert_like_numpy(function, reals(12))
    with pytest.raises(sw.Error, match="NaN or infinite"):
        sw.compile(lambda x: np.where(TABLE > 0, np.inf, TABLE) @ x, reals(12))


def test_a_batch_of_queries_to_a_table_may_be_short(monkeypatch):
    monkeypatch.setattr(contractions, "MOST_REPEATED_TERMS", 100)
    program, (queries,) = sw.compile(lambda x: x @ TABLE.T, reals(5, 12), backend="simulate"), draw([reals(2, 12)])
    assert_same(program(queries), queries @ TABLE.T, 1e-3)


def test_strided_windows_count_only_for_what_is_read():
    assert_like_numpy(lambda x: sliding_window_view(x, 10_000)[::5000, ::100].sum(-1), ints(20_000))
    with pytest.raises(sw.Error, match="100,010,000 elements"):
        sw.compile(lambda x: sliding_window_view(x, 10_000).sum(-1), ints(20_000))


@pytest.mark.parametrize("function", [lambda x: x - x.T, lambda x: (y := x * x + 1) * y[::-1]])
def test_the_client_packs_an_argument_in_both_arrangements_that_are_read(function):
    assert assert_like_numpy(function, reals(120, 120)).stats["rotations"] == 0


@pytest.mark.slow
def test_a_large_matrix_is_transposed_in_tiles():
    stats = assert_like_numpy(lambda x: x + x.T + x[::-1], reals(300, 300)).stats
    assert stats["pt_multiplies"] < 5000


def network(x):
    return TABLE.T @ (TABLE @ x) ** 2 + x


def test_a_search_without_a_budget_is_still_right_and_no_worse_than_the_baseline(monkeypatch, candidates):
    baseline = assert_like_numpy(network, reals(12), layouts="propagate").stats["predicted_ms"]
    for module, name in ((layout_search, "_WORK"), (layout_search, "_WORK_PER_OP"), (search, "_WORK")):
        monkeypatch.setattr(module, name, 0)
    assert assert_like_numpy(network, reals(12)).stats["predicted_ms"] <= 1.1 * baseline


def test_what_earlier_searches_have_cached_does_not_stretch_a_budget(monkeypatch, candidates):
    monkeypatch.setattr(layout_search, "_WORK", 5e5)
    monkeypatch.setattr(layout_search, "_WORK_PER_OP", 0)
    planner._cache_entry.cache_clear()
    runs = []
    for _ in range(2):
        sw.compile(network, reals(12))
        runs.append([(each.finalist.ms, each.finalist.search_work) for each in candidates])
        candidates.clear()
    assert runs[0] == runs[1]


def test_a_permutation_beyond_the_plaintexts_limit_is_refused_before_it_is_packed(candidates, monkeypatch):
    monkeypatch.setattr(search, "USED_PLAINTEXT_NUMBERS", 10_000)
    order = RANDOM.permutation(1000)
    with pytest.raises(sw.Error, match="plaintexts would hold more than 10,000 numbers"):
        sw.compile(lambda x: (y := x * x.sum())[order] + y, reals(1000))
    assert not candidates
