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
from tenseal import sealapi

from slotwise.base.frames import Part
from slotwise.errors import FormatError, warn_of_security
from slotwise.executable import RELINEARIZATION, CiphertextState, ClientSpec
from slotwise.runtime.library import Sizes
from slotwise.runtime.seal.context import Context

_HEADER = struct.Struct("<HBBBBHQ")  # a magic number, its own size, the version, the compression and the whole size
_BLAKE2XB, _SEED_WORDS = b"\x01", 8


class _Words(NamedTuple):
    length: int
    width: int  # the bytes of each that are sent


Form = list[bytes | _Words]  # an object as SEAL saves it, in which the bytes are the same in any such object


class Wire:
    def __init__(self, context: Context, spec: ClientSpec) -> None:
        self._context, parameters, shifts = context, spec.parameters, [key.shift for key in spec.keys]
        self.elements = [context.galois_element(shift) for shift in shifts if shift != RELINEARIZATION]
        primes, key_id = parameters.primes + parameters.special_primes, _pack_words(*context.seal.key_parms_id())
        self.secret: Form = [key_id, _pack_words(parameters.ring_degree * len(primes)), struct.pack("<d", 1)]
        self.secret += self._residues_form(primes)
        self.public = self._encrypted_form(key_id, primes, CiphertextState(0, 1), transformed=True, seeded=False)
        digit = _with_header(self._encrypted_form(key_id, primes, CiphertextState(0, 1), transformed=True, seeded=True))

        def keys_form(places: int, filled: set[int]) -> Form:
            one: Form = [_pack_words(len(parameters.primes)), *digit * len(parameters.primes)]
            return [
                key_id,
                _pack_words(places),
                *(p for at in range(places) for p in (one if at in filled else [bytes(8)])),
            ]

        # The rotations' keys are one object, and the relinearization key is another.
        self.keys: dict[type, Form] = {}
        if self.elements:
            self.keys[sealapi.GaloisKeys] = keys_form(parameters.ring_degree, {each // 2 for each in self.elements})
        if RELINEARIZATION in shifts:
            self.keys[sealapi.RelinKeys] = keys_form(1, {0})
        self.inputs = [self._ciphertext_form(state, self.is_seeded(state)) for state in spec.inputs]
        self.outputs = [self._ciphertext_form(state, seeded=False) for state in spec.outputs]
        lists = ([*map(_sent_size, forms)] for forms in (self.keys.values(), self.inputs, self.outputs))
        self.sizes = Sizes(_sent_size(self.secret), _sent_size(self.public), *lists)
        typed = zip(spec.inputs + spec.outputs, self.inputs + self.outputs, strict=True)
        self._ciphertexts = {(state, _sent_size(form)): form for state, form in typed}

    def is_seeded(self, state: CiphertextState) -> bool:
        """Returns whether a seed stands for half of such an input.

        An integer plaintext names no level, so a lower input is a sum with an encrypted zero, and has no seed.
        """
        parameters = self._context.parameters
        return not parameters.public_key and (self._context.ckks or state.level == len(parameters.primes) - 1)

    def load_ciphertext(self, state: CiphertextState, data: Part) -> Any:
        """Returns an input or an output. A State's value may be either, so its size tells whether it has a seed."""
        if (state, len(data)) not in self._ciphertexts:
            raise FormatError(f"no such ciphertext has {len(data)} bytes", "Make it again.")
        return self.load(sealapi.Ciphertext(), self._ciphertexts[state, len(data)], data)

    def dump(self, thing: Any, form: Form) -> bytes:
        with _scratch_path(holds_secret=form is self.secret) as path:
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
        with _scratch_path(holds_secret=form is self.secret) as path:
            with path.open("wb") as file:
                at = 0
                for piece in _with_header(form):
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

    def _ciphertext_form(self, state: CiphertextState, seeded: bool) -> Form:
        context, parameters = self._context, self._context.parameters
        stored = state if context.ckks else state._replace(scale=1)
        level_id, primes = _pack_words(*context.level_ids[state.level]), parameters.primes[: state.level + 1]
        return self._encrypted_form(level_id, primes, stored, parameters.scheme != "bfv", seeded)

    def _encrypted_form(
        self, level_id: bytes, primes: Sequence[int], state: CiphertextState, transformed: bool, seeded: bool
    ) -> Form:
        degree, parts = self._context.parameters.ring_degree, state.degree + 1
        head = struct.pack("<?QQQdQ", transformed, parts, degree, len(primes), state.scale, 1)
        seed = _with_header([_BLAKE2XB, _Words(_SEED_WORDS, 8)]) if seeded else []
        return [level_id + head, *self._residues_form([*primes] * (parts - seeded)), *seed]

    def _residues_form(self, primes: Sequence[int]) -> Form:
        degree = self._context.parameters.ring_degree
        return _with_header(
            [_pack_words(degree * len(primes)), *(_Words(degree, -(-prime.bit_length() // 8)) for prime in primes)]
        )


def _pack_words(*words: int) -> bytes:
    return struct.pack(f"<{len(words)}Q", *words)


def _with_header(form: Form) -> Form:
    return [_HEADER.pack(0xA15E, _HEADER.size, 4, 3, 0, 0, _HEADER.size + _saved_size(form)), *form]


def _saved_size(form: Form) -> int:
    return sum(8 * piece.length if isinstance(piece, _Words) else len(piece) for piece in form)


def _sent_size(form: Form) -> int:
    return sum(piece.length * piece.width for piece in form if isinstance(piece, _Words))


@contextmanager
def _scratch_path(holds_secret: bool) -> Iterator[Path]:
    """Yields a path, since SEAL saves and loads only by one. On Linux it is in memory, and touches no disk."""
    if hasattr(os, "memfd_create") and Path("/proc/self/fd").is_dir():
        with os.fdopen(os.memfd_create("seal"), "rb") as file:
            yield Path(f"/proc/self/fd/{file.fileno()}")
        return
    if holds_secret:
        warn_of_security(
            f"on this system SEAL passes the secret key through a private file under {tempfile.gettempdir()}. The file "
            "is deleted at once, but the disk may keep its bytes. The lattigo backend writes none."
        )
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder, "seal")
