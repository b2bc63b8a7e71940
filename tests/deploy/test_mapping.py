"""`server.map`: many requests at once, on local workers and on a Ray cluster."""

import os
import signal
import time

import psutil
import pytest

import slotwise as sw
from slotwise.deploy.serve import mapping
from slotwise.deploy.serve.cluster import _resolve_auto
from tests.support.checks import draw
from tests.support.deployed import PROGRAMS, compiled, tallies
from tests.support.kept import QUERY, TABLE, compile_search, open_sides


def assert_maps_in_order(backend, count, **options):
    program = compiled("bgv", backend)
    client, rows = program.client(), [draw(PROGRAMS["bgv"][1], seed) for seed in range(count)]
    requests = [(client.encrypt(x, y), factors) for x, y, factors in rows]
    results = program.server(client.evaluation_keys()).map(iter(requests), **options)
    for result, row in zip(results, rows, strict=True):
        assert [each.tolist() for each in client.decrypt(result)] == [each.tolist() for each in tallies(*row)]


@pytest.fixture
def kill_worker(monkeypatch):
    """Kills one worker for real, once ten results are in. `find` gives the workers' processes."""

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


def list_local_workers():
    children = (child for child in psutil.Process().children() if child.status() != psutil.STATUS_ZOMBIE)
    return [child for child in children if "slotwise.deploy.serve.host" in " ".join(child.cmdline())]


@pytest.mark.slow
def test_map_keeps_its_order_when_a_worker_is_killed(backend, kill_worker):
    victims = kill_worker(list_local_workers)
    assert_maps_in_order(backend, 60, workers=2 if backend == "seal" else 1)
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
def test_a_ray_cluster_of_two_nodes_finishes_when_a_worker_is_killed(kill_worker, monkeypatch, tmp_path):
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
        victims = kill_worker(actors)
        handler = signal.getsignal(signal.SIGTERM)
        assert_maps_in_order("seal", 300, address=cluster.address)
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
