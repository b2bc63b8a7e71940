"""The parties that encrypt: a client, who holds the secret key, and anyone who has its public key."""

from __future__ import annotations

import os
import secrets
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from slotwise.base.arrays import Array, peak
from slotwise.base.files import PathLike, path_of, read_file, write_file
from slotwise.base.formatting import counted
from slotwise.deploy.format import messages
from slotwise.deploy.format.bundle import Bundle
from slotwise.deploy.format.envelope import NO_KEY, Envelope, Kind, opened, require_no_key
from slotwise.errors import FormatError, InputError, Location, UnsupportedError, caller, located
from slotwise.runtime.sides import ClientSide
from slotwise.signature import number_in

Check = Callable[[Sequence[Array]], None]


class Encryptor:
    """What `Program.encryptor` returns. It cannot decrypt."""

    def __init__(self, bundle: Bundle, key: Envelope | None, check: Check | None) -> None:
        """Without a `key` it draws a secret one. `check` needs all the arguments, and the weights."""
        bundle.require_sides()
        self._bundle, self._check, self._lock = bundle, check, threading.RLock()
        self._sides: dict[int, ClientSide] = {}  # by process, because a forked child cannot share its parent's worker
        if key is None:
            side = self._sides[os.getpid()] = self._start()
            key = Envelope(Kind.SECRET_KEY, bundle.fingerprint, secrets.token_bytes(len(NO_KEY)), [side.draw_secret()])
        self._key = key.require(bundle.fingerprint)
        with self._side():
            pass

    def encrypt(self, *arguments: ArrayLike, **named: ArrayLike) -> bytes:
        """A request for the server: of all the secret arguments in their order, or of some as `arg0=x`."""
        with located(caller()):
            interface = self._bundle.interface
            arrays, rows = self._bundle.signature.filled(self._numbered(arguments, named))
            if self._check and len(arrays) == len(interface.arguments):
                self._check([*arrays.values()])
            vectors: dict[int, Array] = {}
            for number, array in arrays.items():
                vectors.update(zip(self._bundle.inputs_of(number), interface.vectors_of(number, array), strict=True))
            with self._side() as side:
                return messages.request(self._bundle, self._key.key, [*arrays], rows, side.encrypt(vectors))

    def __reduce__(self) -> str:
        raise UnsupportedError("keys cannot be pickled or copied", "Use client.save and client.public_key.", caller())

    def _numbered(self, arguments: Sequence[ArrayLike], named: dict[str, ArrayLike]) -> dict[int, ArrayLike]:
        numbers = self._bundle.signature.numbers(secret=True)
        way_out = f"Its secret arguments are {', '.join(f'arg{number}' for number in numbers)}."
        if len(arguments) > len(numbers) or (not named and len(arguments) < len(numbers)):
            raise InputError(
                f"the program takes {counted(len(numbers), 'secret argument')}, but is given {len(arguments)}",
                f"{way_out} Name them to encrypt only some, and give the public ones to the server.",
            )
        given = dict(zip(numbers, arguments, strict=False))
        for name, array in named.items():
            number = number_in(name)
            if number is None or number not in numbers or number in given:
                raise InputError(f"{name} is {'given twice' if number in given else 'not a secret argument'}", way_out)
            given[number] = array
        return dict(sorted(given.items()))

    def _start(self) -> ClientSide:
        assert self._bundle.backend.client
        with self._library():
            return self._bundle.backend.client(self._bundle.terms)

    @contextmanager
    def _side(self) -> Iterator[ClientSide]:
        """One that fails is not used again. The key is kept here, so the next gets the same."""
        with self._lock, self._library():
            if (side := self._sides.pop(os.getpid(), None)) is None:
                side = self._start()
                if self._key.kind is Kind.SECRET_KEY:
                    side.set_secret(*self._key.sized([side.sizes.secret]))
                else:
                    side.set_public(*self._key.sized([side.sizes.public]))
            try:
                yield side
            except FormatError:
                self._sides[os.getpid()] = side
                raise
            self._sides[os.getpid()] = side

    @contextmanager
    def _library(self) -> Iterator[None]:
        try:
            yield
        except (RuntimeError, ValueError) as error:
            raise FormatError(f"the library rejects this program's numbers: {error}", "Compile it again.") from None


class Client(Encryptor):
    """What `Program.client` returns. It holds the secret key."""

    def evaluation_keys(self) -> bytes:
        """What a server needs to compute for this client. They do not let it decrypt."""
        with located(caller()), self._side() as side:
            return self._sealed(Kind.EVALUATION_KEYS, side.evaluation_keys())

    def public_key(self) -> bytes:
        """What others need to encrypt for this client."""
        with located(caller()):
            _require_public_key(self._bundle)
            with self._side() as side:
                return self._sealed(Kind.PUBLIC_KEY, [side.public_key()])

    def decrypt(self, result: bytes) -> Any:
        """An array, or a tuple of them."""
        with located(caller()):
            with self._side() as side:
                outputs, rows = messages.read_result(self._bundle, side.sizes, self._key.key, result)
                vectors = side.decrypt(outputs)
            self._refuse_overflow(vectors)
            signature = self._bundle.signature
            return signature.returned(signature.typed(signature.rounded(self._bundle.interface.unpack(vectors))), rows)

    def save(self, path: PathLike) -> None:
        """Writes the secret key, for its owner alone to read. It never replaces another secret key."""
        with located(caller()):
            data = self._key.sealed()
            if path_of(path).is_file() and read_file(path) != data:
                require_no_key(path)
            write_file(path, data, private=True)

    def _sealed(self, kind: Kind, parts: Sequence[bytes]) -> bytes:
        return Envelope(kind, self._bundle.fingerprint, self._key.key, parts).sealed()

    def _refuse_overflow(self, vectors: Sequence[Array]) -> None:
        """If one CKKS coefficient has wrapped, some slot is off by the whole modulus."""
        if not self._bundle.interface.real:
            return
        parameters = self._bundle.terms.parameters
        for vector, state in zip(vectors, self._bundle.terms.outputs, strict=True):
            with np.errstate(all="ignore"):
                fits = 2 * peak(vector) * state.scale <= parameters.modulus(state.level)
            if not fits:
                raise InputError(
                    "this result has overflowed: its arguments were too unlike the samples, or the server is at fault",
                    "Compile again with arguments like these among the samples.",
                )


def _require_public_key(bundle: Bundle) -> None:
    if not bundle.terms.parameters.public_key:
        raise InputError(
            "this program has no room for the noise of a public key",
            "Compile it with public_key=True, or on the command line with --public-key.",
        )


def identity(client: Client) -> tuple[bytes, int]:
    """The fingerprint of its key, and the bytes of a result."""
    with client._side() as side:
        return client._key.key, messages.result_size(side.sizes)


def public_encryptor(bundle: Bundle, public_key: bytes, check: Check | None = None) -> Encryptor:
    _require_public_key(bundle)
    return Encryptor(bundle, opened(public_key, Kind.PUBLIC_KEY), check)


def load_client(bundle: Bundle, path: PathLike | None, check: Check | None = None) -> Client:
    if path is None:
        return Client(bundle, None, check)
    data = read_file(path)
    with located(Location(str(path))):
        return Client(bundle, opened(data, Kind.SECRET_KEY), check)
