"""`slotwise.connect`: the client's end of `slotwise serve`."""

from __future__ import annotations

import os
import random
import threading
import time
import weakref
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple, Self

import msgspec
from numpy.typing import ArrayLike

from slotwise.base.files import PathLike
from slotwise.deploy.batches import track_batches
from slotwise.deploy.binding import bind
from slotwise.deploy.client import Encryptor, call_server, identify, load_client, load_encryptor
from slotwise.deploy.format import messages
from slotwise.deploy.format.bundle import LARGEST_BUNDLE, Bundle
from slotwise.deploy.format.envelope import Kind, open_envelope
from slotwise.deploy.protocol import HOLDS_PUBLIC, TOKEN_VARIABLE, is_loopback, require_sendable
from slotwise.errors import BackendError, InputError, caller, locating

if TYPE_CHECKING:
    import httpx

_SHORT = 1 << 16  # bytes of any other answer
_CONNECTING, _WAITING = 10, 60  # seconds: to reach the server, and for it to have room for the keys
_GONE, _FULL = 410, 503


class _Refusal(msgspec.Struct):
    cause: str
    way_out: str


class _Uploaded(msgspec.Struct):
    handle: Annotated[str, msgspec.Meta(pattern=r"^[A-Za-z0-9_-]{1,200}\Z")]


class _Answer(NamedTuple):
    status: int
    headers: Mapping[str, str]
    body: bytes


def connect(url: str, token: str | None = None, secret_key: PathLike | None = None) -> Remote:
    """Fetches the bundle of a `slotwise serve`, and makes keys for it. Call the result as you would the program.

    Args:
        token: The server's bearer token. By default `$SLOTWISE_TOKEN`.
        secret_key: A file that `Client.save` wrote, in place of a new key.
    """
    with locating(caller()):
        return Remote(url, token or os.environ.get(TOKEN_VARIABLE), secret_key)


class Remote:
    """What `slotwise.connect` returns. Its `client` holds the secret key."""

    def __init__(self, url: str, token: str | None, secret_key: PathLike | None) -> None:
        self._http = _open_http(url, token)
        weakref.finalize(self, self._http.close)
        answer = self._require_success(self._send("GET", "bundle", most=LARGEST_BUNDLE))
        self._bundle = Bundle.read(open_envelope(answer.body, Kind.BUNDLE))
        self._holds_public = answer.headers.get(HOLDS_PUBLIC) == "1"
        self.client = load_client(self._bundle, secret_key)
        self._handle: str | None = None
        self._lock = threading.Lock()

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
                return self._require_success(answer).body
            stale = handle

    def _upload_keys(self, stale: str | None) -> str:
        with self._lock:
            if self._handle is None or self._handle == stale:
                keys, deadline = self.client.evaluation_keys(), time.monotonic() + _WAITING
                while (answer := self._send("POST", "keys", keys)).status == _FULL and time.monotonic() < deadline:
                    time.sleep(random.uniform(0.1, 1))
                try:
                    self._handle = msgspec.json.decode(self._require_success(answer).body, type=_Uploaded).handle
                except msgspec.DecodeError:
                    raise self._refuse_stranger(answer) from None
            return self._handle

    def _send(self, method: str, route: str, body: bytes | None = None, most: int = 0) -> _Answer:
        import httpx

        try:
            with self._http.stream(method, f"v1/{route}", content=body) as response:
                received = bytearray()
                for chunk in response.iter_raw():
                    received += chunk
                    if len(received) > most + _SHORT:
                        raise BackendError("the server sends more than this program can give", "Do not trust it.")
                return _Answer(response.status_code, response.headers, bytes(received))
        except (httpx.HTTPError, UnicodeError) as error:
            raise BackendError(
                f"cannot reach {self._http.base_url}: {error or type(error).__name__}",
                "Check the address, and that `slotwise serve` is running there.",
            ) from None

    def _require_success(self, answer: _Answer) -> _Answer:
        if answer.status < 300:
            return answer
        try:
            refusal = msgspec.json.decode(answer.body, type=_Refusal)
        except (msgspec.DecodeError, UnicodeError):
            raise self._refuse_stranger(answer) from None
        cause, way_out = ("".join(filter(str.isprintable, text[:1000])) for text in (refusal.cause, refusal.way_out))
        raise (InputError if answer.status < 500 else BackendError)(cause, way_out)

    def _refuse_stranger(self, answer: _Answer) -> BackendError:
        return BackendError(
            f"{self._http.base_url} does not answer as slotwise does (status {answer.status})",
            "Give the address that `slotwise serve` prints, or that of a proxy for it.",
        )


def _open_http(url: str, token: str | None) -> httpx.Client:
    import httpx  # it takes a while to load, and most programs do without it

    try:
        address = httpx.URL(url)
    except (httpx.InvalidURL, TypeError, UnicodeError):
        address = httpx.URL()
    if address.scheme not in ("http", "https") or not address.host:
        raise InputError(f"{url!r} is not a URL", "Give one such as http://127.0.0.1:8000.")
    require_sendable(token)
    return httpx.Client(
        base_url=address,
        headers={"accept-encoding": "identity", **({"authorization": f"Bearer {token}"} if token else {})},
        timeout=httpx.Timeout(None, connect=_CONNECTING),  # an evaluation may take hours
        limits=httpx.Limits(keepalive_expiry=2),  # less than the server's, which could close one as it is used
        trust_env=not is_loopback(address.host),
    )
