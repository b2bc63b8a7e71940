"""A server that is left running: peers who stall, workers that hang, signals and TLS."""

import multiprocessing
import os
import signal
import ssl
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np
import pytest

import slotwise as sw
from slotwise.deploy.client import describe_key
from slotwise.deploy.format import messages
from tests.support.checks import draw, reals
from tests.support.served import SPECS, has_ended, health, is_right, serving, spell_request, stall, wait_until


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    """Returns a folder with cert.pem and key.pem for 127.0.0.1, locked.pem for the password `pw`, and other.pem."""
    folder, curve = tmp_path_factory.mktemp("tls"), "-pkeyopt ec_paramgen_curve:P-256"
    for command in (
        f"req -x509 -newkey ec {curve} -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
        " -keyout key.pem -out cert.pem",
        "pkey -in key.pem -aes128 -passout pass:pw -out locked.pem",
        f"genpkey -algorithm ec {curve} -out other.pem",
    ):
        subprocess.run(["openssl", *command.split()], cwd=folder, check=True, capture_output=True)
    return folder


def spell_call(remote, *arguments):
    call = messages.make_call(remote._bundle, remote.client.encrypt(arguments[0]), arguments[1:])
    return f"keys/{remote._endpoint.handle}/run", messages.seal_call(
        remote._bundle, describe_key(remote.client)[0], call
    )


def test_50_stalled_connections_block_neither_a_new_client_nor_the_end(tmp_path, certificate, monkeypatch):
    options = "--ssl-certfile", certificate / "cert.pem", "--ssl-keyfile", certificate / "locked.pem"
    options += "--ssl-keyfile-password", "pw", "--idle-timeout", 1000, "--shutdown-timeout", 0.2
    with ExitStack() as peers, serving(tmp_path, *options) as (url, server):
        with pytest.raises(sw.Error, match=r"(?s)certificate verify failed.*SSL_CERT_FILE"):
            sw.connect(url)
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate / "cert.pem"))
        first = sw.connect(url)
        assert url.startswith("https") and is_right(first)
        tls, (route, call) = ssl.create_default_context(), spell_call(first, *draw(SPECS))
        stalls = [
            (b"\x16\x03\x01", None),
            (b"POST /v1/keys HTTP/1.1\r\nhost: loc", tls),
            (spell_request("keys", first.client.evaluation_keys(), -1), tls),
            (spell_request(route, call, -1), tls),
            (spell_request(route, call), tls),
        ]
        for sent, context in stalls * 10:
            peers.enter_context(stall(url, sent, context))
        assert is_right(sw.connect(url))
        server.terminate()
        assert server.wait(60) == 0


@pytest.mark.slow
def test_peers_who_stall_are_dropped_and_hold_little_memory(tmp_path):
    """A result is larger than what the kernel buffers for a connection, and they all are more than the server does."""
    program = sw.compile(lambda x: x + 1, reals(100, 4096), backend="seal")
    with ExitStack() as peers, serving(tmp_path, "--idle-timeout", 2, program=program) as (url, server):
        remote, x = sw.connect(url), np.zeros((100, 4096))
        remote(x)
        route, call = spell_call(remote, x)
        before, count, most = server.memory_info().rss, 400_000_000 // len(call), 0
        stalls = [b"", b"GET /hea", spell_request(route, call), *[spell_request(route, call, -1)] * count]
        for sent in stalls:
            peers.enter_context(stall(url, sent))
            most = max(most, server.memory_info().rss)
        assert most - before < 250e6
        wait_until(lambda: len(server.net_connections()) == 1)
        assert np.abs(remote(x) - 1).max() < 1e-3


@pytest.mark.slow
def test_a_worker_that_hangs_shows_in_the_health_and_is_replaced(tmp_path):
    with serving(tmp_path, "--worker-timeout", 2, backend="lattigo") as (url, server), ThreadPoolExecutor() as pool:
        remote = sw.connect(url)
        assert is_right(remote)
        for replaced, is_busy in enumerate([True, False], health(url)["replaced"] + 1):
            family = server.children(recursive=True)
            family[-1 if is_busy else 0].suspend()  # the last is the engine
            answer = pool.submit(is_right, remote) if is_busy else None
            wait_until(lambda: health(url).items() >= {"status": "degraded", "hung": 1}.items())
            wait_until(lambda: health(url)["status"] == "ok")
            assert health(url)["replaced"] >= replaced and (answer.result() if answer else is_right(remote))
            wait_until(lambda: all(map(has_ended, family)), 10)  # noqa: B023
        server.children()[0].kill()
        wait_until(lambda: health(url)["lost"] == 1)
        wait_until(lambda: health(url)["status"] == "ok")


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_ends_the_server_in_the_midst_of_a_call(number, tmp_path):
    with serving(tmp_path, "--shutdown-timeout", 0.5, backend="lattigo") as (url, server):
        remote = sw.connect(url)
        assert is_right(remote)
        server.children(recursive=True)[-1].suspend()
        with stall(url, spell_request(*spell_call(remote, *draw(SPECS)))), stall(url, b"GET"):
            health(url)
            os.kill(server.pid, number)
            assert server.wait(60) == 0


@pytest.mark.slow
def test_a_child_that_is_forked_during_a_call_makes_its_own(tmp_path):
    with serving(tmp_path) as (url, server), ThreadPoolExecutor() as pool:
        remote = sw.connect(url)
        server.suspend()
        answer = pool.submit(is_right, remote)
        wait_until(lambda: repr(remote._endpoint._lock._lock).startswith("<locked"))  # it uploads its keys
        child = multiprocessing.get_context("fork").Process(target=lambda: os._exit(not is_right(remote, 1)))
        child.start()
        server.resume()
        child.join(60)
        child.kill()
        assert child.exitcode == 0 and answer.result() and is_right(remote, 2)


@pytest.mark.parametrize(
    ("options", "refusal"),
    [
        ("--ssl-keyfile {0}/key.pem", "needs a certificate"),
        ("--ssl-certfile {0}/absent.pem", "cannot read this file"),
        ("--ssl-certfile {0}/key.pem", "holds no certificate"),
        ("--ssl-certfile {0}/cert.pem", "holds no private key"),
        ("--ssl-certfile {0}/cert.pem --ssl-keyfile {0}/other.pem", "belong together"),
        ("--ssl-certfile {0}/cert.pem --ssl-keyfile {0}/locked.pem", "needs its --ssl-keyfile-password"),
        ("--ssl-certfile {0}/cert.pem --ssl-keyfile {0}/key.pem --ssl-ciphers none", "names no cipher"),
    ],
)
def test_bad_files_for_tls_are_refused(options, refusal, certificate, slotwise):
    assert refusal in slotwise(f"serve program {options.format(certificate)}", fails=True)
