"""Whole jobs on a table that the server keeps: their results, their ops and their bytes."""

import tracemalloc

import numpy as np
import pytest

import slotwise as sw
from slotwise.fhe.diagonals import Diagonals
from tests.support import jobs
from tests.support.checks import assert_like_numpy, reals, thorough
from tests.support.suites import build, describe_mismatch


def run_stored(program, inputs):
    """Stores all but the last argument, and returns the result for that one."""
    client = program.client()
    server = program.server(client.evaluation_keys())
    server.store(client.encrypt(**{f"arg{number}": each for number, each in enumerate(inputs[:-1])}))
    return client.decrypt(server.run(client.encrypt(**{f"arg{len(inputs) - 1}": inputs[-1]})))


# Each with the most rotations, relinearizations, and megabytes of keys, of the table, of a request and of a result.
@pytest.mark.parametrize(
    ("sizes", "most"),
    [
        ((3000, 48), (40, 25, 35, 20, 7, 0.35)),
        thorough((11_000, 100, True), (18, 33, 190, 275, 12, 7)),
        thorough((50_000, 128), (71, 54, 125, 920, 16, 0.8)),
        thorough((50_000, 128, True), (34, 70, 160, 1400, 24, 24)),
    ],
)
def test_a_search_takes_few_ops_and_bytes(sizes, most):
    program = build(case := jobs.stored_table(*sizes))
    (keys, request, result), table, _ = program._forecast.transfers
    figures = (
        program.stats["rotations"],
        program.stats["relinearizations"],
        *np.divide([keys, table, request, result], 1e6),
    )
    inputs = case.draw(0)
    assert not describe_mismatch(case, inputs, run_stored(program, inputs))
    assert np.less_equal(figures, most).all(), figures


@pytest.mark.slow
def test_a_table_is_stored_below_its_query_and_read_once_and_its_keys_outlive_a_threshold():
    case = jobs.stored_table(11_000, 100)
    program, inputs = build(case), case.draw(0)
    executable = program._contents.executable
    table, query = (executable.ports.inputs_of(number) for number in (0, 1))
    assert executable.spec.inputs[table[0]].level < executable.spec.inputs[query[0]].level
    assert sorted(value for each in executable.instructions for value in each.operands if value in table) == [*table]
    assert {each.level for each in executable.spec.outputs} == {0}

    def count(table, query):
        return (table @ query > 0.75).sum()

    specs = reals(11_000, 100, kind=sw.Stored), reals(100)
    changed = sw.compile(count, *specs, samples=case.samples(), like=program)
    assert changed.simulate(*inputs) == count(*inputs)


@pytest.mark.slow
def test_the_request_of_a_look_up_does_not_grow_with_the_table():
    program = build(case := jobs.look_up(20_000))
    ports = program._contents.bundle.ports
    assert ports.arguments[-1].ciphertexts == 12 < ports.arguments[0].ciphertexts
    inputs = case.draw(0)
    assert not describe_mismatch(case, inputs, run_stored(program, inputs))


@pytest.mark.parametrize("function", [lambda t, q: (q * t).sum(1), thorough(lambda t, q: (t * t).sum(1) - 2 * t @ q)])
def test_other_ways_to_write_a_product_get_its_layout(function):
    program = assert_like_numpy(function, reals(70_000, 32, kind=sw.Stored), reals(32))
    assert isinstance(program._contents.bundle.ports.arguments[0].layout.form, Diagonals)
    assert program.stats["rotations"] < 60 and program.stats["output_ciphertexts"] < 20


@pytest.mark.slow
def test_two_tables_share_the_baby_steps_of_a_query():
    table, query = reals(8192, 64, kind=sw.Stored), reals(64)
    one = assert_like_numpy(np.matmul, table, query).stats
    two = assert_like_numpy(lambda a, b, q: (a @ q, b @ q), table, table, query).stats
    assert two["pt_multiplies"] == 0 and two["rotations"] < 2 * one["rotations"]


def test_a_table_beyond_the_limit_is_refused_at_once():
    with pytest.raises(sw.Error, match="76,800,000 elements, and the limit is 67,108,864"):
        reals(200_000, 384, kind=sw.Stored)


@pytest.mark.thorough
def test_compiling_holds_no_index_of_a_table():
    tracemalloc.start()
    try:
        program = sw.compile(np.matmul, reals(100_000, 128, kind=sw.Stored), reals(128))
        held, most = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert program.stats["input_ciphertexts"] < 1800
    assert held < 2 * 100_000 * 128 and most < 10 * 100_000 * 128  # the tracer has eight bytes for each element
