"""A program with its weights, and its file: the bundle, then the compiler's record, then the executable's.

A program of format 2 runs from its executable, and reads the compiler's record only to check a call in the clear, to
compute tables from public arguments, or to explain itself. Format 1 has no executable, so one is exported from the IR.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import cache, cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from slotwise.base.arrays import Array
from slotwise.base.records import decompress, require
from slotwise.deploy.format.bundle import Bundle
from slotwise.deploy.format.envelope import Envelope
from slotwise.deploy.format.executables import deserialize_executable
from slotwise.executable import Executable
from slotwise.runtime.backends import Backend
from slotwise.runtime.runner import Runner
from slotwise.signature import Signature

if TYPE_CHECKING:
    from slotwise.compiler.compiled import Compiled

_LARGEST_RECORD = 1 << 34  # in bytes, once it is decompressed


class ProgramWithWeights(ABC):
    """A program that was just compiled, or one that was loaded."""

    def __init__(
        self,
        load_compiled: Callable[[], Compiled],
        backend: Backend,
        signature: Signature,
        stats: Mapping[str, Any],
        threads: int | None = None,
    ) -> None:
        self.backend, self.signature, self.stats, self._threads = backend, signature, stats, threads
        self._load_compiled = load_compiled
        # It must not refer to this object: in a cycle, the runner's keys and engine would outlive the program.
        self.compute_late_tables = partial(_compute_late_tables, load_compiled)

    @property
    def compiled(self) -> Compiled:
        return self._load_compiled()

    @property
    @abstractmethod
    def executable(self) -> Executable: ...

    @property
    @abstractmethod
    def bundle(self) -> Bundle: ...

    @abstractmethod
    def seal(self) -> bytes:
        """Returns its file."""

    @cached_property
    def runner(self) -> Runner:
        return Runner(self.executable, self.signature, self.backend, self.compute_late_tables, self._threads)

    def check(self, arguments: Sequence[Array], noise: bool = True) -> None:
        """Refuses arguments for which the polynomials, or the noise, could spoil the result."""
        if self.compiled.published:  # its parameters were fitted to the extents, and not the other way round
            self.signature.checks.check_arguments(dict(enumerate(arguments)), 0)
        if accuracy := self.compiled.accuracy:
            accuracy.check(self.signature.encode_all(arguments))
        if noise and (guard := self.compiled.guard):
            with np.errstate(all="ignore"):
                guard.check(self.signature.encode_all(arguments), self.runner.simulate_slots(arguments))


class SavedProgram(ProgramWithWeights):
    """A loaded program. It keeps its format and its fingerprint, so that its keys and its clients keep working."""

    def __init__(self, envelope: Envelope) -> None:
        self._envelope, self._bundle = envelope, Bundle.read(envelope)
        load_compiled = cache(partial(_read_compiled, envelope, self._bundle))
        super().__init__(load_compiled, self._bundle.backend, self._bundle.signature, self._bundle.stats)
        with envelope.reading():
            require({"depth", "compile_s", "predicted_ms"} <= self.stats.keys(), "its stats")
        _ = self.compiled if envelope.format == 1 else self.executable  # a fault shows now, and not at the first call

    @cached_property
    def executable(self) -> Executable:
        if self._envelope.format == 1:
            return self.compiled.export(self.backend.capabilities)
        with self._envelope.reading():
            record = decompress(self._envelope.parts[3], _LARGEST_RECORD)
            return deserialize_executable(record, self._bundle.spec, self._bundle.ports)

    @property
    def bundle(self) -> Bundle:
        return self._bundle

    def seal(self) -> bytes:
        return self._envelope.seal()


def _compute_late_tables(load_compiled: Callable[[], Compiled], public: Sequence[Array]) -> Mapping[int, Array]:
    """Returns the tables that depend on the public arguments. Only those need the compiler's evaluator."""
    return load_compiled().compute_late_tables(public) if public else {}


def _read_compiled(envelope: Envelope, bundle: Bundle) -> Compiled:
    # This is the one place where what runs a program reaches the compiler.
    from slotwise.compiler.saved.record import deserialize_compiled

    with envelope.reading():
        record, library = decompress(envelope.parts[2], _LARGEST_RECORD), bundle.backend.capabilities
        depth, predicted_ms = int(bundle.stats["depth"]), bundle.stats["predicted_ms"]
        published = bundle.fingerprint, bundle.description, bundle.signature
        compiled = deserialize_compiled(record, published, bundle.spec, library, depth, predicted_ms)
        require(compiled.circuit.spec == bundle.spec, "its circuit, which is not that of its bundle")
        return compiled
