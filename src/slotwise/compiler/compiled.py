"""What the pipeline leaves behind: a circuit, the checks that it makes of a call, and how it came about."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from xdsl.dialects.func import FuncOp

from slotwise.base.arrays import Array
from slotwise.compiler.agreement.labels import Agreement
from slotwise.compiler.approximate.accuracy import AccuracyCheck
from slotwise.compiler.circuit import Circuit
from slotwise.compiler.export import export
from slotwise.compiler.ir.evaluate.interpreter import evaluate
from slotwise.compiler.parameters.guard import Guard
from slotwise.compiler.state.history import History
from slotwise.errors import Location
from slotwise.executable import Executable
from slotwise.fhe.capabilities import Capabilities
from slotwise.signature import Signature


class ErrorBound(NamedTuple):
    """How far one CKKS result may be off, by its causes."""

    tolerance: float
    noise: float
    polynomials: float
    rounding: float


class AskedAccuracy(NamedTuple):
    """The tolerance and the agreement that the user asked for, which the circuit and the signature do not show."""

    tolerance: float
    agreement: float | None


class PublishedBundle(NamedTuple):
    """The bundle that an earlier program's clients hold. A program that is compiled like that one takes it over."""

    fingerprint: bytes
    description: bytes  # of the bundle
    signature: Signature


@dataclass(frozen=True)
class Origin:
    """How a circuit came about. It serves only to explain it, and is not saved."""

    lines: Mapping[Location | None, str]  # the text of each that works on secrets, in the program's order
    searched: bool  # whether its layouts are the search's, or else the baseline's
    apply_layouts: Callable[[], FuncOp]  # gives the function with its layouts
    compile_rival: Callable[[], Compiled]  # compiles it with the other strategy for layouts
    list_alternatives: Callable[[], Sequence[str]] = tuple  # compiles it with the options that spare it bootstraps


@dataclass(frozen=True)
class Compiled:
    """A circuit, with its signature and the checks that are made of each local call."""

    circuit: Circuit
    depth: int
    signature: Signature
    guard: Guard | None = None  # checks the noise of a call that is unlike the samples
    accuracy: AccuracyCheck | None = None  # checks the polynomials' error at a call
    errors: tuple[ErrorBound, ...] = ()
    clean_slots: bool = False
    predicted_ms: float = 0.0
    origin: Origin | None = None
    assertions: FuncOp | None = None  # takes the public arguments, and checks what the program asserts of them
    agreement: Agreement | None = None  # if that was asked for
    asked: AskedAccuracy | None = None  # which format 1 does not record
    history: History | None = None  # if it has States
    published: PublishedBundle | None = None  # if it was compiled like another

    @property
    def lines(self) -> Mapping[Location | None, str]:
        """The text of each source line. A saved program has none, and the files that it names are not read."""
        return self.origin.lines if self.origin else {}

    def compute_late_tables(self, public: Sequence[Array]) -> dict[int, Array]:
        """Returns the tables that depend on the public arguments, unless an assertion fails for those."""
        if self.assertions:
            evaluate(self.assertions, public)
        return self.circuit.tables.compute_late(public)

    def export(self, library: Capabilities) -> Executable:
        return export(self.circuit, library)
