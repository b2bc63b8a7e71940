"""Workers on a Ray cluster. Each is an actor that takes one CPU for each of its threads."""

from __future__ import annotations

import logging
from collections.abc import Callable, Sequence
from typing import Any

from slotwise.base.extras import import_extra
from slotwise.base.frames import Part
from slotwise.deploy.serve.host import Host
from slotwise.deploy.serve.lanes import LaneWorker
from slotwise.errors import BackendError, InputError, WorkerLostError
from slotwise.runtime.workers.protocol import Reply, decode_reply, encode_request


def join(address: str, threads: int) -> tuple[Callable[[], LaneWorker], int]:
    """Returns what starts a worker there, and how many there is room for. A connection that Ray has is kept."""
    ray = import_extra("ray", "ray")
    if not isinstance(address, str):
        raise InputError(f"{address!r} is not an address", 'Give that of a Ray cluster, such as "auto" or "host:6379".')
    try:
        if not ray.is_initialized():
            ray.init(address=address, logging_level=logging.ERROR, log_to_driver=False)
        room = sum(int(node["Resources"].get("CPU", 0)) // threads for node in ray.nodes() if node["Alive"])
    except Exception as error:
        raise BackendError(
            f"cannot join the Ray cluster at {address}: {error}", "Check it with `ray status`."
        ) from None
    if not room:
        raise BackendError(f"no node of this cluster has {threads} CPUs", "Add one, or use fewer threads.")
    actor: Any = ray.remote(num_cpus=threads, scheduling_strategy="SPREAD")(Host)
    return lambda: _Actor(ray, actor.remote()), room


class _Actor:
    def __init__(self, ray: Any, handle: Any) -> None:
        self._ray, self._handle = ray, handle

    def ask(self, request: str, parts: Sequence[Part] = (), **fields: Any) -> Reply:
        message = [*map(bytes, encode_request(request, parts, fields))]
        try:
            return decode_reply(self._ray.get(self._handle.answer.remote(message)))
        except self._ray.exceptions.RayError as error:
            raise WorkerLostError(
                f"a worker on the cluster was lost: {str(error).strip()[-500:]}",
                "Every node needs this version of slotwise.",
            ) from None

    def is_alive(self) -> bool:
        """Returns True, since only a request shows that an actor is lost."""
        return True

    def close(self) -> None:
        self._ray.kill(self._handle)
