"""`slotwise.connect`: the client's end of `slotwise serve`."""

from __future__ import annotations

import os
import secrets
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, Self

from numpy.typing import ArrayLike

from slotwise.base.files import PathLike
from slotwise.deploy.batches import track_batches
from slotwise.deploy.binding import bind, bind_kept
from slotwise.deploy.client import (
    Client,
    Encryptor,
    call_server,
    describe_key,
    encrypt_numbered,
    is_saved,
    load_client,
    load_encryptor,
    stream_request,
)
from slotwise.deploy.connection import Connection, UnansweredError
from slotwise.deploy.endpoints import Endpoint, HandleEndpoint, OwnerEndpoint, PartyEndpoint, Timeouts
from slotwise.deploy.format import messages
from slotwise.deploy.format.bundle import Bundle
from slotwise.deploy.format.description import LARGEST_BUNDLE
from slotwise.deploy.format.envelope import Bytes, Envelope, Kind, open_envelope, sealed_size
from slotwise.deploy.protocol import (
    HOLDS_PUBLIC,
    KEEPS_DATA,
    TOKEN_VARIABLE,
    Invitation,
    compute_digest,
    estimate_worker_timeout,
    no_folder_error,
    parse_invitation,
    require_invitable,
)
from slotwise.deploy.updates import open_updates, read_update, require_kept
from slotwise.errors import BackendError, InputError, UnsupportedError, caller, locating, warn

_TIMEOUT = 30  # seconds of silence, by default, from a server that has little to do
_RETRYING = 60  # seconds for which a request is sent again, by default
_TURNS = 10  # evaluations that a call may wait for by default: those before it, and its own tries


def connect(
    url: str, token: str | None = None, secret_key: PathLike | None = None, timeout: float | None = None
) -> Remote:
    """Fetches the bundle of a `slotwise serve`, and makes keys for it. Call the result as you would the program.

    Args:
        token: The server's bearer token, or one from `Remote.invite`. By default `$SLOTWISE_TOKEN`.
        secret_key: A file that `Client.save` wrote, in place of a new key. It finds what the server keeps for that key.
        timeout: The most seconds for which the server may be silent, or away. By default 30 to 60, and while it
            evaluates ten minutes or more, by the program's predicted time.
    """
    with locating(caller()):
        return Remote(url, token or os.environ.get(TOKEN_VARIABLE), secret_key, timeout)


class Remote:
    """What `slotwise.connect` returns."""

    def __init__(self, url: str, token: str | None, secret_key: PathLike | None, timeout: float | None = None) -> None:
        if timeout is not None and not (isinstance(timeout, int | float) and timeout > 0):
            raise InputError(f"timeout cannot be {timeout!r}", "Give a positive number of seconds.")
        if (invitation := parse_invitation(token)) and secret_key:
            raise InputError(
                "this token is an invitation, for a party without the secret key", "Give only one of them."
            )
        connection = Connection(url, token)
        answer = connection.require_success(connection.send("GET", "bundle", timeout or _TIMEOUT, most=LARGEST_BUNDLE))
        self._bundle = bundle = Bundle.read(open_envelope(answer.body, Kind.BUNDLE))
        self._holds_public, self._keeps_data = (answer.headers.get(name) == "1" for name in (HOLDS_PUBLIC, KEEPS_DATA))
        usual = Timeouts(_TIMEOUT, _TURNS * estimate_worker_timeout(bundle.stats), _RETRYING)
        timeouts = Timeouts(timeout, timeout, timeout) if timeout else usual
        self._endpoint: Endpoint
        self._party: Encryptor
        self._owner: OwnerEndpoint | None = None
        if invitation:
            self._endpoint = PartyEndpoint(connection, timeouts)
            self._party = load_encryptor(bundle, self._endpoint.fetch_public_key(invitation))
            return
        self._party = client = load_client(bundle, secret_key)
        self._owner = OwnerEndpoint(connection, timeouts, bundle, client) if self._keeps_data else None
        # Keys that are drawn for one connection, and that nothing is stored under, would only litter the folder.
        lasts = bundle.signature.kept or secret_key
        self._endpoint = self._owner if self._owner and lasts else HandleEndpoint(connection, timeouts, client)

    @property
    def client(self) -> Client:
        """What holds the secret key."""
        if not isinstance(self._party, Client):
            raise _owner_only_error()
        return self._party

    @property
    def stats(self) -> Mapping[str, Any]:
        return dict(self._bundle.stats)

    def __call__(self, /, *arguments: Any, **named: Any) -> Any:
        """Takes the arguments that the server does not keep or hold. Public ones travel in the clear.

        A party who was invited gets None, once the call is counted.
        """
        with locating(caller()):
            return call_numbered(self, self._bind(arguments, named))

    def run(self, request: bytes | Sequence[bytes], *public: ArrayLike) -> bytes:
        """Runs as `Server.run` does. The keys are uploaded at the first call, and again if the server drops them.

        A call that is sent again counts once. A party who was invited gets `b""`.
        """
        with locating(caller()):
            if self._holds_public and public:
                raise InputError("the server has its own public arguments", "Give it only the request.")
            calls = messages.make_calls(self._bundle, request, None if self._holds_public else public)
            results = [*map(self._run_call, track_batches(calls, "Evaluating"))]
            return messages.seal_list(self._bundle, Kind.RESULT, describe_key(self._party)[0], results)

    def store(self, /, *arguments: Any, **named: Any) -> None:
        """Has the server keep Stored and State arguments, in place of any earlier values.

        It takes them all by position, or some by name, and encrypts and sends them in pieces. Or it takes what
        `Server.store` does.
        """
        with locating(caller()):
            self._require_owner()
            given = arguments[0] if len(arguments) == 1 and not named else None
            several = given if isinstance(given, list | tuple) and given else [given]
            if all(isinstance(each, Bytes) for each in several):
                store_envelopes(self, open_updates(given))
            else:
                require_kept(self._bundle.signature, ())
                store_numbered(self, bind_kept(self._bundle.signature, arguments, named))

    def state(self) -> Any:
        """Returns the current value of the State, or a tuple if there are several."""
        with locating(caller()):
            return self.client.decrypt(self._require_owner().fetch_state())

    def invite(self) -> str:
        """Returns a token with which any number of parties can make calls that update the State, and nothing else."""
        with locating(caller()):
            owner = self._require_owner()
            require_invitable(self._bundle.signature)
            public_key = self.client.public_key()
            invitation = Invitation(owner.name, secrets.token_hex(16), compute_digest(public_key))
            owner.invite(invitation, public_key)
            return invitation.token

    def revoke(self, token: str | None = None) -> None:
        """Ends an invitation, or without a token all of them."""
        with locating(caller()):
            owner, invitation = self._require_owner(), parse_invitation(token)
            if token is not None and not (invitation and invitation.owner == owner.name):
                raise InputError("this client has made no such invitation", "Give a token from `invite`, or none.")
            owner.revoke(invitation)

    def delete(self) -> None:
        """Removes all that the server keeps for this client: its keys, its values and its invitations."""
        with locating(caller()):
            self._require_owner().delete()
            if self._endpoint is not self._owner:
                self.close()

    def encryptor(self, public_key: bytes) -> Encryptor:
        """Returns a party that encrypts for the client with this public key, and cannot decrypt."""
        with locating(caller()):
            return load_encryptor(self._bundle, public_key)

    def close(self) -> None:
        """Frees the server's memory. What is in its data folder stays."""
        with suppress(BackendError):
            self._endpoint.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __reduce__(self) -> str:
        way_out = "Save its key with remote.client.save(path), and there call sw.connect(url, secret_key=path)."
        raise UnsupportedError("a connection cannot be pickled or copied", way_out, caller())

    def _bind(self, arguments: Sequence[Any], named: Mapping[str, Any]) -> dict[int, Any]:
        """Binds the arguments of a call. A server without a data folder needs those that it cannot keep too."""
        signature = self._bundle.signature
        if signature.kept and not self._keeps_data and len(arguments) + len(named) < len(list_call_arguments(self)):
            raise no_folder_error()
        return bind(signature, arguments, named, with_public=not self._holds_public, with_kept=not self._keeps_data)

    def _require_owner(self) -> OwnerEndpoint:
        if not self._owner:
            raise no_folder_error() if isinstance(self._party, Client) else _owner_only_error()
        return self._owner

    def _run_call(self, call: messages.Call) -> bytes:
        key, sizes = describe_key(self._party)
        sealed = messages.seal_call(self._bundle, key, call)
        try:
            return self._endpoint.run(sealed, messages.result_size(self._bundle, sizes))
        except UnansweredError as error:
            if not (self._bundle.signature.states and self._keeps_data):
                raise
            again = f"remote.run(error.request{', *public' * bool(call.public)})"
            way_out = (
                f"Do not call again, which could count it twice. Send the same request, which counts once: {again}."
            )
            unconfirmed = UnconfirmedError(f"the update may have been counted, or not: {error.cause}", way_out)
            unconfirmed.request = [*map(bytes, call.requests)]
            raise unconfirmed from None

    def _store(self, make_stream: Callable[[], messages.Stream]) -> None:
        if not self._require_owner().store(make_stream):
            warn("this request was stored before, and counts once, so nothing has changed. Encrypt the value anew.")
        if not is_saved(self.client):
            warn(
                "the secret key is not saved, and without it nobody can use or delete what the server now keeps. "
                "Call remote.client.save(path), and later sw.connect(url, secret_key=path)."
            )


class UnconfirmedError(BackendError):
    """An update of a State was sent, and no answer says whether it was counted. `request` is what was sent."""

    request: list[bytes]


def _owner_only_error() -> InputError:
    cause = "this token is an invitation, which lets its holder only make calls"
    return InputError(cause, "Leave this to the State's owner, who has the secret key.", caller())


def list_call_arguments(remote: Remote) -> list[int]:
    """Returns the numbers of the arguments that a call must bring."""
    signature = remote._bundle.signature
    held = signature.numbers(secret=False) if remote._holds_public else []
    kept = signature.kept if remote._keeps_data else []
    return [number for number in range(signature.argument_count) if number not in (*held, *kept)]


def call_numbered(remote: Remote, given: Mapping[int, Any]) -> Any:
    """Does what a call of the remote does, for arguments by their numbers."""
    secret = {number: x for number, x in given.items() if remote._bundle.signature.specs[number].secret}
    public = [x for number, x in sorted(given.items()) if number not in secret]
    if isinstance(remote._party, Client):
        return call_server(remote._party, secret, None if remote._holds_public else public, remote._run_call)
    remote.run(encrypt_numbered(remote._party, secret), *public)
    return None


def store_numbered(remote: Remote, given: Mapping[int, Any]) -> None:
    """Does what `Remote.store` does, for arguments by their numbers."""
    remote._store(partial(stream_request, remote.client, given))


def store_envelopes(remote: Remote, envelopes: Sequence[Envelope]) -> None:
    """Does the same for requests and states, one after another. None is sent unless the server would take them all."""
    key, sizes = describe_key(remote.client)
    read_update(messages.CallReader(remote._bundle, sizes), key, envelopes)
    for envelope in envelopes:
        remote._store(partial(_stream_envelope, envelope))


def _stream_envelope(envelope: Envelope) -> messages.Stream:
    return messages.Stream(
        sealed_size(envelope.format, envelope.sizes), envelope.stream(envelope.sizes, envelope.parts)
    )
