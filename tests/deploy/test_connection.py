"""What `sw.connect` does about silence, passwords and proxies. Each peer is a socket of the test's, on loopback."""

import os
import socket
import threading
import traceback
from contextlib import contextmanager

import pytest

import slotwise as sw


@pytest.fixture(autouse=True)
def no_proxies(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


@contextmanager
def answering(status):
    """Yields the address of a peer that answers one request so, and a list that gets the request."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        heard = []

        def answer():
            with listener.accept()[0] as peer:
                heard.append(peer.recv(1 << 16).decode("latin-1").lower())
                peer.sendall(f"HTTP/1.1 {status}\r\ncontent-length: 0\r\n\r\n".encode())

        threading.Thread(target=answer, daemon=True).start()
        yield f"127.0.0.1:{listener.getsockname()[1]}", heard


def refuse(url, **options):
    """Returns all that Python would print of the refusal."""
    with pytest.raises(sw.Error) as refusal:
        sw.connect(url, **options)
    printed = "".join(traceback.format_exception(refusal.value))
    assert "hunter2" not in printed
    return printed


def test_a_server_that_never_answers_is_given_up():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        address = f"me:hunter2@127.0.0.1:{silent.getsockname()[1]}"
        assert "has not answered for 0.1 seconds" in refuse(f"http://{address}", timeout=0.1)
        assert "timed out" in refuse(f"https://{address}", timeout=0.1)
        for timeout in (0, -1, "3", float("nan")):
            assert "timeout cannot be" in refuse(f"http://{address}", timeout=timeout)


@pytest.mark.parametrize(
    "url",
    [
        "me:hunter2@127.0.0.1",
        "ftp://me:hunter2@127.0.0.1",
        "http://me:hunter2@",
        "http://me:hunter2/x@127.0.0.1",
        "http://me:hunter2#@x@127.0.0.1",
        "http://me:hunter2\n@127.0.0.1",
        "http://me:hunter2@127.0.0.1:99999",
        "http//me:hunter2@127.0.0.1",
        "http://me:hunter2",
        b"http://me:hunter2@127.0.0.1",
    ],
)
def test_a_malformed_url_keeps_its_password(url):
    assert "is not a URL" in refuse(url)


def test_a_login_travels_beside_the_token_and_is_not_quoted():
    with answering("404 Not Found") as (address, heard), pytest.raises(sw.Error, match="does not answer as") as refusal:
        sw.connect(f"http://me:hunter2@{address}", "sesame")
    assert "hunter2" not in str(refusal.value) and "sw.connect" in str(refusal.value)
    assert "authorization: basic" in heard[0] and "slotwise-token: sesame" in heard[0]


@pytest.mark.parametrize("proxy", ["socks4://me:hunter2@127.0.0.1:1", "http://me:hunter2@127.0.0.1:port", "http://"])
def test_a_proxy_that_cannot_be_used_is_refused_but_not_needed_on_loopback(proxy, monkeypatch):
    monkeypatch.setenv("ALL_PROXY", proxy)
    assert "cannot use the proxy" in refuse("http://slotwise.test")
    with answering("404 Not Found") as (address, _):
        assert "status 404" in refuse(f"http://{address}")


@pytest.mark.parametrize(("scheme", "asked"), [("http", "get http://slotwise.test/v1/"), ("https", "connect slotwise")])
def test_a_proxy_that_refuses_is_named(scheme, asked, monkeypatch):
    with answering("407 Proxy Authentication Required") as (address, heard):
        monkeypatch.setenv(f"{scheme}_proxy", f"me:hunter2@{address}")
        assert f"cannot use the proxy http://***@{address}" in refuse(f"{scheme}://slotwise.test")
    assert heard[0].startswith(asked)
    assert "through the proxy" in refuse(f"{scheme}://slotwise.test")
    monkeypatch.setenv(f"{scheme}_proxy", f"socks5://me:hunter2@{address}")
    assert "proxy socks5://***@" in refuse(f"{scheme}://slotwise.test")


def test_faults_of_tls_have_a_way_out(monkeypatch, tmp_path):
    with answering("400 Bad Request") as (address, _):
        assert "speaks TLS" in refuse(f"https://{address}")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "absent"))
    assert "cannot read certificates" in refuse(f"https://{address}")
