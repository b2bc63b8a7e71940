"""Runs the circuit on vectors in the clear: the same ops on the same buffers, with no keys and no noise."""

from __future__ import annotations

import math
import time
from collections.abc import Mapping, Sequence
from functools import partial

from slotwise.base.arrays import Array
from slotwise.compiler.circuit import Circuit, Times
from slotwise.compiler.ir.dialects.interface import modulus_of
from slotwise.compiler.ir.evaluate.interpreter import evaluate_modulo
from slotwise.compiler.ir.evaluate.vectors import evaluate_vectors
from slotwise.runtime.sides import Traffic


class SimulatedSession:
    def __init__(self, circuit: Circuit, threads: int = 1) -> None:
        self._circuit, modulus = circuit, modulus_of(circuit.function)
        self._evaluate = partial(evaluate_modulo, modulus) if modulus else evaluate_vectors

    def run(self, vectors: Sequence[Array], late_tables: Mapping[int, Array]) -> tuple[list[Array], Times]:
        circuit, start = self._circuit, time.perf_counter()
        tables = circuit.tables.fixed | dict(late_tables)
        buffers, storage = dict(enumerate(vectors)), circuit.storage
        for op in circuit.ops:
            operands = [buffers[storage[v]] if v in storage else tables[circuit.table_numbers[v]] for v in op.sources]
            buffers.update(zip((storage[result] for result in op.results), self._evaluate(op, operands), strict=True))
        outputs = [buffers[storage[output]] for output in circuit.outputs]
        if circuit.parameters.plain_modulus:
            half = circuit.parameters.plain_modulus // 2
            outputs = [(output + half) % circuit.parameters.plain_modulus - half for output in outputs]
        return outputs, Times(0, 1e3 * (time.perf_counter() - start), 0)

    def traffic(self) -> Traffic:
        return Traffic(0, 0, 0)

    def renew_keys(self) -> None:
        """It has none."""

    def noise_budget(self) -> float:
        return math.inf
