"""Runs many calls over several lanes. A call whose worker is lost goes back in line, for any lane to take."""

from __future__ import annotations

import threading
from collections import Counter
from collections.abc import Callable, Sequence
from queue import SimpleQueue

from slotwise.base.progress import track
from slotwise.deploy.format.messages import Call
from slotwise.deploy.serve.lanes import TRIES, Lane, StoredValues
from slotwise.errors import WorkerLostError


def map_requests(
    lanes: Sequence[Lane], keys: bytes, stored: StoredValues, calls: Sequence[Callable[[], Call]]
) -> list[bytes]:
    """Returns the results in order. Each call is made when its turn comes, and the lanes are closed at the end."""
    waiting: SimpleQueue[int | None] = SimpleQueue()
    finished: SimpleQueue[tuple[int, bytes] | Exception] = SimpleQueue()
    ended, losses = threading.Event(), Counter[object]()

    def step(lane: Lane) -> None:
        # A lane takes no call before its worker is ready, since a cluster may never have room for it.
        number = None
        try:
            lane.admit(0, keys, stored)
            losses[lane] = 0
            if (number := waiting.get()) is not None:
                finished.put((number, lane.run_once(0, keys, calls[number](), stored)))
        except WorkerLostError:
            losses[blamed := lane if number is None else number] += 1
            if losses[blamed] >= TRIES:
                raise
            if number is not None:
                waiting.put(number)

    def work(lane: Lane) -> None:
        try:
            while not ended.is_set():
                step(lane)
        except Exception as error:
            finished.put(error)
        finally:
            lane.close()

    for number in range(len(calls)):
        waiting.put(number)
    results = {}
    try:
        for lane in lanes:
            threading.Thread(target=work, args=(lane,), daemon=True).start()
        for _ in track(calls, "Evaluating"):
            if isinstance(outcome := finished.get(), Exception):
                raise outcome
            results[outcome[0]] = outcome[1]
    finally:
        ended.set()
        for lane in lanes:
            waiting.put(None)
            lane.close()
    return [results[number] for number in range(len(calls))]
