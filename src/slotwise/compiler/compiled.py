"""What the pipeline leaves behind: a circuit, the checks that it makes of a call, and how it came about."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from xdsl.dialects.func import FuncOp

from slotwise.compiler.approximate.accuracy import AccuracyCheck
from slotwise.compiler.circuit import Circuit
from slotwise.compiler.export import export
from slotwise.compiler.parameters.guard import Guard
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


@dataclass(frozen=True)
class Origin:
    """How a circuit came about. It serves only to explain it, and is not saved."""

    lines: Mapping[Location | None, str]  # the text of each that works on secrets, in the program's order
    searched: bool
    apply_layouts: Callable[[], FuncOp]  # gives the function with its layouts
    rival: Callable[[], Compiled]  # compiles it with the other strategy for layouts


@dataclass(frozen=True)
class Compiled:
    circuit: Circuit
    depth: int
    signature: Signature
    guard: Guard | None = None
    accuracy: AccuracyCheck | None = None
    errors: tuple[ErrorBound, ...] = ()
    clean_slots: bool = False
    predicted_ms: float = 0.0
    origin: Origin | None = None

    @property
    def lines(self) -> Mapping[Location | None, str]:
        """The text of each source line. A saved program has none, and the files that it names are not read."""
        return self.origin.lines if self.origin else {}

    def export(self, library: Capabilities) -> Executable:
        return export(self.circuit, library)
