"""Runs `slotwise serve` in a process of its own, on loopback."""

import re
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from urllib.parse import urlsplit

import httpx
import numpy as np
import psutil

import slotwise as sw
from tests.support.checks import draw
from tests.support.deployed import PROGRAMS, compiled, scores

SPECS = PROGRAMS["ckks"][1]
TOKEN = "open sesame"


def start_server(folder, *options):
    """Serves the file `program` in the folder, and returns the URL and the process. A later --port overrules 0."""
    command = [sys.executable, "-m", "slotwise", "serve", "program", "--port", "0", *map(str, options)]
    server = subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
    url = re.search(r"https?://127\.0\.0\.1:\d+", server.stdout.readline())
    assert url, server.communicate()[1]
    return url[0], server


@contextmanager
def serving(folder, *options, backend="seal", program=None):
    """Yields the URL and the process. Afterwards no worker may be left, and nothing may have been logged."""
    (program or compiled("ckks", backend)).save(folder / "program")
    url, server = start_server(folder, *options)
    with server:
        try:
            workers = (process := psutil.Process(server.pid)).children(recursive=True)
            yield url, process
            workers += process.children(recursive=True) if process.is_running() else []
        finally:
            server.terminate()
        assert server.stderr.read() == ""
    wait_until(lambda: all(map(has_ended, workers)))


def connect_saved(url, path, **options):
    """Connects with the key in this file, or with a new one that it saves there."""
    remote = sw.connect(url, secret_key=path if path.exists() else None, **options)
    remote.client.save(path)
    return remote


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE  # in a container, nothing may reap an orphan
    except psutil.NoSuchProcess:
        return True


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def is_right(remote, seed=0):
    inputs = draw(SPECS, seed)
    return np.abs(remote(*inputs) - scores(*inputs)).max() < 1e-3


def health(url):
    return httpx.get(f"{url}/health", trust_env=False).json()


def stall(url, sent=b"", tls=None):
    """Returns a connection that sends this, and then neither sends nor reads."""
    peer = socket.socket()
    peer.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1024)
    peer.settimeout(60)
    peer.connect(("127.0.0.1", urlsplit(url).port))
    peer = tls.wrap_socket(peer, server_hostname="127.0.0.1") if tls else peer
    peer.sendall(sent)
    return peer


def spell_request(route, body=b"", sent=None, method="POST", headers=None):
    """Returns a request as it travels, with only so many bytes of its body."""
    fields = {"host": "localhost", "content-length": len(body), **(headers or {})}
    lines = [f"{method} /v1/{route} HTTP/1.1", *(f"{name}: {value}" for name, value in fields.items()), "", ""]
    return "\r\n".join(lines).encode() + body[:sent]
