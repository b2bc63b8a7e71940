"""Shorter batches, and many requests at once."""

import os
import signal
import time

import numpy as np
import psutil
import pytest
from onnx import TensorProto, helper, save

import slotwise as sw
from slotwise.deploy.serve.cluster import _resolve_auto
from tests.support.checks import assert_same, draw, ints, reals, samples
from tests.support.deployed import PROGRAMS, WEIGHTS, compiled, tallies
from tests.support.kept import QUERY, TABLE, compile_search, open_sides

SQUARE = np.arange(36).reshape(6, 6) / 36


def by_rows(x):
    return np.stack([row * row[::-1] for row in x])


@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.tanh(x @ WEIGHTS),
        lambda x: (x - x.mean(1, keepdims=True), (x * x).sum(1)),
        lambda x: (SQUARE @ x.T).T.reshape(len(x), 2, 3),
        by_rows,
    ],
)
def test_a_batch_may_be_shorter(function):
    program, (x,) = sw.compile(function, reals(6, 6), backend="simulate"), draw([reals(6, 6)])
    for rows in (1, 5):
        assert_same(program(x[:rows]), function(x[:rows].astype(float)), 1e-3)
    for rows in (0, 7):
        with pytest.raises(sw.Error, match="has shape"):
            program(np.zeros((rows, 6)))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x - x.mean(0),
        lambda x: x[::-1],
        lambda x: x.T,
        lambda x: x @ x,
        lambda x: x.sum(0),
        lambda x: x / len(x),
        lambda x: x + SQUARE,
        lambda x: x + (x > 0.9 + len(x) / 100),
        lambda x: x * x if len(x) > 3 else x + x,
        lambda x: (x, x[0]),
    ],
)
def test_rows_that_depend_on_the_batch_are_no_batch(function):
    program = sw.compile(function, reals(6, 6), backend="simulate", tolerance=0.05)
    with pytest.raises(sw.Error, match=r"has shape \(3, 6\)"):
        program(np.zeros((3, 6)))


def test_a_vector_is_one_example_and_square_weights_are_no_batch():
    with pytest.raises(sw.Error, match="has shape"):
        sw.compile(np.square, ints(4))([1, 2])
    x, w = draw(specs := [ints(3, 3), ints(3, 3, kind=sw.Public)])
    assert_same(sw.compile(np.matmul, *specs)(x[:2], w), x[:2] @ w, 0)


@pytest.mark.parametrize("size", ["batch", 4])
def test_a_model_says_whether_it_has_a_batch(size, tmp_path):
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [size]) for name in "xy")
    save(
        helper.make_model(helper.make_graph([helper.make_node("Mul", "xx", "y")], "square", [x], [y])),
        tmp_path / "m.onnx",
    )
    program = sw.compile(tmp_path / "m.onnx", samples=samples([reals(4)]))
    if size == "batch":
        assert_same(program([0.5, -1]), np.array([0.25, 1]), 1e-3)
    else:
        with pytest.raises(sw.Error, match="has shape"):
            program([0.5, -1])


def test_a_short_batch_travels_and_its_parts_must_agree():
    program, (x, y, factors) = compiled("bgv"), draw(PROGRAMS["bgv"][1])
    client = program.client()
    server = program.server(client.evaluation_keys())
    assert_same(client.decrypt(server.run(client.encrypt(x[:3], y[:3]), factors[:3]))[1], (x - y)[:3], 0)
    for mistake in (
        lambda: client.encrypt(x[:3], y),
        lambda: server.run(client.encrypt(x[:3], y[:3]), factors),
        lambda: server.run([client.encrypt(arg0=x[:3]), client.encrypt(arg1=y[:2])], factors[:3]),
    ):
        with pytest.raises(sw.Error, match="differ in their rows"):
            mistake()


def mapped_rightly(backend, count, **options):
    program = compiled("bgv", backend)
    client, rows = program.client(), [draw(PROGRAMS["bgv"][1], seed) for seed in range(count)]
    requests = [(client.encrypt(x, y), factors) for x, y, factors in rows]
    results = program.server(client.evaluation_keys()).map(iter(requests), **options)
    for result, row in zip(results, rows, strict=True):
        assert [each.tolist() for each in client.decrypt(result)] == [each.tolist() for each in tallies(*row)]


@pytest.fixture
def killed(monkeypatch):
    """Kills one worker for real, once ten results are in. `find` gives the workers' processes."""
    from slotwise.deploy.serve import mapping

    def arm(find):
        victims = []

        def track(items, doing):
            for number, item in enumerate(items):
                if number == 10:
                    victims.extend(find())
                    os.kill(victims[0].pid, signal.SIGKILL)
                yield item

        monkeypatch.setattr(mapping, "track", track)
        return victims

    return arm


def local_workers():
    children = (child for child in psutil.Process().children() if child.status() != psutil.STATUS_ZOMBIE)
    return [child for child in children if "slotwise.deploy.serve.host" in " ".join(child.cmdline())]


@pytest.mark.slow
def test_map_keeps_its_order_when_a_worker_is_killed(backend, killed):
    victims = killed(local_workers)
    mapped_rightly(backend, 60, workers=2 if backend == "seal" else 1)
    assert victims


def test_map_names_a_bad_request_before_any_work():
    program, (x, bias) = compiled("ckks"), draw(PROGRAMS["ckks"][1])
    client = program.client()
    server = program.server(client.evaluation_keys())
    assert server.map([], bias) == []
    with pytest.raises(sw.Error, match="request 1: this is cut short"):
        server.map([client.encrypt(x), client.encrypt(x)[:-9]], bias)


@pytest.mark.parametrize("address", ["local", "auto", "", 6379])
def test_no_address_starts_a_cluster(address, monkeypatch):
    """It calls the check by itself, so that a fault in that starts nothing either."""
    monkeypatch.setenv("RAY_ADDRESS", "local")
    with pytest.raises(sw.Error, match="is not an address"):
        _resolve_auto(address)


@pytest.mark.slow
def test_a_ray_cluster_of_two_nodes_finishes_when_a_worker_is_killed(killed, monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))  # for the cluster's token
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # which keeps it to loopback
    import ray
    from ray.cluster_utils import Cluster

    # The dashboard's process asks the clouds' metadata addresses where it runs, even with both it and the stats off.
    monkeypatch.setattr("ray._private.node.Node.start_api_server", lambda *args, **options: None)

    def actors():
        for _ in range(600):
            found = [each for each in psutil.Process().children(recursive=True) if each.name().startswith("ray::Host")]
            if len(found) == 2:
                assert len({each.ppid() for each in found}) == 2
                return found
            time.sleep(0.1)

    node = {"num_cpus": 1, "object_store_memory": 100 << 20, "node_ip_address": "127.0.0.1"}
    # The reaper of `shutdown_at_exit` would kill the whole process group, and so the other tests.
    cluster = Cluster(initialize_head=True, head_node_args={**node, "include_dashboard": False}, shutdown_at_exit=False)
    try:
        cluster.add_node(**node)
        victims = killed(actors)
        handler = signal.getsignal(signal.SIGTERM)
        mapped_rightly("seal", 300, address=cluster.address)
        assert len(victims) == 2
        assert signal.getsignal(signal.SIGTERM) is handler
        client, server = open_sides(compile_search())
        server.store(client.encrypt(table=TABLE))
        (result,) = server.map(
            [request := client.encrypt(QUERY)], address=cluster.address.replace("127.0.0.1", "localhost")
        )
        assert client.decrypt(result).tolist() == (TABLE @ QUERY).tolist()
        monkeypatch.setenv("RAY_ADDRESS", other := "127.0.0.1:1")
        for address in other, "auto":
            with pytest.raises(
                sw.Error, match=f"connected to the Ray cluster at {cluster.address}, and so cannot use {other}"
            ):
                server.map([request], address=address)
    finally:
        ray.shutdown()
        cluster.shutdown()
