"""What every backend is given, and what it gives back."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from xdsl.dialects.func import FuncOp
from xdsl.ir import SSAValue

from slotwise.arrays import Array
from slotwise.dialects import rlwe
from slotwise.dialects.functions import terminator
from slotwise.dialects.interface import Interface
from slotwise.dialects.rlwe import state_of
from slotwise.dialects.values import to_integers
from slotwise.evaluate.tables import Tables
from slotwise.passes.manage.retyping import parameters_of
from slotwise.schemes.parameters import Capabilities

# Encodings are kept until they take this much memory. The rest are made again at each use.
ENCODING_BUDGET = 4 << 30


class Circuit:
    """An `rlwe` function with its parameters, split into its encrypted and its clear part."""

    def __init__(self, function: FuncOp) -> None:
        self.function = function
        self.parameters = parameters_of(function)
        self.interface = Interface.of(function)
        self.tables = Tables(function)
        self.table_numbers: dict[SSAValue, int] = {op.result: number for number, op in enumerate(self.tables.encodes)}
        self.inputs = rlwe.encrypted_arguments(function)
        self.ops = rlwe.encrypted_ops(function)
        self.outputs = list(terminator(function.body.block).operands)

    def rotation_keys(self) -> dict[int, int]:
        """Each shift in use, and the highest level at which it is used."""
        keys: dict[int, int] = {}
        for op in self.ops:
            for shift in to_integers(op.shifts) if isinstance(op, rlwe.RotateOp) else ():
                keys[shift] = max(keys.get(shift, 0), state_of(op.results[0]).level)
        return dict(sorted(keys.items()))

    def relinearization_level(self) -> int | None:
        return max((state_of(op.result).level for op in self.ops if isinstance(op, rlwe.RelinearizeOp)), default=None)

    def counts(self) -> dict[str, int]:
        ops = self.ops
        return {
            "rotations": sum(len(op.results) for op in ops if isinstance(op, rlwe.RotateOp)),
            "relinearizations": sum(isinstance(op, rlwe.RelinearizeOp) for op in ops),
            "ct_multiplies": sum(isinstance(op, rlwe.MulOp) for op in ops),
            "pt_multiplies": sum(len(op.inputs) for op in ops if isinstance(op, rlwe.DotOp)),
            "bootstraps": 0,
            "input_ciphertexts": len(self.inputs),
            "output_ciphertexts": len(self.outputs),
            "buffers": sum(len(op.results) for op in ops),
        }


class Times(NamedTuple):
    encrypt_ms: float
    eval_ms: float
    decrypt_ms: float


class Traffic(NamedTuple):
    key_bytes: int
    upload_bytes: int
    download_bytes: int


class Session(Protocol):
    """A circuit with its keys made and its constants encoded."""

    def run(self, vectors: Sequence[Array], late_tables: Mapping[int, Array]) -> tuple[list[Array], Times]:
        """Encrypts the vectors, evaluates the circuit and decrypts. Integers come back nearest to zero modulo t."""

    def traffic(self) -> Traffic:
        """The serialised sizes of the keys and of the last run's ciphertexts."""

    def noise_budget(self) -> float:
        """The bits that the noisiest result of the last BGV or BFV run had to spare."""


class TimedSession(Session, Protocol):
    def laps(self) -> list[float]:
        """The milliseconds that each of the circuit's ops took in the last run."""


@dataclass(frozen=True)
class Backend:
    capabilities: Capabilities
    start: Callable[[Circuit, int], Session]  # takes the most threads that it may use
    costs: str  # the name of its table
    start_timed: Callable[[Circuit], TimedSession]  # on the library that the table measures
