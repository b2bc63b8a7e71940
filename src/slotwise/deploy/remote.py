"""`slotwise.connect`: the client's end of `slotwise serve`."""

from __future__ import annotations

import os
import random
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Annotated, Any, Self

import msgspec
from numpy.typing import ArrayLike

from slotwise.base.files import PathLike
from slotwise.base.forks import ForkSafeLock
from slotwise.deploy.batches import track_batches
from slotwise.deploy.binding import bind
from slotwise.deploy.client import Encryptor, call_server, identify, load_client, load_encryptor
from slotwise.deploy.connection import Answer, Connection
from slotwise.deploy.format import messages
from slotwise.deploy.format.bundle import LARGEST_BUNDLE, Bundle
from slotwise.deploy.format.envelope import Kind, open_envelope
from slotwise.deploy.protocol import HOLDS_PUBLIC, TOKEN_VARIABLE, allow_for_evaluation
from slotwise.errors import BackendError, InputError, caller, locating

_TIMEOUT = 30  # seconds of silence, by default, from a server that is not evaluating
_TURNS = 10  # evaluations that a call may wait for by default: those before it, and its own tries
_WAITING = 60  # seconds for the server to have room for the keys
_GONE, _FULL = 410, 503


class _Uploaded(msgspec.Struct):
    handle: Annotated[str, msgspec.Meta(pattern=r"^[A-Za-z0-9_-]{1,200}\Z")]


def connect(
    url: str, token: str | None = None, secret_key: PathLike | None = None, timeout: float | None = None
) -> Remote:
    """Fetches the bundle of a `slotwise serve`, and makes keys for it. Call the result as you would the program.

    Args:
        token: The server's bearer token. By default `$SLOTWISE_TOKEN`.
        secret_key: A file that `Client.save` wrote, in place of a new key.
        timeout: The most seconds for which the server may be silent. By default 30, and while it evaluates ten minutes
            or more, by the program's predicted time.
    """
    with locating(caller()):
        return Remote(url, token or os.environ.get(TOKEN_VARIABLE), secret_key, timeout)


class Remote:
    """What `slotwise.connect` returns. Its `client` holds the secret key."""

    def __init__(self, url: str, token: str | None, secret_key: PathLike | None, timeout: float | None = None) -> None:
        if timeout is not None and not (isinstance(timeout, int | float) and timeout > 0):
            raise InputError(f"timeout cannot be {timeout!r}", "Give a positive number of seconds.")
        self._connection, self._timeout = Connection(url, token), timeout or _TIMEOUT
        answer = self._connection.require_success(self._send("GET", "bundle", most=LARGEST_BUNDLE))
        self._bundle = Bundle.read(open_envelope(answer.body, Kind.BUNDLE))
        self._patience = timeout or _TURNS * allow_for_evaluation(self._bundle.stats)
        self._holds_public = answer.headers.get(HOLDS_PUBLIC) == "1"
        self.client = load_client(self._bundle, secret_key)
        self._handle: str | None = None
        self._lock = ForkSafeLock()

    @property
    def stats(self) -> Mapping[str, Any]:
        return dict(self._bundle.stats)

    def __call__(self, /, *arguments: Any, **named: Any) -> Any:
        """Takes the program's arguments, but for public ones that the server holds. Public ones travel in the clear."""
        with locating(caller()):
            signature = self._bundle.signature
            given = bind(signature, arguments, named, with_public=not self._holds_public)
            secret = {number: x for number, x in given.items() if signature.specs[number].secret}
            public = None if self._holds_public else [x for number, x in given.items() if number not in secret]
            return call_server(self.client, secret, public, self._run_call)

    def run(self, request: bytes | Sequence[bytes], *public: ArrayLike) -> bytes:
        """Runs as `Server.run` does. The keys are uploaded at the first call, and again if the server drops them."""
        with locating(caller()):
            if self._holds_public and public:
                raise InputError("the server has its own public arguments", "Give it only the request.")
            calls = messages.make_calls(self._bundle, request, None if self._holds_public else public)
            results = [*map(self._run_call, track_batches(calls, "Evaluating"))]
            return messages.seal_list(self._bundle, Kind.RESULT, identify(self.client)[0], results)

    def encryptor(self, public_key: bytes) -> Encryptor:
        """Returns a party that encrypts for the client with this public key, and cannot decrypt."""
        with locating(caller()):
            return load_encryptor(self._bundle, public_key)

    def close(self) -> None:
        """Frees the keys on the server."""
        with self._lock, suppress(BackendError):
            handle, self._handle = self._handle, None
            if handle:
                self._send("DELETE", f"keys/{handle}")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _run_call(self, call: messages.Call) -> bytes:
        key, most = identify(self.client)
        sealed = messages.seal_call(self._bundle, key, call)
        stale, deadline = None, time.monotonic() + _WAITING
        while True:
            handle = self._upload_keys(stale)
            answer = self._send("POST", f"keys/{handle}/run", sealed, most)
            if answer.status != _GONE or (stale and time.monotonic() > deadline):
                return self._connection.require_success(answer).body
            stale = handle

    def _upload_keys(self, stale: str | None) -> str:
        with self._lock:
            if self._handle is None or self._handle == stale:
                keys, deadline = self.client.evaluation_keys(), time.monotonic() + _WAITING
                while (answer := self._send("POST", "keys", keys)).status == _FULL and time.monotonic() < deadline:
                    time.sleep(random.uniform(0.1, 1))
                self._handle = self._connection.read_json(answer, _Uploaded).handle
            return self._handle

    def _send(self, method: str, route: str, body: bytes | None = None, most: int = 0) -> Answer:
        return self._connection.send(method, route, self._patience if body else self._timeout, body, most=most)
