"""The Python end of OpenFHE's worker, which holds the keys for as long as the program lives."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
from xdsl.ir import SSAValue

from slotwise.base.arrays import Array
from slotwise.base.progress import working
from slotwise.compiler.circuit import Circuit, Peek, Times
from slotwise.compiler.ir.dialects import rlwe
from slotwise.compiler.ir.dialects.rlwe_types import state_of
from slotwise.compiler.ir.dialects.values import to_integers
from slotwise.compiler.parameters.tally import RELINEARIZATION
from slotwise.fhe.capabilities import LIBRARIES
from slotwise.runtime.openfhe.interpreter import find_interpreter
from slotwise.runtime.process import Process, cores
from slotwise.runtime.sides import ENCODING, MAKING_KEYS, Terms, Traffic


def openfhe_traffic(terms: Terms) -> Traffic:
    """OpenFHE keeps a word for each residue, and seeds nothing."""
    poly, count = 8 * terms.parameters.ring_degree, len(terms.parameters.primes)
    ends = (sum((own.degree + 1) * (own.level + 1) for own in each) for each in (terms.inputs, terms.outputs))
    return Traffic(*(poly * residues for residues in (len(terms.keys) * 2 * count * (count + 1), *ends)))


class OpenfheSession:
    def __init__(self, circuit: Circuit, threads: int = 1) -> None:
        self._circuit, self._dtype = circuit, np.dtype("<i8" if circuit.parameters.plain_modulus else "<f8")
        command: list[str | Path] = [find_interpreter(), "-I", Path(__file__).with_name("runtime.py")]
        self._process = Process("OpenFHE worker", command, {"OMP_NUM_THREADS": str(min(threads, cores()))})
        setup = json.dumps(_setup(circuit), default=np.generic.item).encode()
        with working(ENCODING):
            self._process.ask(b"p", [setup, *self._parts(circuit.tables.fixed.values())])
        self._laps: list[float] = []
        self.renew_keys()

    def run(self, vectors: Sequence[Array], late_tables: Mapping[int, Array]) -> tuple[list[Array], Times]:
        outputs, times = self._process.ask(b"r", self._parts([np.stack(vectors), *late_tables.values()]))
        encrypt, late, *self._laps, decrypt = np.frombuffer(times).tolist()
        slots = np.frombuffer(outputs, self._dtype).reshape(len(self._circuit.outputs), -1)
        return list(slots), Times(encrypt, late + sum(self._laps), decrypt)

    def traffic(self) -> Traffic:
        return openfhe_traffic(self._circuit.terms)

    def steps(self, vectors: Sequence[Array], late_tables: Mapping[int, Array]) -> Iterator[Peek]:
        self._process.ask(b"b", self._parts([np.stack(vectors), *late_tables.values()]))
        yield self._peek
        for _ in self._circuit.ops:
            self._process.ask(b"t")
            yield self._peek

    def laps(self) -> list[float]:
        return self._laps

    def noise_budget(self) -> float:
        return float(self._process.ask(b"n")[0])

    def renew_keys(self) -> None:
        with working(MAKING_KEYS):
            self._process.ask(b"k")

    def _peek(self, value: SSAValue) -> Array:
        where = json.dumps(_held(self._circuit, value), default=np.generic.item).encode()
        return np.frombuffer(self._process.ask(b"o", [where])[0], self._dtype)

    def _parts(self, tables: Iterable[Array]) -> list[bytes]:
        t = self._circuit.parameters.plain_modulus
        return [(table % t if t else table).astype(self._dtype).tobytes() for table in tables]


def _setup(circuit: Circuit) -> dict[str, object]:
    parameters, shifts, tables = circuit.parameters, [key.shift for key in circuit.keys], circuit.tables
    states = [state_of(op.result) for op in tables.encodes]
    # BFV has no levels, and takes the primes of its products from under the last of Q.
    primes = sorted(parameters.primes, reverse=True) if parameters.scheme == "bfv" else parameters.primes
    return {
        "scheme": parameters.scheme,
        "degree": parameters.ring_degree,
        "slots": parameters.slots,
        "primes": primes,
        "special": next(iter(parameters.special_primes), 0),
        "t": parameters.plain_modulus,
        "budget": circuit.encoding_budget(),
        "relinearizes": RELINEARIZATION in shifts,
        "elements": _elements(circuit, [shift for shift in shifts if shift != RELINEARIZATION]),
        "tables": [
            {"rows": len(op.shifts), "level": state.level, "scale": state.scale, "late": number in tables.late}
            for number, (op, state) in enumerate(zip(tables.encodes, states, strict=True))
        ],
        "inputs": [state[:2] for state in circuit.terms.inputs],
        "outputs": [_held(circuit, value) for value in circuit.outputs],
        "ops": [_step(circuit, op) for op in circuit.ops],
    }


def _held(circuit: Circuit, value: SSAValue) -> tuple[int, int, float]:
    return circuit.storage[value], *state_of(value)[:2]


def _elements(circuit: Circuit, shifts: Iterable[int]) -> list[int]:
    return [LIBRARIES["openfhe"].galois_element(circuit.parameters.ring_degree, shift) for shift in shifts]


def _step(circuit: Circuit, op: rlwe.InPlaceOp) -> tuple[object, ...]:
    """The method of the runtime, the buffers that it writes and reads, and its other arguments."""
    name = op.name.removeprefix("rlwe.")
    details: list[object] = [circuit.table_numbers[value] for value in op.sources if value in circuit.table_numbers]
    match op:
        case rlwe.DotOp():
            details.append(to_integers(op.rows))
        case rlwe.RotateOp():
            details += [to_integers(op.shifts), _elements(circuit, to_integers(op.shifts))]
        case rlwe.MulIntegerOp():
            name, details = "times", [circuit.parameters.centred(op.amount.value.data)]
        case rlwe.UpscaleOp():
            name, details = "times", [op.multiplier]
        case rlwe.DropLevelOp():
            details.append(state_of(op.input).level - state_of(op.result).level)
        case rlwe.MulScaleOp() | rlwe.BoundaryOp():
            name = "keep"
    into = [circuit.storage[value] for value in op.results]
    operands = [circuit.storage[value] for value in op.sources if value in circuit.storage]
    return name, into, operands, *details
