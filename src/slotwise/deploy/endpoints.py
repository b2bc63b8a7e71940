"""The routes that a `Remote` uses, one class for each way in, and when it sends a request again.

Every request to a data folder is safe to repeat, so one that gets no answer is sent again for a while.
"""

from __future__ import annotations

import math
import random
import secrets
import time
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Annotated, NamedTuple, Protocol

import msgspec

from slotwise.base.forks import ForkSafeLock
from slotwise.deploy.client import Client, describe_key, read_credential
from slotwise.deploy.connection import Answer, Connection, UnansweredError, UnreachableError
from slotwise.deploy.format.bundle import Bundle
from slotwise.deploy.format.description import LARGEST_BUNDLE
from slotwise.deploy.format.messages import Stream
from slotwise.deploy.format.states import largest_state_size
from slotwise.deploy.protocol import ATTEMPT_HEADER, CREDENTIAL_HEADER, Invitation, compute_digest
from slotwise.errors import BackendError, Error

_SLOW, _GONE, _BUSY = 408, 410, 503


class Timeouts(NamedTuple):
    """How long a client waits for a server, in seconds."""

    short: float  # of silence from a server that has little to do
    long: float  # of silence from one that takes in a body, waits for its turn or evaluates
    retrying: float  # for which a request is sent again


class Endpoint(Protocol):
    def run(self, call: bytes, most: int) -> bytes:
        """Returns the result of a sealed call, which has at `most` so many bytes."""

    def close(self) -> None: ...


class _KeysAnswer(msgspec.Struct):
    handle: Annotated[str, msgspec.Meta(pattern=r"^[A-Za-z0-9_-]{1,200}\Z")]


class _StoreAnswer(msgspec.Struct):
    is_new: bool


class HandleEndpoint:
    """The routes for keys that the server has only in memory, under a handle."""

    def __init__(self, connection: Connection, timeouts: Timeouts, client: Client) -> None:
        self._connection, self._timeouts, self._client, self._lock = connection, timeouts, client, ForkSafeLock()
        self.handle: str | None = None

    def run(self, call: bytes, most: int) -> bytes:
        stale, deadline = None, time.monotonic() + self._timeouts.retrying
        while True:
            handle = self._upload_keys(stale)
            answer = self._connection.send("POST", f"keys/{handle}/run", self._timeouts.long, call, most=most)
            if answer.status != _GONE or (stale and time.monotonic() > deadline):
                return self._connection.require_success(answer).body
            stale = handle

    def close(self) -> None:
        with self._lock:
            handle, self.handle = self.handle, None
            if handle:
                self._connection.send("DELETE", f"keys/{handle}", self._timeouts.short)

    def _upload_keys(self, stale: str | None) -> str:
        with self._lock:
            if self.handle is None or self.handle == stale:
                keys, deadline = self._client.evaluation_keys(), time.monotonic() + self._timeouts.retrying
                while (answer := self._connection.send("POST", "keys", self._timeouts.long, keys)).status == _BUSY:
                    if time.monotonic() > deadline:
                        break
                    time.sleep(random.uniform(0.1, 1))
                self.handle = self._connection.read_json(answer, _KeysAnswer).handle
            return self.handle


class OwnerEndpoint:
    """The routes for a client of the server's data folder, who shows its credential."""

    def __init__(self, connection: Connection, timeouts: Timeouts, bundle: Bundle, client: Client) -> None:
        self._connection, self._timeouts, self._bundle, self._client = connection, timeouts, bundle, client
        credential = read_credential(client)
        self.name, self._headers = compute_digest(credential), {CREDENTIAL_HEADER: credential.hex()}
        self._lock, self._uploads = ForkSafeLock(), 0

    def run(self, call: bytes, most: int) -> bytes:
        return self._ask(lambda: self._send("POST", "/run", call, most=most)).body

    def store(self, make_stream: Callable[[], Stream]) -> bool:
        """Returns whether the request was new to the server. Each try after the first makes the stream again."""
        streams, attempt = [make_stream()], {ATTEMPT_HEADER: secrets.token_hex(16)}
        size = streams[0].size

        def upload() -> Answer:
            # The answer to a body is read only once all of that is sent, so a refusal is better asked for first.
            if (room := self._send("GET", f"/room?size={size}")).status >= 300:
                return room
            pieces = (streams.pop() if streams else make_stream()).pieces
            return self._send("POST", "/values", map(bytes, pieces), attempt | {"content-length": str(size)})

        try:
            return self._connection.read_json(self._ask(upload), _StoreAnswer).is_new
        except UnansweredError as error:
            raise BackendError(
                error.cause, "The server has the old value or the new one, whole. Store it again."
            ) from None

    def fetch_state(self) -> bytes:
        most = largest_state_size(self._bundle, describe_key(self._client)[1])
        return self._ask(lambda: self._send("GET", "/state", most=most)).body

    def invite(self, invitation: Invitation, public_key: bytes) -> None:
        self._ask(lambda: self._send("PUT", f"/invitations/{invitation.digest}", public_key))

    def revoke(self, invitation: Invitation | None) -> None:
        self._ask(lambda: self._send("DELETE", f"/invitations/{invitation.digest}" if invitation else "/invitations"))

    def delete(self) -> None:
        self._ask(lambda: self._send("DELETE", ""))

    def close(self) -> None:
        self._connection.send("DELETE", "client/memory", self._timeouts.short, headers=self._headers)

    def _ask(self, send: Callable[[], Answer]) -> Answer:
        """Returns the server's successful answer. It uploads the keys only if the server says that it lacks them."""

        def send_with_keys() -> Answer:
            uploads = self._uploads
            if (answer := send()).status != _GONE:
                return answer
            with self._lock:
                if uploads == self._uploads:  # or else another thread has just done it
                    if (answer := self._send("PUT", "/keys", self._client.evaluation_keys())).status >= 300:
                        return answer
                    self._uploads += 1
            return send()

        return _send_with_retries(self._connection, self._timeouts, send_with_keys)

    def _send(
        self,
        method: str,
        route: str,
        body: bytes | Iterable[bytes] | None = None,
        headers: Mapping[str, str] = {},
        most: int = 0,
    ) -> Answer:
        timeout = self._timeouts.short if method == "GET" else self._timeouts.long
        return self._connection.send(method, f"client{route}", timeout, body, {**self._headers, **headers}, most)


class PartyEndpoint:
    """The routes for a party whose token is an invitation."""

    def __init__(self, connection: Connection, timeouts: Timeouts) -> None:
        self._connection, self._timeouts = connection, timeouts

    def fetch_public_key(self, invitation: Invitation) -> bytes:
        """Returns the owner's public key, which the token vouches for."""
        answer = self._connection.send("GET", "party/public-key", self._timeouts.short, most=LARGEST_BUNDLE)
        if compute_digest(key := self._connection.require_success(answer).body) != invitation.public_key:
            cause = "the server gives another public key than the one that this invitation names"
            raise BackendError(cause, "Ask the owner for a new token. If that fails too, do not trust the server.")
        return key

    def run(self, call: bytes, most: int) -> bytes:
        send = partial(self._connection.send, "POST", "party/run", self._timeouts.long, call)
        return _send_with_retries(self._connection, self._timeouts, send).body

    def close(self) -> None:
        """Does nothing, since the keys in memory are the owner's."""


def _send_with_retries(connection: Connection, timeouts: Timeouts, send: Callable[[], Answer]) -> Answer:
    """Returns the server's successful answer, and sends again while it is away or busy.

    Once a try has got no answer, any refusal is an `UnansweredError`, since that try may have taken effect.
    """
    deadline, pause, is_in_doubt = math.inf, 0.05, False
    while True:
        answer = None
        try:
            return connection.require_success(answer := send())
        except Error as error:
            is_in_doubt |= isinstance(error, UnansweredError)
            deadline = min(deadline, time.monotonic() + timeouts.retrying)
            may_pass = isinstance(error, UnreachableError) or (answer is not None and answer.status in (_SLOW, _BUSY))
            if not may_pass or time.monotonic() > deadline:
                raise UnansweredError(error.cause, error.way_out) if is_in_doubt else error from None
        time.sleep(random.uniform(0, pause := min(2 * pause, 1)))
