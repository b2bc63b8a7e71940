"""Large programs: what they compile to, and that the compiler's work stays bounded. None of this takes a clock."""

import tracemalloc

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import slotwise as sw
from slotwise.compiler import search
from slotwise.compiler.layout import layout_search, planner
from tests.support import jobs
from tests.support.checks import assert_like_numpy, ints, reals, slow
from tests.support.suites import build, describe_mismatch

TABLE = np.random.default_rng(0).normal(size=(40, 12)).astype("float32") / 4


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
def test_a_job_is_right_and_compiles_few_candidates_and_a_small_bundle(job, sizes, most_candidates, outcomes, tmp_path):
    program = build(case := job(*sizes))
    assert len(outcomes) <= most_candidates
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


def test_a_search_without_a_budget_is_still_right_and_no_worse_than_the_baseline(monkeypatch):
    baseline = assert_like_numpy(network, reals(12), layouts="propagate").stats["predicted_ms"]
    for module, name in ((layout_search, "_WORK"), (layout_search, "_WORK_PER_OP"), (search, "_WORK")):
        monkeypatch.setattr(module, name, 0)
    assert assert_like_numpy(network, reals(12)).stats["predicted_ms"] <= 1.1 * baseline


def test_what_earlier_searches_have_cached_does_not_stretch_a_budget(monkeypatch, outcomes):
    monkeypatch.setattr(layout_search, "_WORK", 5e5)
    monkeypatch.setattr(layout_search, "_WORK_PER_OP", 0)
    planner._cache_entry.cache_clear()
    runs = []
    for _ in range(2):
        sw.compile(network, reals(12))
        runs.append([(each.finalist.ms, each.finalist.search_work) for each, _ in outcomes])
        outcomes.clear()
    assert runs[0] == runs[1]


def test_a_permutation_beyond_the_plaintexts_limit_is_refused_before_it_is_packed(outcomes, monkeypatch):
    monkeypatch.setattr(search, "USED_PLAINTEXT_NUMBERS", 10_000)
    order = np.random.default_rng(0).permutation(1000)
    with pytest.raises(sw.Error, match="plaintexts would hold more than 10,000 numbers"):
        sw.compile(lambda x: (y := x * x.sum())[order] + y, reals(1000))
    assert not outcomes
