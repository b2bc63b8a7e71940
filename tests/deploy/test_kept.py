"""Arguments that a server keeps: Stored tables and States."""

import pickle
import threading
import tracemalloc

import numpy as np
import pytest

import slotwise as sw
from slotwise.deploy import vectors
from slotwise.deploy.batches import read_stored
from slotwise.deploy.client import read_credential, stream_request
from slotwise.deploy.ledger import KEPT_RESULTS
from tests.support.checks import assert_same
from tests.support.kept import CALLS, QUERY, TABLE, compile_search, compile_total, open_sides, open_total, store_file


def test_a_stored_table_answers_queries_until_it_is_replaced(backend):
    client, server = open_sides(compile_search(backend))
    with pytest.raises(sw.Error, match=r"arg0 \(table\) has not been stored"):
        server.run(client.encrypt(QUERY))
    assert client.decrypt(server.run(client.encrypt(TABLE, QUERY))).tolist() == (TABLE @ QUERY).tolist()
    with pytest.raises(sw.Error, match="has not been stored"):
        server.run(client.encrypt(QUERY))
    for table in TABLE, TABLE[::-1], TABLE[:7].astype("int8"):
        server.store(client.encrypt(table=table))
        for request, query in (client.encrypt(QUERY), QUERY), (client.encrypt(arg1=-QUERY), -QUERY):
            assert client.decrypt(server.run(request)).tolist() == (table @ query).tolist()


def test_what_cannot_be_stored_is_refused_and_changes_nothing():
    client, server = open_sides(compile_search())
    server.store(request := client.encrypt(table=TABLE))
    other = client.encrypt(table=-TABLE)
    for message, mistake in {
        r"arg1 \(query\) comes with each call": lambda: server.store(client.encrypt(-TABLE, QUERY)),
        "two of these hold arg0": lambda: server.store([other, request]),
        "for the key": lambda: server.store(compile_search().client().encrypt(table=TABLE)),
        "nothing here to store": lambda: server.store([]),
        "must be bytes": lambda: server.store(TABLE),
        "is a result, not a request": lambda: server.store([other, server.run(client.encrypt(QUERY))]),
        r"the server keeps arg0 \(table\)": lambda: server.run([other, client.encrypt(QUERY)]),
        "no request holds arg1": lambda: server.run([]),
        "has no State": server.state,
        "cannot be pickled": lambda: pickle.dumps(server),
        "arg0 holds 10, outside": lambda: client.encrypt(table=TABLE + 1),
        r"arg0 has shape \(41, 6\)": lambda: client.encrypt(table=np.zeros((41, 6), int)),
        "arg0 has dtype float64": lambda: client.encrypt(table=TABLE / 2),
        "takes 2 secret arguments": client.encrypt,
        r"If it is meant for arg0 \(table\), name that": lambda: client.encrypt(TABLE),
    }.items():
        with pytest.raises(sw.Error, match=message):
            mistake()
    assert client.decrypt(server.run(client.encrypt(QUERY))).tolist() == (TABLE @ QUERY).tolist()


def test_stored_arguments_come_in_any_order_and_outlive_the_engine():
    specs = sw.Stored(4, "float32", (0, np.arange(4) + 1)), sw.Public(4, "float32", (0, 1)), sw.Stored(4, "f4", (0, 9))
    client, server = open_sides(sw.compile(lambda x, w, y: (x * w + y, y), *specs))
    x, w, y = np.float32([[1, 2, 0, 4], [1, 0.5, 0, 0.25], [9, 8, 7, 6]])
    for wrong, message in (x[::-1], r"holds 4 at \[0\]"), (x * np.nan, "NaN"):
        with pytest.raises(sw.Error, match=message):
            client.encrypt(x=wrong)
    server.store(client.encrypt(y=y))
    assert np.allclose(client.decrypt(server.run(client.encrypt(x=x / 2), w)), [x * w / 2 + y, y], atol=1e-3)
    server.store([client.encrypt(x=x)])
    server._lane._worker._server.worker.child.kill()
    assert np.allclose(client.decrypt(server.run(client.encrypt(), w)), [x * w + y, y], atol=1e-3)
    with pytest.raises(sw.Error, match="a call needs a request"):
        server.run([], w)


def test_a_table_in_a_file_is_checked_at_each_read(backend, tmp_path):
    client, server = open_sides(compile_search(backend))
    store_file(client, server, path := tmp_path / "table", TABLE)
    query, whole = client.encrypt(QUERY), path.read_bytes()
    for spoil in (lambda: path.write_bytes(whole[:-99]), lambda: path.write_bytes(whole[::-1]), path.unlink):
        assert client.decrypt(server.run(query)).tolist() == (TABLE @ QUERY).tolist()
        spoil()
        with pytest.raises(sw.Error, match="the file of a stored argument") as refusal:
            server.run(query)
        assert str(tmp_path) not in refusal.value.cause
        path.write_bytes(whole)


def test_a_table_of_many_ciphertexts_is_read_more_than_once(backend):
    table, specs = np.random.default_rng(0).integers(0, 9, (1 << 13, 4)), compile_search()._bundle.signature.specs

    def function(table, query):
        return table @ query[:4], table.sum(axis=0), table

    program = sw.compile(function, sw.Stored(table.shape, "int64", (0, 9)), specs[1], backend=backend)
    assert program.stats["input_ciphertexts"] > 4
    client, server = open_sides(program, threads=2)
    server.store(client.encrypt(table=table))
    for query in QUERY, -QUERY:
        assert_same(client.decrypt(server.run(client.encrypt(query))), function(table, query), 0)


def test_a_memory_mapped_table_is_encrypted_in_pieces(tmp_path):
    table = np.random.default_rng(0).uniform(-1, 1, (1 << 15, 64)).astype("float32")
    program = sw.compile(lambda table: table.sum(axis=0), sw.Stored(table.shape, "float32", (-1, 1)), tolerance=0.1)
    client, server = open_sides(program, threads=2)
    np.save(tmp_path / "table.npy", table)
    tracemalloc.start()
    try:
        store_file(client, server, tmp_path / "table", np.load(tmp_path / "table.npy", mmap_mode="r"))
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 2 * table.nbytes < (tmp_path / "table").stat().st_size == stream_request(client, {0: table}).size
    assert np.allclose(client.decrypt(server.run(client.encrypt())), table.sum(axis=0, dtype=float), atol=0.1)


@pytest.mark.parametrize("rows", [9, 4])
@pytest.mark.parametrize(
    ("function", "dtype", "bounds"),
    [
        (lambda table, query: table @ query, "int64", (0, np.arange(27).reshape(9, 3)[::-1] * 9 + 9)),
        (lambda table, query: (table > query).sum(axis=1), "int64", (-500, 500)),
        (lambda table, query: (table[:, :, None] == query).sum(axis=1), "int64", (-500, 500)),
        (lambda table, query: (table > 0.3) * query, "float32", (-1, 200)),
    ],
)
def test_a_table_is_packed_alike_whole_and_in_pieces(function, dtype, bounds, rows, monkeypatch):
    spec, query = sw.Stored((9, 3), dtype, bounds), sw.Secret(3, dtype, (-500, 500))
    bundle, table = sw.compile(function, spec, query)._bundle, np.asfortranarray(spec.bounds[1] + TABLE[:9, :3] - 9)
    table = np.clip(table, 0, 255).astype("uint8")[:rows]
    arguments = bundle.signature.fill({0: table, 1: [7, -8, 9]})[0]
    whole = bundle.ports.pack_secrets(bundle.signature.encode_all([*arguments.values()]))
    assert read_stored(bundle.signature, {0: table}).arrays[0] is table
    for most in 0, 1 << 20:
        monkeypatch.setattr(vectors, "_PACKED_AT_ONCE", most)
        assert np.array_equal([*vectors.pack_arguments(bundle, {0: table, 1: arguments[1]})], whole)


@pytest.mark.thorough
@pytest.mark.parametrize("function", [np.matmul, np.equal])
def test_a_short_or_coded_table_is_not_made_whole(function):
    specs = (
        sw.Stored((1 << (15 if function is np.matmul else 12), 64), "int64", (0, 255)),
        sw.Secret(64, "i8", (0, 255)),
    )
    program = sw.compile(function, *specs)
    assert bool(program._bundle.signature.coded_forms) == (function is np.equal)
    table, size = np.ones((specs[0].shape[0] - 1, 64), "int64"), 0
    batch = read_stored(program._bundle.signature, {0: table})
    tracemalloc.start()
    try:
        for vector in vectors.pack_arguments(program._bundle, batch.arrays):
            size += vector.size
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < size


def test_a_state_follows_its_calls_up_to_their_limit(backend):
    client, server = open_total(backend)
    assert client.decrypt(server.state()).tolist() == [0, 10, 20]
    for count in range(1, CALLS + 1):
        result = server.run(last := client.encrypt([1, 2, 9]))
        assert client.decrypt(result).tolist() == [count, 10 + 2 * count, 20 + 9 * count]
    with pytest.raises(sw.Error, match=f"{CALLS} of the {CALLS} calls"):
        server.run(client.encrypt([1, 1, 1]))
    assert server.run(last) == result
    assert client.decrypt(server.state()).tolist() == client.decrypt(result).tolist()
    server.store(client.encrypt(total=[5, 5, 5]))
    assert client.decrypt(server.run(last)).tolist() == [6, 7, 14]
    with pytest.raises(sw.Error, match="outside the range 0 to 20"):
        client.encrypt(total=[0, 0, 21])


def test_a_call_that_is_sent_again_counts_once():
    client, server = open_total()
    requests = [client.encrypt([1, 1, 1]) for _ in range(KEPT_RESULTS + 1)]
    results = [*map(server.run, requests)]
    assert [*map(server.run, requests[1:])] == results[1:]
    with pytest.raises(sw.Error, match="has been counted already"):
        server.run(requests[0])
    assert client.decrypt(server.state())[0] == len(requests)


def test_a_saved_state_keeps_its_count(backend):
    client, server = open_total(backend)
    server.map([client.encrypt([1, 0, 0]) for _ in range(CALLS - 1)])
    other = compile_total(backend).server(client.evaluation_keys())
    for mistake in (other.state, lambda: other.run(client.encrypt([1, 0, 0]))):
        with pytest.raises(sw.Error, match=r"arg0 \(total\) has not been stored"):
            mistake()
    assert client.decrypt(other.run(client.encrypt([7, 7, 7], [1, 2, 3]))).tolist() == [8, 9, 10]
    other.store(server.state())
    assert client.decrypt(other.run(client.encrypt([1, 0, 0]))).tolist() == [CALLS, 10, 20]
    with pytest.raises(sw.Error, match=f"{CALLS} of the {CALLS} calls"):
        other.run(client.encrypt([1, 0, 0]))
    with pytest.raises(sw.Error, match="a state for the key"):
        compile_total(backend).client().decrypt(other.state())


def test_states_are_stored_one_by_one_but_go_through_calls_together(backend):
    # The total's range is proven for a bonus that is paid once.
    specs = sw.State(2, "float64", (0, 9), calls=3), sw.Secret(2, "f8", (0, 1)), sw.State(2, "f8", (0, 0), calls=9)
    program = sw.compile(lambda bonus, x, total: (x, total + bonus, bonus * x), *specs, backend=backend)
    client, server = open_sides(program)
    server.store(client.encrypt(total=[0, 0]))
    for mistake in server.state, lambda: server.run(client.encrypt(bonus=[9, 9], x=[1, 1])):
        with pytest.raises(sw.Error, match=r"arg0 \(bonus\) has not been stored"):
            mistake()
    server.store(client.encrypt(bonus=[9, 8]))
    for _ in range(2):
        result = server.run(request := client.encrypt([0.5, 0.25]))
    assert np.allclose(client.decrypt(result), [[0.5, 0.25], [9.5, 8.25], [0.25, 0.0625]], atol=1e-3)
    server.store(client.encrypt(bonus=[9, 9]))
    assert server.run(request) == result
    for run in server.run, lambda request: server.map([request]):
        with pytest.raises(sw.Error, match=r"\(bonus\) has been stored anew, but arg2 \(total\) has been through 2"):
            run(client.encrypt([1, 1]))
    assert np.allclose(client.decrypt(server.state()), [[9, 9], [9.5, 8.25]], atol=1e-3)
    server.store(client.encrypt(total=[0, 0]))
    server.run(client.encrypt([1, 0]))
    assert np.allclose(client.decrypt(server.state()), [[1, 0], [9, 9]], atol=1e-3)


@pytest.mark.slow
def test_a_refused_result_says_that_its_call_was_counted():
    specs = sw.State((), "f8", (0, 0), calls=2), sw.Secret((), "f8", (0, 1))
    client, server = open_sides(sw.compile(lambda total, x: (total + x, 9.0 * (total + x > 0.5)), *specs))

    def approach_tie():
        for gap in 4e-4, 2e-4, 6e-4, 0, 8e-4:
            server.store(client.encrypt(total=0))
            client.decrypt(server.run(client.encrypt(0.5 + gap)))

    with pytest.raises(sw.Error, match="has counted this call"):
        approach_tie()
    assert abs(client.decrypt(server.state()) - 0.5) < 2e-3


def test_a_call_is_told_apart_by_its_public_arguments_and_not_by_the_order_of_its_requests():
    small = [sw.Secret((), "int64", (0, 9))] * 2
    specs = sw.State((), "int64", (0, 0), calls=9), *small, sw.Public((), "int64", (0, 9)), sw.Stored((), "i8", (0, 9))
    client, server = open_sides(sw.compile(lambda total, x, y, z, step: total + x + y + z + step, *specs))
    server.store(client.encrypt(total=0, step=8))
    x, y = client.encrypt(x=1), client.encrypt(y=2)
    assert [client.decrypt(server.run(*call)) for call in (([x, y], 4), ([y, x], 4), ([x, y], 0))] == [15, 15, 26]


def test_map_gives_each_worker_the_table(tmp_path):
    client, server = open_sides(compile_search())
    store_file(client, server, tmp_path / "table", TABLE)
    results = server.map([client.encrypt(QUERY * sign) for sign in (1, -1, 0)], workers=1)
    assert [client.decrypt(each).tolist() for each in results] == np.outer([1, -1, 0], TABLE @ QUERY).tolist()


def test_a_failed_call_leaves_the_state_and_threads_take_turns():
    client, server = open_total()
    state, requests = server.state(), [client.encrypt([1, 2, 3]) for _ in range(8)]
    for wrong in requests[0][:-1], state, [requests[0], requests[1]], client.encrypt([0, 0, 0], [1, 2, 3]):
        with pytest.raises(sw.Error):
            server.run(wrong)
    assert server.state() == state
    server._lane._worker._server.worker.child.kill()
    threads = [threading.Thread(target=server.run, args=(each,)) for each in requests * 2]
    for step in (threading.Thread.start, threading.Thread.join):
        for thread in threads:
            step(thread)
    assert client.decrypt(server.state()).tolist() == [8, 26, 44]


def test_map_runs_a_state_in_order_or_not_at_all():
    client, server = open_total()
    requests = [client.encrypt([1, 0, 0]) for _ in range(CALLS + 1)]
    with pytest.raises(sw.Error, match=f"these are {CALLS + 1} more"):
        server.map(requests)
    with pytest.raises(sw.Error, match="a cluster cannot share them out"):
        server.map(requests[:2], address="127.0.0.1:1")
    results = server.map([*requests[:CALLS], requests[0]])
    assert [client.decrypt(each)[0] for each in results] == [*range(1, CALLS + 1), 1]
    with pytest.raises(sw.Error, match="request 1: this call has been counted"):
        server.map([requests[CALLS - 1], requests[0]])


def test_the_credential_is_saved_with_the_secret_key(tmp_path):
    (client := compile_search().client()).save(tmp_path / "key")
    credential = read_credential(client)
    assert len(credential) == 32
    assert (
        credential
        == read_credential(compile_search().client(tmp_path / "key"))
        != read_credential(compile_search().client())
    )
    assert credential not in client.evaluation_keys() + client.encrypt(TABLE, QUERY)
