"""Workers on a Ray cluster. Each is an actor that takes one CPU for each of its threads."""

from __future__ import annotations

import logging
import os
import signal
import socket
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from slotwise.base.extras import import_extra
from slotwise.base.forks import ForkSafeLock
from slotwise.base.frames import Part
from slotwise.deploy.serve.host import Host
from slotwise.deploy.serve.lanes import LaneWorker
from slotwise.errors import BackendError, InputError, WorkerLostError
from slotwise.runtime.workers.protocol import Reply, decode_reply, encode_request

_JOINING = ForkSafeLock()
_USERS: set[int] = set()  # the process that has used Ray, if any. A child that it forks would wait for Ray's threads.
_JOINED: dict[str, str] = {}  # the address that Ray gives to each cluster that was joined here, by the caller's


def join(address: str, threads: int) -> tuple[Callable[[], LaneWorker], int]:
    """Returns what starts a worker there, and how many there is room for. It never starts a cluster."""
    address, ray = _resolve_auto(address), import_extra("ray", "ray")
    if _USERS - {os.getpid()}:
        raise InputError(
            "this process was forked from one that used Ray, whose connection it cannot share",
            'Start it with the "spawn" method of multiprocessing, or leave out the address.',
        )
    _USERS.add(os.getpid())
    try:
        with _JOINING:
            if not ray.is_initialized():
                with _keeping_sigterm():
                    ray.init(address=address, logging_level=logging.ERROR, log_to_driver=False)
                _JOINED[address] = ray.get_runtime_context().gcs_address
        current = ray.get_runtime_context().gcs_address
        is_current = address == "auto" or _JOINED.get(address) == current or _is_same(ray, address, current)
        room = sum(int(node["Resources"].get("CPU", 0)) // threads for node in ray.nodes() if node["Alive"])
    except Exception as error:
        raise BackendError(
            f"cannot join the Ray cluster at {address}: {error}", "Check it with `ray status`."
        ) from None
    if not is_current:
        raise InputError(
            f"this process is connected to the Ray cluster at {current}, and so cannot use {address}",
            f'Call ray.shutdown() first. Or give "{current}", to use that one.',
        )
    if not room:
        raise BackendError(f"no node of this cluster has {threads} CPUs", "Add one, or use fewer threads.")
    actor: Any = ray.remote(num_cpus=threads, scheduling_strategy="SPREAD")(Host)
    return lambda: _Actor(ray, actor.remote()), room


def _resolve_auto(address: object) -> str:
    """Returns the address that Ray would use, which for "auto" is any in the environment."""
    if is_auto := isinstance(address, str) and address == "auto":
        address = os.environ.get("RAY_ADDRESS") or address
    if not isinstance(address, str) or address in ("", "local"):
        raise InputError(
            f"{'$RAY_ADDRESS = ' * is_auto}{address!r} is not an address",
            'Give that of a running Ray cluster, such as "auto" or "host:6379". To use this machine, give none.',
        )
    return address


def _is_same(ray: Any, address: str, current: str) -> bool:
    """Tells whether two addresses have one host and one port. As for Ray, loopback stands for this node."""
    (host, _, port), (current_host, _, current_port) = address.rpartition(":"), current.rpartition(":")
    if "://" in address or port != current_port:
        return False
    given, connected = (
        {each[4][0] for each in socket.getaddrinfo(name.strip("[]"), None)} for name in (host, current_host)
    )
    if given & {"127.0.0.1", "::1"}:
        given.add(ray.util.get_node_ip_address())
    return bool(given & connected)


@contextmanager
def _keeping_sigterm() -> Iterator[None]:
    """Puts back the handler that `ray.init` replaces, which it does only on the main thread."""
    handler = signal.getsignal(signal.SIGTERM)
    try:
        yield
    finally:
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, signal.SIG_DFL if handler is None else handler)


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
