"""A worker that hangs, or is closed during a call."""

import threading

import psutil
import pytest

import slotwise as sw
from slotwise.deploy.format.messages import make_call
from slotwise.deploy.serve.lanes import Lane, start_local_worker
from slotwise.deploy.updates import open_updates, read_update
from slotwise.errors import WorkerHungError
from tests.support.kept import QUERY, TABLE, compile_search, open_sides
from tests.support.served import has_ended, wait_until


def test_a_lane_replaces_a_hung_worker_and_can_be_closed_during_a_call():
    client, server = open_sides(compile_search())
    stored = read_update(server._reader, server._key, open_updates(client.encrypt(table=TABLE))).stored
    lane = Lane(start_local_worker, compile_search()._contents.seal(), 1)
    call = 0, client.evaluation_keys(), make_call(compile_search()._bundle, client.encrypt(QUERY), []), stored

    def stop_engine():
        assert client.decrypt(lane.run(*call, deadline=60)).tolist() == (TABLE @ QUERY).tolist()
        (engine,) = (worker := psutil.Process(lane._worker.child.pid)).children()
        engine.suspend()
        return worker, engine

    try:
        processes = stop_engine()
        assert lane.is_alive()
        with pytest.raises(WorkerHungError, match=r"hung: it gave no answer within 0\.1 s"):
            lane.run(*call, deadline=0.1)
        assert (lane.is_alive(), lane.losses, lane.hangs) == (False, 1, 1)
        processes += stop_engine()
        threading.Timer(0.1, lane.close).start()
        for _ in range(2):
            with pytest.raises(sw.Error, match="the server was closed"):
                lane.run(*call)
        wait_until(lambda: all(map(has_ended, processes)))
    finally:
        lane.close()
