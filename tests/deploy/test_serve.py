"""`slotwise serve` in a process of its own, on loopback."""

from concurrent.futures import ThreadPoolExecutor

import httpx
import numpy as np
import pytest

import slotwise as sw
from tests.support.checks import assert_same, draw
from tests.support.credit import assert_right, credit_model, people
from tests.support.deployed import compiled, scores
from tests.support.served import SPECS, TOKEN, health, is_right, serving

AUTHORISED = {"authorization": f"Bearer {TOKEN}"}


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    """It has a token, and room for the keys of a few clients."""
    with serving(tmp_path_factory.mktemp("serve"), "--token", TOKEN, "--key-memory", "20") as running:
        yield running


def test_only_health_needs_no_token(guarded, monkeypatch):
    url, _ = guarded
    assert health(url)["status"] == "ok"
    for token in (None, "open"):
        with pytest.raises(sw.Error, match="token is missing or wrong"):
            sw.connect(url, token)
    for method, route in (("POST", "keys"), ("POST", "keys/a/run"), ("DELETE", "keys/a")):
        assert httpx.request(method, f"{url}/v1/{route}", trust_env=False).status_code == 401
    monkeypatch.setenv("SLOTWISE_TOKEN", TOKEN)
    assert sw.connect(url.replace("//", "//login:for-a-proxy@")).stats
    with sw.connect(url) as remote:
        assert is_right(remote) and remote.stats["log_qp"] == compiled("ckks").stats["log_qp"]
        x, bias = draw(SPECS)
        assert_same(remote(x[:2], bias), scores(x[:2], bias), 1e-3)


def test_bad_bodies_are_refused_and_clients_kept_apart(guarded):
    url, _ = guarded
    with sw.connect(url, TOKEN) as ours, sw.connect(url, TOKEN) as theirs:
        assert is_right(ours) and is_right(theirs)
        post = httpx.Client(base_url=f"{url}/v1/", headers=AUTHORISED, trust_env=False).post
        run, keys = f"keys/{ours._endpoint.handle}/run", ours.client.evaluation_keys()
        assert post("keys", content=keys + b"!").status_code == 413
        assert post(run, content=iter([keys] * 2)).status_code == 413
        assert "damaged" in post("keys", content=keys[:-1] + bytes([keys[-1] ^ 1])).json()["cause"]
        assert post(run, content=b"").status_code == 400
        assert post("keys/unknown/run", content=b"").status_code == 410
        with pytest.raises(sw.Error, match="for the key"):
            ours.run(theirs.client.encrypt(draw(SPECS)[0]), np.zeros(3))
        ours._endpoint.handle, handle = theirs._endpoint.handle, ours._endpoint.handle
        with pytest.raises(sw.Error, match="a call for the key"):
            is_right(ours)
        ours._endpoint.handle = handle
        assert is_right(ours) and is_right(theirs)


def test_keys_beyond_the_cap_are_dropped_and_uploaded_again(guarded):
    url, _ = guarded
    capacity = health(url)["capacity"]
    assert 1 < capacity < 12
    remotes = [sw.connect(url, TOKEN) for _ in range(capacity + 1)]
    assert all(map(is_right, remotes)) and health(url)["clients"] == capacity
    first, last = remotes[0]._endpoint.handle, remotes[-1]._endpoint.handle
    assert is_right(remotes[-1]) and is_right(remotes[0])
    assert remotes[-1]._endpoint.handle == last and remotes[0]._endpoint.handle != first
    for remote in remotes:
        remote.close()
    assert health(url)["clients"] == 0


def test_a_worker_that_dies_is_replaced(guarded):
    url, server = guarded
    with sw.connect(url, TOKEN) as remote:
        assert is_right(remote)
        (worker,) = server.children()
        worker.kill()
        assert is_right(remote) and server.children() != [worker]


def test_a_server_may_hold_the_public_arguments(tmp_path):
    x, bias = draw(SPECS)
    np.save(tmp_path / "bias.npy", bias)
    with serving(tmp_path, "--inputs", "bias.npy") as (url, _):
        assert_same(sw.connect(url)(x), scores(x, bias), 1e-3)
        assert httpx.get(f"{url}/v1/bundle", headers={"host": "elsewhere.test"}, trust_env=False).status_code == 403
        with pytest.raises(sw.Error, match="does not answer as slotwise does"):
            sw.connect(f"{url}/other")
    with pytest.raises(sw.Error, match="cannot reach"):
        sw.connect(url)
    with pytest.raises(sw.Error, match="is not a URL"):
        sw.connect(url.removeprefix("http://"))


def test_it_needs_a_token_to_listen_beyond_loopback(slotwise):
    assert "without a token" in slotwise("serve program --host 0.0.0.0", fails=True)
    assert "printable ASCII" in slotwise("serve program --token 'sesame '", fails=True)


@pytest.mark.slow
def test_eight_clients_send_500_requests_in_flat_memory(backend, tmp_path):
    with serving(tmp_path, "--workers", "2", backend=backend) as (url, server), ThreadPoolExecutor(8) as pool:
        remotes, memory = [sw.connect(url) for _ in range(8)], []
        for start in range(0, 500, 100):
            assert sum(pool.map(lambda seed: is_right(remotes[seed % 8], seed), range(start, start + 100))) == 100
            memory.append(sum(each.memory_info().rss for each in (server, *server.children(recursive=True))) >> 20)
        print("MiB after each hundred:", memory)
        assert health(url)["clients"] == 8
        assert memory[-1] < 1.05 * max(memory[:2])


def test_a_model_takes_a_table_of_any_length_in_several_requests(tmp_path):
    """The server refuses a body that holds more than one batch."""
    with serving(tmp_path, program=credit_model(4)) as (url, _), sw.connect(url) as remote:
        assert_right(result := remote(X=(frame := people(9))), frame)
        assert result[1].index.equals(frame.index)
        assert_right(remote.client.decrypt(remote.run(remote.client.encrypt(frame))), frame)
        with pytest.raises(sw.Error, match="in row 8, column 'job' holds 'pilot'"):
            remote(frame.assign(job=[*frame.job[:8], "pilot"]))


def test_arguments_go_by_their_names(guarded):
    with sw.connect(guarded[0], TOKEN) as remote:
        x, bias = draw(SPECS)
        assert_same(remote(bias=bias, x=x), scores(x, bias), 1e-3)
