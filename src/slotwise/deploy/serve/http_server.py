"""Runs an application in uvicorn, with what that lacks: it drops peers who stall, and it ends within a set time."""

from __future__ import annotations

import asyncio
import os
import socket
import ssl
import threading
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import uvicorn
from starlette.types import ASGIApp
from uvicorn.protocols.http.h11_impl import H11Protocol

from slotwise.base.files import read_file
from slotwise.errors import InputError, Location

_LEAST_PROGRESS = 4096  # bytes in each idle timeout, so that a peer who drips its headers is dropped too
_LAST_RESORT = 2.0  # seconds after the shutdown timeout, at which the process ends whatever its threads do


@dataclass(frozen=True)
class Tls:
    """Uvicorn's options of the same names. Uvicorn would find a fault only later, and give a traceback."""

    certfile: Path | None = None
    keyfile: Path | None = None
    keyfile_password: str | None = None
    ciphers: str | None = None

    def __post_init__(self) -> None:
        if self.certfile is None:
            if self.keyfile or self.ciphers:
                raise InputError("TLS needs a certificate", "Give --ssl-certfile too.")
            return
        if b"CERTIFICATE-----" not in read_file(self.certfile):
            raise InputError("this file holds no certificate", "Give one in PEM format.", Location(str(self.certfile)))
        context, where = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), Location(str(self.keyfile or self.certfile))
        if b"PRIVATE KEY-----" not in read_file(self.keyfile or self.certfile):
            raise InputError("this file holds no private key", "Give one in PEM format, with --ssl-keyfile.", where)
        try:
            context.load_cert_chain(self.certfile, self.keyfile, lambda: self.keyfile_password or "")
        except (OSError, ValueError) as error:
            raise InputError(
                f"cannot use this key with the certificate in {self.certfile}: {error}",
                "Check that both are whole and belong together. An encrypted key needs its --ssl-keyfile-password.",
                where,
            ) from None
        try:
            context.set_ciphers(self.ciphers or "DEFAULT")
        except ssl.SSLError:
            raise InputError(f"{self.ciphers!r} names no cipher", "Give --ssl-ciphers in OpenSSL's syntax.") from None


def run_server(
    app: ASGIApp, listener: socket.socket, tls: Tls, idle_timeout: float, grace: float, stop_work: Callable[[], None]
) -> None:
    """Serves until a signal. Requests then have `grace` seconds to finish, after which their work is stopped."""
    config = uvicorn.Config(
        app,
        http=type("Connection", (_Connection,), {"idle_timeout": idle_timeout}),
        ws="none",
        lifespan="off",
        log_level="error",  # any peer can cause a warning
        access_log=False,  # it would hold the handles
        server_header=False,
        ssl_certfile=tls.certfile,
        ssl_keyfile=tls.keyfile,
        ssl_keyfile_password=tls.keyfile_password,
        ssl_ciphers=tls.ciphers,
    )
    _Server(config, grace, stop_work).run([listener])


class _Connection(H11Protocol):
    """Uvicorn waits without end for a request's headers, and for the peer to read an answer. This does not."""

    idle_timeout: float

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._restart_timer()

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        self._received += len(data)
        if self._received >= _LEAST_PROGRESS:
            self._restart_timer()
        super().data_received(data)

    def resume_writing(self) -> None:
        self._restart_timer()
        super().resume_writing()

    def pause_writing(self) -> None:
        self._restart_timer()
        super().pause_writing()

    def on_response_complete(self) -> None:
        self._restart_timer()
        super().on_response_complete()

    def _restart_timer(self) -> None:
        if hasattr(self, "_timer"):
            self._timer.cancel()
        self._timer: asyncio.TimerHandle = self.loop.call_later(self.idle_timeout, self._drop_if_stalled)
        self._received = 0

    def _drop_if_stalled(self) -> None:
        if self.cycle and not self.cycle.response_complete and not self.flow.write_paused:
            self._restart_timer()  # the application is at work, or waits for a body under a timeout of its own
        else:
            self.transport.abort()


class _Server(uvicorn.Server):
    def __init__(self, config: uvicorn.Config, grace: float, stop_work: Callable[[], None]) -> None:
        super().__init__(config)
        self._grace, self._stop_work = grace, stop_work

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        # A thread that waits for a dead disk cannot be stopped. Nothing that was acknowledged depends on a clean exit.
        last_resort = threading.Timer(self._grace + _LAST_RESORT, os._exit, [1])
        last_resort.daemon = True
        last_resort.start()
        graceful = asyncio.create_task(super().shutdown(sockets))
        await asyncio.wait([graceful], timeout=self._grace)
        for connection in [*self.server_state.connections]:
            connection.transport.abort()
        self._stop_work()
        # Each request now fails by itself. One that is cancelled would be logged as a fault.
        await asyncio.gather(*self.server_state.tasks)
        graceful.cancel()
        last_resort.cancel()
