"""Serializes SEAL's keys and ciphertexts as only their residues and seeds, each residue in as few bytes as hold it.

SEAL's own serialization also carries sizes, levels and scales, and may be compressed. Here those come from the program,
so a message can tell SEAL nothing but residues, and its size is known.

A `Form` describes how SEAL saves one kind of object. It is a list of fixed bytes, which are the same in every such
object, and of `_Words`, which are its data. `dump` keeps only the words, and `load` puts the fixed bytes back.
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
    """A run of 64-bit words."""

    length: int
    width: int  # how many low bytes of each word are sent


Form = list[bytes | _Words]


class Wire:
    """The forms of one program's keys, inputs and outputs."""

    def __init__(self, context: Context, spec: ClientSpec) -> None:
        self._context, parameters, shifts = context, spec.parameters, [key.shift for key in spec.keys]
        self.galois_elements = [context.galois_element(shift) for shift in shifts if shift != RELINEARIZATION]
        primes, key_id = parameters.primes + parameters.special_primes, _pack_words(*context.seal.key_parms_id())
        self.secret_key_form: Form = [key_id, _pack_words(parameters.ring_degree * len(primes)), struct.pack("<d", 1)]
        self.secret_key_form += self._residues_form(primes)
        self.public_key_form = self._encrypted_form(key_id, primes, CiphertextState(0, 1), is_ntt=True, seeded=False)
        digit = _with_header(self._encrypted_form(key_id, primes, CiphertextState(0, 1), is_ntt=True, seeded=True))

        def keys_form(count: int, present: set[int]) -> Form:
            """Returns the form of a list of `count` key-switching keys, which is empty except at these indices."""
            key: Form = [_pack_words(len(parameters.primes)), *digit * len(parameters.primes)]
            return [
                key_id,
                _pack_words(count),
                *(piece for at in range(count) for piece in (key if at in present else [bytes(8)])),
            ]

        # The rotations' keys are one object, and the relinearization key is another.
        self.key_forms: dict[type, Form] = {}
        if self.galois_elements:
            self.key_forms[sealapi.GaloisKeys] = keys_form(
                parameters.ring_degree, {each // 2 for each in self.galois_elements}
            )
        if RELINEARIZATION in shifts:
            self.key_forms[sealapi.RelinKeys] = keys_form(1, {0})
        self.input_forms = [self._ciphertext_form(state, self.is_seeded(state)) for state in spec.inputs]
        self.output_forms = [self._ciphertext_form(state, seeded=False) for state in spec.outputs]
        lists = ([*map(_sent_size, forms)] for forms in (self.key_forms.values(), self.input_forms, self.output_forms))
        self.sizes = Sizes(_sent_size(self.secret_key_form), _sent_size(self.public_key_form), *lists)
        typed = zip(spec.inputs + spec.outputs, self.input_forms + self.output_forms, strict=True)
        self._ciphertext_forms = {(state, _sent_size(form)): form for state, form in typed}

    def is_seeded(self, state: CiphertextState) -> bool:
        """Returns whether an input in this state is sent with a seed in place of its random half.

        A BGV or BFV input below the top level is encrypted by adding it to an encrypted zero, and so has no seed.
        """
        parameters = self._context.parameters
        return not parameters.public_key and (self._context.is_ckks or state.level == len(parameters.primes) - 1)

    def load_ciphertext(self, state: CiphertextState, data: Part) -> Any:
        """Returns an input or an output. A State's value may be either, so its size tells whether it has a seed."""
        if (state, len(data)) not in self._ciphertext_forms:
            raise FormatError(f"no such ciphertext has {len(data)} bytes", "Make it again.")
        return self.load(sealapi.Ciphertext(), self._ciphertext_forms[state, len(data)], data)

    def dump(self, seal_object: Any, form: Form) -> bytes:
        """Returns the words of a SEAL object, without the fixed bytes of its form."""
        with _scratch_path(holds_secret=form is self.secret_key_form) as path:
            seal_object.save(str(path))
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

    def load(self, seal_object: Any, form: Form, data: Part) -> Any:
        """Fills an empty SEAL object from what `dump` gave, and returns it."""
        with _scratch_path(holds_secret=form is self.secret_key_form) as path:
            with path.open("wb") as file:
                at = 0
                for piece in _with_header(form):
                    if isinstance(piece, _Words):
                        words, size = np.zeros((piece.length, 8), np.uint8), piece.length * piece.width
                        words[:, : piece.width] = np.frombuffer(data, np.uint8, size, at).reshape(-1, piece.width)
                        piece, at = words.tobytes(), at + size
                    file.write(piece)
            try:
                seal_object.load(self._context.seal, str(path))
            except (RuntimeError, ValueError) as error:
                raise FormatError(f"SEAL rejects a key or a ciphertext: {error}", "Make it again.") from None
        return seal_object

    def _ciphertext_form(self, state: CiphertextState, seeded: bool) -> Form:
        context, parameters = self._context, self._context.parameters
        stored = state if context.is_ckks else state._replace(scale=1)
        level_id, primes = _pack_words(*context.level_ids[state.level]), parameters.primes[: state.level + 1]
        return self._encrypted_form(level_id, primes, stored, parameters.scheme != "bfv", seeded)

    def _encrypted_form(
        self, level_id: bytes, primes: Sequence[int], state: CiphertextState, is_ntt: bool, seeded: bool
    ) -> Form:
        degree, parts = self._context.parameters.ring_degree, state.degree + 1
        head = struct.pack("<?QQQdQ", is_ntt, parts, degree, len(primes), state.scale, 1)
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
    """Yields a temporary path, since SEAL saves and loads only files. On Linux the file is in memory."""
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
