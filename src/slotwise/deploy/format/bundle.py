"""A bundle: all that a client needs of a program, and nothing of its circuit or its weights."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

import msgspec
import numpy as np

from slotwise.compiler.circuit import Backend
from slotwise.compiler.ir.dialects.interface import Interface
from slotwise.compiler.ir.dialects.rlwe import MAX_DEGREE
from slotwise.deploy.format.envelope import NO_KEY, Envelope, Kind
from slotwise.deploy.format.records import Blobs, compressed, described, digest, expanded, laid_out, reading
from slotwise.errors import FormatError, UnsupportedError
from slotwise.fhe.layout import Layout, power_of_two
from slotwise.fhe.packing import Packing
from slotwise.fhe.parameters import MAX_PRIME_BITS
from slotwise.fhe.security import weakness
from slotwise.runtime.backends import BACKENDS
from slotwise.runtime.runner import Runner
from slotwise.runtime.sides import Terms
from slotwise.signature import Signature
from slotwise.specs import Public, Secret

LARGEST_BUNDLE = 1 << 29  # in bytes, once it is expanded

_Shape = tuple[Annotated[int, msgspec.Meta(ge=1, le=1 << 31)], ...]


class _Packing(msgspec.Struct):
    ciphertexts: int
    index: int  # the blob of `Packing.index`, in 32 bits


class _Argument(msgspec.Struct):
    shape: _Shape
    dtype: str
    bounds: tuple[int | float, int | float]
    packing: _Packing | None  # a public argument has none
    batched: bool


class _Result(msgspec.Struct):
    shape: _Shape
    dtype: str
    packing: _Packing


class _Description(msgspec.Struct):
    backend: str
    terms: Terms
    arguments: list[_Argument]
    results: list[_Result]
    returns_tuple: bool
    steps: tuple[Annotated[float, msgspec.Meta(gt=0)], ...]
    circuit: bytes  # a digest, which tells programs apart that differ only in their weights


@dataclass(frozen=True)
class Bundle:
    backend: Backend
    terms: Terms
    interface: Interface
    signature: Signature
    stats: Mapping[str, Any]
    fingerprint: bytes  # the digest of the description
    description: bytes  # compressed

    @staticmethod
    def of(runner: Runner, circuit_digest: bytes) -> Bundle:
        circuit, signature, blobs = runner.compiled.circuit, runner.compiled.signature, Blobs()

        def stored(packing: Packing) -> _Packing:
            return _Packing(packing.ciphertexts, blobs.add(packing.index.astype("<i4").tobytes()))

        arguments = []
        for number, (spec, packing) in enumerate(zip(signature.specs, circuit.interface.arguments, strict=True)):
            assert spec.bounds
            own = stored(packing) if packing else None
            arguments.append(_Argument(spec.shape, spec.dtype.name, spec.bounds, own, number in signature.batched()))
        pairs = zip(circuit.interface.results, signature.result_dtypes, strict=True)
        results = [_Result(packing.layout.shape, dtype.name, stored(packing)) for packing, dtype in pairs]
        backend, terms = runner.backend, circuit.terms
        description = _Description(
            backend.name, terms, arguments, results, signature.returns_tuple, signature.steps, circuit_digest
        )
        data = laid_out(description, blobs)
        return Bundle(backend, terms, circuit.interface, signature, runner.stats, digest(data), compressed(data))

    @staticmethod
    def read(envelope: Envelope) -> Bundle:
        """From the first parts of a bundle or a program. It may be a stranger's, so nothing in it is trusted."""
        with reading(envelope):
            data = expanded(envelope.parts[0], LARGEST_BUNDLE)
            _require(digest(data) == envelope.program, "its fingerprint")
            description, blobs = described(data, _Description)
            terms, backend = description.terms, BACKENDS[description.backend]
            if weak := weakness(terms.parameters):
                raise FormatError(f"these parameters are not secure: {weak}", "Do not use them, or trust their source.")
            interface, signature = _interface(description, blobs), _signature(description)
            _check_terms(terms, interface, backend)
            stats = msgspec.json.decode(envelope.parts[1], type=dict[str, int | float | str])
        stats |= terms.parameters.stats()
        return Bundle(backend, terms, interface, signature, stats, envelope.program, bytes(envelope.parts[0]))

    def parts(self) -> list[bytes]:
        return [self.description, msgspec.json.encode(self.stats, enc_hook=np.generic.item)]

    def sealed(self) -> bytes:
        return Envelope(Kind.BUNDLE, self.fingerprint, NO_KEY, self.parts()).sealed()

    def inputs_of(self, number: int) -> range:
        """The numbers of an argument's ciphertexts among the circuit's inputs."""
        counts = [packing.ciphertexts if packing else 0 for packing in self.interface.arguments]
        return range(sum(counts[:number]), sum(counts[: number + 1]))

    def require_sides(self) -> None:
        if not self.backend.client:
            raise UnsupportedError(
                f"the {self.backend.name} backend has no separate client and server",
                'Compile with backend="seal" or "lattigo".',
            )


def _require(holds: object, what: str) -> None:
    if not holds:
        raise ValueError(f"there is a fault in {what}")


def _signature(description: _Description) -> Signature:
    specs = tuple(
        (Secret if each.packing else Public)(each.shape, each.dtype, each.bounds) for each in description.arguments
    )
    dtypes = tuple(Secret((), each.dtype).dtype for each in description.results)
    batched = tuple(number for number, each in enumerate(description.arguments) if each.batched)
    lengths = {each.shape[:1] for each in (*description.results, *(specs[number] for number in batched))}
    _require(not batched or (len(lengths) == 1 and () not in lengths), "its batch")
    _require(len(description.steps) == len(dtypes) * (description.terms.parameters.scheme == "ckks"), "its rounding")
    _require(all(math.prod(spec.shape) <= LARGEST_BUNDLE for spec in specs), "its shapes")
    return Signature(specs, dtypes, description.returns_tuple, description.steps, lambda: batched)


def _interface(description: _Description, blobs: Blobs) -> Interface:
    parameters = description.terms.parameters

    def packing(shape: _Shape, stored: _Packing) -> Packing:
        index = np.frombuffer(blobs.parts[stored.index], "<i4").reshape(stored.ciphertexts, -1)
        fits = index.shape[1] == parameters.slots or (len(index) == 1 and parameters.slots % index.shape[1] == 0)
        _require(fits and index.max() < math.prod(shape) <= index.size, "a layout")
        _require(int(np.bincount(index[index >= 0]).max()) * math.prod(shape) <= LARGEST_BUNDLE, "a layout")
        layout = Layout.from_table(shape, index.ravel(), power_of_two(index.size))
        _require(layout, "a layout")
        assert layout
        return Packing(layout, parameters.slots)

    arguments = tuple(packing(each.shape, each.packing) if each.packing else None for each in description.arguments)
    results = tuple(packing(each.shape, each.packing) for each in description.results)
    return Interface(arguments, results, parameters.scheme == "ckks")


def _check_terms(terms: Terms, interface: Interface, backend: Backend) -> None:
    parameters, library = terms.parameters, backend.capabilities
    levels = range(len(parameters.primes))

    def count(packings: Sequence[Packing | None]) -> int:
        return sum(packing.ciphertexts for packing in packings if packing)

    _require(0 < count(interface.arguments) == len(terms.inputs), "its inputs")
    _require(0 < count(interface.results) == len(terms.outputs), "its outputs")
    for states, degree in ((terms.inputs, 1), (terms.outputs, MAX_DEGREE)):
        sound = (level in levels and scale > 0 and 0 < own <= degree and not wide for level, scale, own, wide in states)
        _require(all(sound), "its levels and scales")
    widths = range(MAX_PRIME_BITS + 1 if library.chooses_digits else 1)
    for shift, bits, level in terms.keys:
        _require(0 <= shift < parameters.slots and bits in widths and level in levels, "its keys")
    special = len(parameters.special_primes)
    suits = library.chooses_digits or special == (len(levels) > 1 or bool(terms.keys) or parameters.public_key)
    real = library.real_ring or parameters.plain_modulus or not parameters.ring.full
    _require(suits and real and (library.bootstraps or not parameters.bootstrapping), "its parameters")
