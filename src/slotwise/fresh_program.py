"""A program that was just compiled. Its executable, its bundle and its file are made when they are first needed."""

from __future__ import annotations

from functools import cached_property

from slotwise.base.records import compress
from slotwise.compiler.compiled import Compiled
from slotwise.compiler.stored.record import digest_circuit, serialize_compiled
from slotwise.deploy.format.bundle import Bundle
from slotwise.deploy.format.envelope import NO_KEY, Kind
from slotwise.deploy.format.executables import serialize_executable
from slotwise.deploy.format.programs import ProgramWithWeights
from slotwise.executable import Executable
from slotwise.runtime.backends import Backend


class FreshProgram(ProgramWithWeights):
    def __init__(self, compiled: Compiled, backend: Backend, compile_s: float, threads: int | None = None) -> None:
        stats = {
            **compiled.circuit.parameters.stats(),
            "depth": compiled.depth,
            **compiled.circuit.counts(),
            "compile_s": compile_s,
            "predicted_ms": compiled.predicted_ms,
            **({"agreement": compiled.agreement.share} if compiled.agreement else {}),
        }
        super().__init__(lambda: compiled, backend, compiled.signature, stats, threads)

    @cached_property
    def executable(self) -> Executable:
        return self.compiled.export(self.backend.capabilities)

    @cached_property
    def bundle(self) -> Bundle:
        circuit = self.compiled.circuit
        return Bundle.create(
            self.backend, circuit.spec, circuit.interface, self.signature, self.stats, digest_circuit(circuit)
        )

    def seal(self) -> bytes:
        records = compress(*serialize_compiled(self.compiled)), compress(*serialize_executable(self.executable))
        return self.bundle.seal_parts(Kind.PROGRAM, NO_KEY, [*self.bundle.parts, *records])
