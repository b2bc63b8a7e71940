"""The engine's threads and the paths of its kernels change nothing but the time."""

import os

import numpy as np
import pytest

import slotwise as sw
from slotwise.runtime import runner
from slotwise.runtime.workers import process, proxies
from tests.support.checks import assert_same, draw, ints, reals, samples

WEIGHTS = np.random.default_rng(0).integers(-2, 3, (48, 48))


def branches(x, y):
    return (WEIGHTS @ x) * np.roll(y, 3) + (x * y).sum(), (WEIGHTS.T @ y - x) * x


@pytest.mark.parametrize("scheme", ["ckks", "bgv", "bfv"])
def test_every_thread_count_and_the_scalar_path_give_the_same_result(scheme, monkeypatch):
    specs = [reals(48) if scheme == "ckks" else ints(48, bound=3)] * 2
    program, inputs = sw.compile(branches, *specs, samples=samples(specs), scheme=scheme), draw(specs)
    client = program.client()
    keys, request = client.evaluation_keys(), client.encrypt(*inputs)
    monkeypatch.setattr(proxies, "count_cores", lambda: 7)
    results = {program.server(keys, threads).run(request) for threads in (1, 2, 7)}
    monkeypatch.setenv("SLOTWISE_KERNELS", "scalar")
    results.add(program.server(keys).run(request))
    assert len(results) == 1
    for got, wanted in zip(client.decrypt(results.pop()), branches(*inputs), strict=True):
        assert_same(got, wanted, 1e-3)


def test_a_path_that_the_processor_lacks_is_refused_by_name(monkeypatch):
    monkeypatch.setenv("SLOTWISE_KERNELS", "neon")
    with pytest.raises(sw.Error, match=r'SLOTWISE_KERNELS is "neon".*only .*scalar') as caught:
        sw.compile(np.negative, reals(3))(np.zeros(3))
    assert "unset the variable" in str(caught.value)


@pytest.mark.parametrize(("limit", "most"), [("50000 100000\n", 1), ("150000 100000\n", 2), ("max 100000\n", 64)])
def test_a_container_gets_no_more_threads_than_it_has_time_for(limit, most, monkeypatch, tmp_path):
    (tmp_path / "cpu.max").write_text(limit)
    monkeypatch.setattr(process, "_CPU_LIMIT", tmp_path / "cpu.max")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    assert process.count_cores() == most


def test_a_call_and_a_loaded_program_use_every_core(monkeypatch, tmp_path):
    counts, session = [], runner.Session

    def open_session(executable, library, threads=None):
        counts.append(threads)
        return session(executable, library, threads)

    monkeypatch.setattr(runner, "Session", open_session)
    program = sw.compile(np.negative, reals(3))
    program.save(tmp_path / "program")
    for each in (program, sw.load(tmp_path / "program")):
        assert_same(each(np.ones(3)), -np.ones(3), 1e-3)
    assert [*filter(None, counts)] == [process.count_cores()] * 2
