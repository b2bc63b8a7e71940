"""Runs the circuit on vectors in the clear: the same ops in the same order, with no keys and no noise."""

from __future__ import annotations

import math
import time
from collections.abc import Mapping, Sequence

from xdsl.ir import SSAValue

from slotwise.arrays import Array
from slotwise.backends.circuit import Circuit, Times, Traffic
from slotwise.evaluate.vectors import evaluate_vectors
from slotwise.evaluate.walk import walk


class SimulatedSession:
    def __init__(self, circuit: Circuit, threads: int = 1) -> None:
        self._circuit = circuit

    def run(self, vectors: Sequence[Array], late_tables: Mapping[int, Array]) -> tuple[list[Array], Times]:
        circuit, start = self._circuit, time.perf_counter()
        tables = circuit.tables.fixed | dict(late_tables)
        values: dict[SSAValue, Array] = {value: tables[number] for value, number in circuit.table_numbers.items()}
        values.update(zip(circuit.inputs, vectors, strict=True))
        outputs = walk(circuit.ops, values, evaluate_vectors, circuit.outputs)
        if circuit.parameters.plain_modulus:
            half = circuit.parameters.plain_modulus // 2
            outputs = [(output + half) % circuit.parameters.plain_modulus - half for output in outputs]
        return outputs, Times(0, 1e3 * (time.perf_counter() - start), 0)

    def traffic(self) -> Traffic:
        return Traffic(0, 0, 0)

    def noise_budget(self) -> float:
        return math.inf
