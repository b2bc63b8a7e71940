"""SEAL's keys and ciphertexts as bytes: only their residues and their seeds, each residue in as few bytes as hold it.

SEAL's own form also carries sizes, levels and scales, and may be compressed. Here those come from the program, so a
message can tell SEAL nothing but residues, and its size is known.
"""

from __future__ import annotations

import os
import struct
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import zstandard

from slotwise.base.frames import Part
from slotwise.compiler.ir.dialects.rlwe_types import State
from slotwise.compiler.parameters.tally import RELINEARIZATION
from slotwise.errors import FormatError
from slotwise.runtime.seal.context import Context
from slotwise.runtime.sides import Sizes, Terms

_HEADER = struct.Struct("<HBBBBHQ")  # a magic number, its own size, the version, the compression and the whole size
_BLAKE2XB, _SEED_WORDS = b"\x01", 8


class _Words(NamedTuple):
    length: int
    width: int  # the bytes of each that are sent


Form = list[bytes | _Words]  # an object as SEAL saves it, in which the bytes are the same in any such object


class Wire:
    def __init__(self, context: Context, terms: Terms) -> None:
        self._context, parameters, shifts = context, terms.parameters, [key.shift for key in terms.keys]
        self.elements = [context.galois_element(shift) for shift in shifts if shift != RELINEARIZATION]
        primes, key_id = parameters.primes + parameters.special_primes, _words(*context.seal.key_parms_id())
        self.secret: Form = [key_id, _words(parameters.ring_degree * len(primes)), struct.pack("<d", 1)]
        self.secret += self._residues(primes)
        self.public = self._encrypted(key_id, primes, State(0, 1), transformed=True, seeded=False)
        digit = _object(self._encrypted(key_id, primes, State(0, 1), transformed=True, seeded=True))

        def keys(places: int, filled: set[int]) -> Form:
            one: Form = [_words(len(parameters.primes)), *digit * len(parameters.primes)]
            return [key_id, _words(places), *(p for at in range(places) for p in (one if at in filled else [bytes(8)]))]

        # The rotations' keys are one object, and the relinearisation key is another.
        self.keys: dict[str, Form] = {}
        if self.elements:
            self.keys["galois"] = keys(parameters.ring_degree, {each // 2 for each in self.elements})
        if RELINEARIZATION in shifts:
            self.keys["relin"] = keys(1, {0})
        self.inputs = [self._ciphertext(state, self.is_seeded(state)) for state in terms.inputs]
        self.outputs = [self._ciphertext(state, seeded=False) for state in terms.outputs]
        lists = ([*map(_sent_size, forms)] for forms in (self.keys.values(), self.inputs, self.outputs))
        self.sizes = Sizes(_sent_size(self.secret), _sent_size(self.public), *lists)

    def is_seeded(self, state: State) -> bool:
        """Whether an input is. An integer plaintext names no level, so a lower one is added to an encrypted zero."""
        parameters = self._context.parameters
        return not parameters.public_key and (self._context.ckks or state.level == len(parameters.primes) - 1)

    def dump(self, thing: Any, form: Form) -> bytes:
        with _path() as path:
            thing.save(str(path))
            saved = zstandard.ZstdDecompressor().decompressobj().decompress(path.read_bytes()[_HEADER.size :])
        sent, at = [], 0
        for piece in form:
            if isinstance(piece, _Words):
                words = np.frombuffer(saved, np.uint8, 8 * piece.length, at).reshape(-1, 8)
                sent.append(words[:, : piece.width].tobytes())
            else:
                assert saved.startswith(piece, at), "SEAL saves in another form than expected"
            at += _saved_size([piece])
        return b"".join(sent)

    def load(self, thing: Any, form: Form, data: Part) -> Any:
        """Fills the object, and returns it."""
        with _path() as path:
            with path.open("wb") as file:
                at = 0
                for piece in _object(form):
                    if isinstance(piece, _Words):
                        words, size = np.zeros((piece.length, 8), np.uint8), piece.length * piece.width
                        words[:, : piece.width] = np.frombuffer(data, np.uint8, size, at).reshape(-1, piece.width)
                        piece, at = words.tobytes(), at + size
                    file.write(piece)
            try:
                thing.load(self._context.seal, str(path))
            except (RuntimeError, ValueError) as error:
                raise FormatError(f"SEAL rejects a key or a ciphertext: {error}", "Make it again.") from None
        return thing

    def _ciphertext(self, state: State, seeded: bool) -> Form:
        context, parameters = self._context, self._context.parameters
        own = state if context.ckks else state._replace(scale=1)
        level_id, primes = _words(*context.level_ids[state.level]), parameters.primes[: state.level + 1]
        return self._encrypted(level_id, primes, own, parameters.scheme != "bfv", seeded)

    def _encrypted(self, level_id: bytes, primes: Sequence[int], state: State, transformed: bool, seeded: bool) -> Form:
        degree, parts = self._context.parameters.ring_degree, state.degree + 1
        head = struct.pack("<?QQQdQ", transformed, parts, degree, len(primes), state.scale, 1)
        seed = _object([_BLAKE2XB, _Words(_SEED_WORDS, 8)]) if seeded else []
        return [level_id + head, *self._residues([*primes] * (parts - seeded)), *seed]

    def _residues(self, primes: Sequence[int]) -> Form:
        degree = self._context.parameters.ring_degree
        return _object(
            [_words(degree * len(primes)), *(_Words(degree, -(-prime.bit_length() // 8)) for prime in primes)]
        )


def _words(*words: int) -> bytes:
    return struct.pack(f"<{len(words)}Q", *words)


def _object(form: Form) -> Form:
    return [_HEADER.pack(0xA15E, _HEADER.size, 4, 3, 0, 0, _HEADER.size + _saved_size(form)), *form]


def _saved_size(form: Form) -> int:
    return sum(8 * piece.length if isinstance(piece, _Words) else len(piece) for piece in form)


def _sent_size(form: Form) -> int:
    return sum(piece.length * piece.width for piece in form if isinstance(piece, _Words))


@contextmanager
def _path() -> Iterator[Path]:
    """SEAL saves and loads only by a path. On Linux this one is in memory, so a secret key touches no disk."""
    if hasattr(os, "memfd_create") and Path("/proc/self/fd").is_dir():
        with os.fdopen(os.memfd_create("seal"), "rb") as file:
            yield Path(f"/proc/self/fd/{file.fileno()}")
    else:
        with tempfile.TemporaryDirectory() as folder:
            yield Path(folder, "seal")
