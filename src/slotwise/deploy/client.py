"""The parties that encrypt: a client, who holds the secret key, and anyone who has its public key."""

from __future__ import annotations

import os
import secrets
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from slotwise.base.arrays import Array, peak
from slotwise.base.data_frames import copy_index
from slotwise.base.files import PathLike, path_of, read_file, write_file
from slotwise.base.frames import Part
from slotwise.checks import Checks, overflow_error
from slotwise.deploy.batches import (
    Check,
    FilledBatch,
    check_extents,
    check_in_clear,
    join_rows,
    split_rows,
    track_batches,
    trim_rows,
)
from slotwise.deploy.binding import bind_secrets
from slotwise.deploy.format import messages
from slotwise.deploy.format.bundle import Bundle
from slotwise.deploy.format.envelope import NO_KEY, Envelope, Kind, open_envelope, require_no_key
from slotwise.errors import FormatError, InputError, Location, UnsupportedError, caller, locating
from slotwise.runtime.library import WireClient


class Encryptor:
    """What `Program.encryptor` returns. It cannot decrypt."""

    def __init__(self, bundle: Bundle, key: Envelope | None, check: Check | None) -> None:
        """Without a `key` it draws a secret one. `check` needs all the arguments, and the weights."""
        self._bundle, self._check, self._lock = bundle, check, threading.RLock()
        self._clients: dict[int, WireClient] = {}  # by process: a forked child cannot share its parent's worker
        if key is None:
            client = self._clients[os.getpid()] = bundle.open_client()
            client.generate_secret()
            fingerprint, parts = secrets.token_bytes(len(NO_KEY)), [client.export_secret_key()]
            key = Envelope(bundle.format, Kind.SECRET_KEY, bundle.fingerprint, fingerprint, parts)
        self._key = key.require(bundle.fingerprint)
        with self._borrow_client():
            pass

    def encrypt(self, /, *arguments: Any, **named: Any) -> bytes:
        """Returns a request for the server: of all the secret arguments in their order, or of some by their names.

        For a model it holds any number of rows.
        """
        with locating(caller()):
            return encrypt_numbered(self, bind_secrets(self._bundle.signature, arguments, named))

    def __reduce__(self) -> str:
        raise UnsupportedError("keys cannot be pickled or copied", "Use client.save and client.public_key.", caller())

    def _check_batches(self, given: Mapping[int, Any]) -> list[FilledBatch]:
        """Returns the batches of these arguments. All are checked before the first is encrypted."""
        signature = self._bundle.signature
        for batch in track_batches(batches := split_rows(signature, given), "Checking"):
            if self._check and self._vouches(batch):
                check_in_clear(signature, batch, self._check)
            else:
                check_extents(signature, batch)
        return batches

    def _vouches(self, batch: FilledBatch) -> bool:
        """Returns whether it has the weights and all the arguments, and so can check the call in the clear."""
        return bool(self._check) and len(batch.arrays) == len(self._bundle.signature.specs)

    def _encrypt_batch(self, batch: FilledBatch) -> bytes:
        ports, signature = self._bundle.ports, self._bundle.signature
        # A server of format 1 knows no such flag, and its programs have no checks.
        head = messages.Head(batch.rows, vouched=self._vouches(batch) and signature.checks != Checks())
        vectors: dict[int, Array] = {}
        for number, array in signature.encode(batch.arrays).items():
            vectors.update(zip(ports.inputs_of(number), ports.pack_argument(number, array), strict=True))
        with self._borrow_client() as client:
            inputs = client.encrypt(vectors).items
        return messages.seal_request(self._bundle, self._key.key, [*batch.arrays], head, inputs)

    @contextmanager
    def _borrow_client(self) -> Iterator[WireClient]:
        """Yields the library's client. One that fails is replaced, and the key is kept here for the next."""
        with self._lock:
            if (client := self._clients.pop(os.getpid(), None)) is None:
                client = self._bundle.open_client()
                if self._key.kind is Kind.SECRET_KEY:
                    client.set_secret_key(*self._key.require_sizes([client.sizes.secret]))
                else:
                    client.set_public_key(*self._key.require_sizes([client.sizes.public]))
            try:
                yield client
            except FormatError:
                self._clients[os.getpid()] = client
                raise
            self._clients[os.getpid()] = client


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
        """Returns an array, or a tuple of them. For a model, that is what its own method gives."""
        with locating(caller()):
            results = messages.open_list(self._bundle, Kind.RESULT, result)
            return self._decrypt_batches(track_batches(results, "Decrypting"))

    def save(self, path: PathLike) -> None:
        """Writes the secret key, for its owner alone to read. It never replaces another secret key."""
        with locating(caller()):
            data = self._key.seal()
            if path_of(path).is_file() and read_file(path) != data:
                require_no_key(path)
            write_file(path, data, private=True)

    def _decrypt_batches(self, sealed: Iterable[Part]) -> Any:
        signature, batches, first = self._bundle.signature, [], 0
        for result in sealed:
            with self._borrow_client() as client:
                outputs, head = messages.read_result(self._bundle, client.sizes, self._key.key, result)
                vectors = client.decrypt(outputs, self._bundle.spec.outputs).items
            span = range(first, first := first + (head.rows or signature.batch_rows)) if signature.batch_rows else None
            results = self._bundle.ports.unpack(vectors)
            if not head.vouched:
                signature.checks.check_results(vectors, results, head.rows, span)
            self._refuse_overflow(vectors, span)
            batches.append(trim_rows(signature.cast_results(signature.round_results(results)), head.rows))
        return signature.finish(join_rows(batches))

    def _refuse_overflow(self, vectors: Sequence[Array], span: range | None) -> None:
        """Refuses a CKKS result in which a coefficient has wrapped: some slot is then off by the whole modulus."""
        if not self._bundle.ports.real:
            return
        spec, results = self._bundle.spec, self._bundle.ports.results[: len(self._bundle.signature.result_dtypes)]
        count = sum(packing.ciphertexts for packing in results)  # the witnesses come after those
        for vector, state in zip(vectors[:count], spec.outputs, strict=False):
            with np.errstate(all="ignore"):
                if not 2 * peak(vector) * state.scale <= spec.parameters.modulus(state.level):
                    raise overflow_error(span)


def _require_public_key(bundle: Bundle) -> None:
    if not bundle.spec.parameters.public_key:
        raise InputError(
            "this program has no room for the noise of a public key",
            "Compile it with public_key=True, or on the command line with --public-key.",
        )


def identify(client: Client) -> tuple[bytes, int]:
    """Returns the fingerprint of its key, and the bytes of a result."""
    with client._borrow_client() as borrowed:
        return client._key.key, messages.result_size(client._bundle, borrowed.sizes)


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
