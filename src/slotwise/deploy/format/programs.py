"""A saved program: its bundle, then its circuit with the weights, and the checks that it makes of a call."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import msgspec

from slotwise.compiler.circuit import Circuit
from slotwise.compiler.compiled import Compiled, ErrorBound
from slotwise.deploy.format import stored_checks
from slotwise.deploy.format.bundle import Bundle
from slotwise.deploy.format.envelope import NO_KEY, Envelope, Kind
from slotwise.deploy.format.records import Blobs, compressed, described, digest, expanded, laid_out, reading
from slotwise.deploy.format.stored_ir import StoredFunction, restored_function, stored_function
from slotwise.runtime.runner import Runner

_LARGEST_PROGRAM = 1 << 34  # in bytes, once it is expanded


class _Contents(msgspec.Struct):
    circuit: StoredFunction
    guard: stored_checks.StoredGuard | None
    accuracy: stored_checks.StoredAccuracy | None
    errors: tuple[ErrorBound, ...]
    clean_slots: bool


@dataclass(frozen=True)
class Whole:
    """A program with its weights."""

    runner: Runner
    stored: Bundle | None = None  # a loaded program keeps the fingerprint that it was saved with

    @cached_property
    def bundle(self) -> Bundle:
        if self.stored:
            return self.stored
        circuit = stored_function(self.runner.compiled.circuit.function, blobs := Blobs())
        # The fingerprint does not depend on where the source was.
        return Bundle.of(self.runner, digest(laid_out(msgspec.structs.replace(circuit, places=[]), blobs)))

    def sealed(self) -> bytes:
        compiled, blobs = self.runner.compiled, Blobs()
        contents = _Contents(
            stored_function(compiled.circuit.function, blobs),
            stored_checks.stored_guard(compiled.guard, blobs) if compiled.guard else None,
            stored_checks.stored_accuracy(compiled.accuracy, blobs) if compiled.accuracy else None,
            compiled.errors,
            compiled.clean_slots,
        )
        parts = [*self.bundle.parts(), compressed(laid_out(contents, blobs))]
        return Envelope(Kind.PROGRAM, self.bundle.fingerprint, NO_KEY, parts).sealed()

    @staticmethod
    def read(envelope: Envelope) -> Whole:
        bundle = Bundle.read(envelope)
        with reading(envelope):
            contents, blobs = described(expanded(envelope.parts[2], _LARGEST_PROGRAM), _Contents)
            circuit, library = Circuit(restored_function(contents.circuit, blobs)), bundle.backend.capabilities
            if circuit.terms != bundle.terms:
                raise ValueError("its circuit is not that of its bundle")
            compiled = Compiled(
                circuit,
                int(bundle.stats["depth"]),
                bundle.signature,
                stored_checks.restored_guard(contents.guard, blobs, circuit, library) if contents.guard else None,
                stored_checks.restored_accuracy(contents.accuracy, blobs) if contents.accuracy else None,
                contents.errors,
                contents.clean_slots,
                bundle.stats["predicted_ms"],
            )
            return Whole(Runner(compiled, bundle.backend, bundle.stats["compile_s"]), bundle)
