"""A program that was just compiled. Its executable, its bundle and its file are made when they are first needed."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property

from slotwise.base.headers import require_same_order
from slotwise.base.records import compress
from slotwise.compiler.compiled import Compiled
from slotwise.compiler.saved.record import digest_circuit, serialize_compiled
from slotwise.deploy.format.bundle import Bundle
from slotwise.deploy.format.envelope import FORMAT, NO_KEY, Kind
from slotwise.deploy.format.executables import serialize_executable
from slotwise.deploy.format.programs import ProgramWithWeights
from slotwise.executable import Executable
from slotwise.runtime.backends import Backend
from slotwise.signature import Signature


class FreshProgram(ProgramWithWeights):
    """A program that comes from the compiler, where a `SavedProgram` comes from a file."""

    def __init__(self, compiled: Compiled, backend: Backend, compile_s: float, threads: int | None = None) -> None:
        stats = {
            **compiled.circuit.parameters.stats(),
            "depth": compiled.depth,
            **compiled.circuit.counts(),
            "compile_s": compile_s,
            "predicted_ms": compiled.predicted_ms,
            **({"agreement": compiled.agreement.share} if compiled.agreement else {}),
            **({"like": 1} if compiled.published else {}),
        }
        if published := compiled.published:
            _require_same_headers(compiled.signature, published.signature)
            compiled = replace(compiled, signature=replace(published.signature, names=compiled.signature.names))
        super().__init__(lambda: compiled, backend, compiled.signature, stats, threads)

    @cached_property
    def executable(self) -> Executable:
        return self.compiled.export(self.backend.capabilities)

    @cached_property
    def bundle(self) -> Bundle:
        circuit = self.compiled.circuit
        if published := self.compiled.published:
            return Bundle(
                FORMAT, self.backend, circuit.spec, circuit.interface, self.signature, self.stats, *published[:2]
            )
        return Bundle.create(
            self.backend, circuit.spec, circuit.interface, self.signature, self.stats, digest_circuit(circuit)
        )

    def seal(self) -> bytes:
        records = compress(*serialize_compiled(self.compiled)), compress(*serialize_executable(self.executable))
        return self.bundle.seal_parts(Kind.PROGRAM, NO_KEY, [*self.bundle.parts, *records])


def _require_same_headers(new: Signature, old: Signature) -> None:
    """Refuses tables whose columns are in another order than the one that the old program's clients are held to."""
    for number in range(len(new.specs)):
        require_same_order(
            new.headers_of(number), old.headers_of(number), f"the columns of arg{number}", "the old program"
        )
