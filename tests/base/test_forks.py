"""Processes that fork while a call runs."""

import os
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from importlib import import_module

import numpy as np
import psutil
import pytest

import slotwise as sw
from tests.support.checks import ints
from tests.support.kept import open_total
from tests.support.served import wait_until

pytestmark = pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")


def assert_in_child(check):
    if not (child := os.fork()):
        status = 1
        try:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(60)
            status = int(not check())
        finally:
            os._exit(status)
    assert os.waitpid(child, 0)[1] == 0


@contextmanager
def stalling(worker, call):
    """Holds a call in another thread at its worker, and gives its future."""
    with ThreadPoolExecutor(1) as pool:
        (engine := psutil.Process(worker.child.pid)).suspend()
        try:
            thread, future = pool.submit(threading.get_ident).result(), pool.submit(call)
            wait_until(lambda: sys._current_frames()[thread].f_code.co_name in ("_read_exactly", "write_parts"))
            yield future
        finally:
            engine.resume()


def test_a_child_forked_during_a_call_makes_its_own():
    program = sw.compile(np.negative, ints(3))

    def call():
        return program([1, 2, 3]).tolist() == [-1, -2, -3]

    with stalling(program._with_weights.runner.open_session().server.worker, call) as parent:
        assert_in_child(call)
    assert parent.result()


def test_a_child_forked_while_both_sides_work_has_its_own_state():
    client, server = open_total()
    request = client.encrypt([1, 1, 1])

    def add():
        return client.decrypt(server.run(client.encrypt([2, 2, 2]))).tolist()

    with (
        stalling(server._lane._worker._server.worker, lambda: server.run(request)),
        stalling(client._client.get(None).worker, lambda: client.encrypt([0, 0, 0])),
    ):
        assert_in_child(lambda: add() == [2, 12, 22])
    assert add() == [3, 13, 23]


def test_a_child_does_not_wait_for_an_import_or_a_cached_property(tmp_path, monkeypatch):
    """A first call has both. Here the parent's thread stops in each, and the child goes through."""
    program, parent = sw.compile(np.negative, ints(3)), os.getpid()
    arrived, leave = threading.Semaphore(0), threading.Event()

    def pause():
        if os.getpid() == parent:
            arrived.release()
            leave.wait()
        return compiled

    compiled, program._contents._load_compiled = program._contents.compiled, pause
    (tmp_path / "paused.py").write_text("import sys\nsys.pause()\nis_whole = True\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "pause", pause, raising=False)
    with ThreadPoolExecutor(2) as pool:
        try:
            for work in (lambda: import_module("paused"), lambda: program._contents.executable):
                pool.submit(work)
                assert arrived.acquire(timeout=60)
            assert_in_child(lambda: import_module("paused").is_whole and program([1, 2, 3])[0] == -1)
        finally:
            leave.set()
    del sys.modules["paused"]
