"""The parties that encrypt: a client, who holds the secret key, and anyone who has its public key."""

from __future__ import annotations

import hashlib
import io
import secrets
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from slotwise.base.arrays import Array
from slotwise.base.data_frames import copy_index
from slotwise.base.files import PathLike, path_of, read_file, write_file
from slotwise.base.forks import ForkSafeLock, PerProcess
from slotwise.base.frames import Part
from slotwise.checks import Checks
from slotwise.deploy.batches import (
    Check,
    FilledBatch,
    check_extents,
    check_in_clear,
    join_rows,
    read_stored,
    split_rows,
    track_batches,
)
from slotwise.deploy.binding import advise_naming, bind_secrets
from slotwise.deploy.format import messages
from slotwise.deploy.format.bundle import Bundle
from slotwise.deploy.format.envelope import (
    NO_KEY,
    Envelope,
    Kind,
    open_envelope,
    peek_kind,
    require_bytes_of,
    require_no_key,
)
from slotwise.deploy.format.states import read_state
from slotwise.deploy.vectors import pack_arguments, unpack_results, unpack_states
from slotwise.errors import FormatError, InputError, Location, UnsupportedError, caller, locating
from slotwise.runtime.library import Sizes, WireClient
from slotwise.signature import Signature
from slotwise.specs import check_argument

_CREDENTIAL_SIZE = 32
_ENCRYPTED_AT_ONCE = 4 << 20  # in bytes of ciphertext


class Encryptor:
    """What `Program.encryptor` returns. It cannot decrypt."""

    def __init__(self, bundle: Bundle, key: Envelope | None, check: Check | None) -> None:
        """Without a `key` it draws a secret one. `check` needs all the arguments, and the weights."""
        self._bundle, self._check, self._lock, self._client = bundle, check, ForkSafeLock(), PerProcess[WireClient]()
        self._is_saved = key is not None
        if key is None:
            client = self._client.get(bundle.open_client)
            client.generate_secret()
            parts = [client.export_secret_key(), *map(secrets.token_bytes, _list_credential_sizes(bundle.format))]
            key = Envelope(bundle.format, Kind.SECRET_KEY, bundle.fingerprint, secrets.token_bytes(len(NO_KEY)), parts)
        self._key = key.require(bundle.fingerprint)
        with self._borrow_client() as client:
            self._sizes = client.sizes

    def encrypt(self, /, *arguments: Any, **named: Any) -> bytes:
        """Returns a request for the server: of all the secret arguments in their order, or of some by their names.

        By position it also takes only those that the server does not keep. For a model it holds any number of rows.
        """
        with locating(caller()):
            return encrypt_numbered(self, bind_secrets(self._bundle.signature, arguments, named))

    def __reduce__(self) -> str:
        raise UnsupportedError("keys cannot be pickled or copied", "Use client.save and client.public_key.", caller())

    def _check_batches(self, given: Mapping[int, Any]) -> list[FilledBatch]:
        """Returns the batches of these arguments. All are checked before the first is encrypted."""
        signature = self._bundle.signature
        for number in signature.states.keys() & given:
            check_argument(f"arg{number}", given[number], signature.states[number])
        try:
            is_whole = self._can_check_locally(given) or given.keys().isdisjoint(signature.stored)
            batches = split_rows(signature, given) if is_whole else [read_stored(signature, given)]
        except InputError as error:
            error.way_out += advise_naming(signature, given)
            raise
        for batch in track_batches(batches, "Checking"):
            if self._check and self._can_check_locally(batch.arrays):
                check_in_clear(signature, batch, self._check)
            else:
                check_extents(signature, batch)
        return batches

    def _can_check_locally(self, arguments: Mapping[int, Any]) -> bool:
        """Returns whether it has the weights and all the arguments, and so can check the call in the clear.

        If a server keeps them all, the request may be stored, and serve other calls than the one that was checked.
        """
        signature = self._bundle.signature
        return bool(self._check) and len(signature.kept) < len(arguments) == len(signature.specs)

    def _encrypt_batch(self, batch: FilledBatch) -> bytes:
        (request := io.BytesIO()).writelines(self._stream_batch(batch).pieces)  # a join would hold it twice
        return request.getvalue()

    def _stream_batch(self, batch: FilledBatch) -> messages.Stream:
        bundle = self._bundle
        # A server of format 1 knows no such flag, and its programs have no checks.
        is_checked = self._can_check_locally(batch.arrays) and bundle.signature.checks != Checks()
        head = messages.Head(batch.rows, is_checked, is_checked and _exceeds_extents(bundle.signature, batch))
        inputs = self._encrypt_arguments(batch.arrays)
        return messages.stream_request(bundle, self._sizes, self._key.key, [*batch.arrays], head, inputs)

    def _encrypt_arguments(self, arguments: Mapping[int, Array]) -> Iterator[Part]:
        """Yields the ciphertexts. Only a few at a time are packed and encrypted, since a table may be large."""
        bundle, step = self._bundle, max(_ENCRYPTED_AT_ONCE // max(self._sizes.inputs), 1)
        numbers = [at for number in arguments for at in bundle.inputs_of(number)]
        vectors = pack_arguments(bundle, arguments)
        for start in track_batches(range(0, len(numbers), step), "Encrypting"):
            some = dict(zip(numbers[start : start + step], vectors, strict=False))
            with self._borrow_client() as client:
                ciphertexts = client.encrypt(some).items
            yield from ciphertexts

    @contextmanager
    def _borrow_client(self) -> Iterator[WireClient]:
        """Yields the library's client. One that fails is replaced, and the key is kept here for the next."""
        with self._lock:
            client = self._client.get(self._open_client)
            try:
                yield client
            except FormatError:
                raise
            except BaseException:
                self._client.discard()
                raise

    def _open_client(self) -> WireClient:
        client = self._bundle.open_client()
        if self._key.kind is Kind.SECRET_KEY:
            sizes = [client.sizes.secret, *_list_credential_sizes(self._key.format)]
            client.set_secret_key(self._key.require_sizes(sizes)[0])
        else:
            client.set_public_key(*self._key.require_sizes([client.sizes.public]))
        return client


class Client(Encryptor):
    """What `Program.client` returns. It holds the secret key."""

    def evaluation_keys(self) -> bytes:
        """Returns what a server needs to compute for this client. They do not let it decrypt."""
        with locating(caller()), self._borrow_client() as client:
            return self._bundle.seal_parts(Kind.EVALUATION_KEYS, self._key.key, [*client.generate_evaluation_keys()])

    def public_key(self) -> bytes:
        """Returns what others need to encrypt for this client."""
        with locating(caller()):
            _require_public_key(self._bundle)
            with self._borrow_client() as client:
                return self._bundle.seal_parts(Kind.PUBLIC_KEY, self._key.key, [client.generate_public_key()])

    def decrypt(self, result: bytes) -> Any:
        """Returns an array, or a tuple of them. For a model, that is what its own method gives.

        It also takes what `Server.state` returns, and gives the State, or a tuple if there are several.
        """
        with locating(caller()):
            if peek_kind(require_bytes_of(Kind.RESULT, result)) == Kind.STATE:
                return self._decrypt_state(open_envelope(result, Kind.STATE))
            results = messages.open_list(self._bundle, Kind.RESULT, result)
            return self._decrypt_batches(track_batches(results, "Decrypting"))

    def save(self, path: PathLike) -> None:
        """Writes the secret key, for its owner alone to read. It never replaces another secret key."""
        with locating(caller()):
            data = self._key.seal()
            if path_of(path).is_file() and read_file(path) != data:
                require_no_key(path)
            write_file(path, data, private=True)
            self._is_saved = True

    def _decrypt_batches(self, sealed: Iterable[Part]) -> Any:
        signature, batches, first = self._bundle.signature, [], 0
        for result in sealed:
            with self._borrow_client() as client:
                outputs, head = messages.read_result(self._bundle, client.sizes, self._key.key, result)
                vectors = client.decrypt(outputs, self._bundle.spec.outputs).items
            span = range(first, first := first + (head.rows or signature.batch_rows)) if signature.batch_rows else None
            try:
                batches.append(unpack_results(self._bundle, vectors, head, span))
            except InputError as error:
                if signature.states:
                    error.way_out += " A server that keeps the States has counted this call, so do not repeat it."
                raise
        return signature.finish(join_rows(batches))

    def _decrypt_state(self, envelope: Envelope) -> Any:
        bundle, signature = self._bundle, self._bundle.signature
        values = read_state(bundle, self._sizes, self._key.key, envelope)
        messages.require_stored(signature, signature.states.keys() - values)
        ciphertexts = [part for value in values.values() for part in value.ciphertexts]
        with self._borrow_client() as client:
            vectors = client.decrypt(ciphertexts, bundle.spec.outputs[: len(ciphertexts)]).items
        return unpack_states(bundle, vectors)


def _exceeds_extents(signature: Signature, batch: FilledBatch) -> bool:
    """Tells whether a deployed client would refuse to encrypt the batch."""
    try:
        check_extents(signature, batch)
    except InputError:
        return True
    return False


def _require_public_key(bundle: Bundle) -> None:
    if not bundle.spec.parameters.public_key:
        raise InputError(
            "this program has no room for the noise of a public key",
            "Compile it with public_key=True, or on the command line with --public-key.",
        )


def describe_key(party: Encryptor) -> tuple[bytes, Sizes]:
    """Returns the fingerprint of its key, and the bytes of each key and ciphertext."""
    return party._key.key, party._sizes


def is_saved(client: Client) -> bool:
    """Returns whether its key came from a file, or has been written to one."""
    return client._is_saved


def read_credential(client: Client) -> bytes:
    """Returns the secret by which a server knows the owner of what it keeps. It tells nothing of the secret key.

    A key of format 1 was saved without one, so there it is a digest of the key.
    """
    secret, *credential = client._key.parts
    return bytes(credential[0]) if credential else hashlib.sha256(b"slotwise credential" + secret).digest()


def _list_credential_sizes(format: int) -> list[int]:
    return [_CREDENTIAL_SIZE] if format > 1 else []


def stream_request(party: Encryptor, given: Mapping[int, Any]) -> messages.Stream:
    """Returns the request that `encrypt_numbered` does, in pieces that are encrypted as they are read.

    The arguments are checked at once. A Stored one may be memory-mapped, and is never copied whole.
    """
    batch, *others = party._check_batches(given)
    if not others:
        return party._stream_batch(batch)
    streams = [*map(party._stream_batch, [batch, *others])]
    return messages.stream_list(party._bundle, party._key.key, streams)


def encrypt_numbered(party: Encryptor, given: Mapping[int, Any]) -> bytes:
    """Returns what `encrypt` does, for secret arguments by their numbers."""
    requests = [*map(party._encrypt_batch, track_batches(party._check_batches(given), "Encrypting"))]
    return messages.seal_list(party._bundle, Kind.REQUEST, party._key.key, requests)


def call_server(
    client: Client, secret: Mapping[int, Any], public: Sequence[Any] | None, send: Callable[[messages.Call], bytes]
) -> Any:
    """Encrypts, sends and decrypts one batch after another, so that only one batch's ciphertexts are in memory."""
    batches = client._check_batches(secret)
    pairs = [*zip(batches, messages.split_public(client._bundle, public, len(batches)), strict=True)]
    calls = (messages.Call([client._encrypt_batch(batch)], share) for batch, share in track_batches(pairs, "Running"))
    return copy_index(secret.values(), client._decrypt_batches(map(send, calls)))


def load_encryptor(bundle: Bundle, public_key: bytes, check: Check | None = None) -> Encryptor:
    _require_public_key(bundle)
    return Encryptor(bundle, open_envelope(public_key, Kind.PUBLIC_KEY), check)


def load_client(bundle: Bundle, path: PathLike | None, check: Check | None = None) -> Client:
    if path is None:
        return Client(bundle, None, check)
    data = read_file(path)
    with locating(Location(str(path))):
        return Client(bundle, open_envelope(data, Kind.SECRET_KEY), check)
