"""Measures what each line's noise does to the results, by decrypting after every op.

An op's own error is what is decrypted, less what it gives in the clear for its decrypted operands. Beside the encrypted
run go several in the clear: run `k` takes on the errors of the ops of the first `k` lines.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np
from xdsl.ir import Operation, SSAValue

from slotwise.base.arrays import Array, centre, peak, widen
from slotwise.base.progress import show_progress
from slotwise.compiler.circuit import Circuit
from slotwise.compiler.ir.dialects.rlwe_types import state_of
from slotwise.compiler.ir.dialects.values import location_of
from slotwise.compiler.ir.evaluate.interpreter import evaluate_modulo
from slotwise.compiler.ir.evaluate.vectors import evaluate_vectors
from slotwise.compiler.ir.evaluate.walk import walk
from slotwise.compiler.parameters.ckks_noise import modulus_usage
from slotwise.deploy.format.programs import ProgramWithWeights
from slotwise.errors import Location
from slotwise.runtime.session import Session

Runs = list[Array]  # a value in each run. Neighbours that agree share one array.

_FULLEST = 0.5  # of the modulus, for a value to be encoded or decoded


def measure_noise_by_line(
    program: ProgramWithWeights, arguments: Sequence[Array], ranks: Mapping[Location | None, int]
) -> tuple[list[Array], list[list[Array]]]:
    """Returns the results under new keys, and how far each is from its value in the clear after each line."""
    circuit, interface = program.compiled.circuit, program.compiled.circuit.interface
    (vectors, late), clear = program.runner.prepare(arguments), program.runner.simulate_slots(arguments)
    count = len(program.signature.result_dtypes)  # the witnesses come after those
    if program.backend.name == "simulate":
        return interface.unpack(clear), [[np.zeros(())] * count] * len(ranks)
    tables = {
        circuit.tables.encodes[number].result: widen(table)
        for number, table in ({**program.executable.weights, **late}).items()
    }
    encoded = tables | dict(zip(circuit.inputs, vectors, strict=True))
    if not all(_fits_modulus(circuit, *pair) for pair in encoded.items()):
        program.check(arguments)
    wraps = not all(_fits_modulus(circuit, *pair) for pair in zip(circuit.outputs, clear, strict=True))
    session, first = Session(program.executable, program.backend.library), ranks[location_of(circuit.function)]
    clear_runs, steps = _ClearRuns(circuit, session, len(ranks), wraps), session.run_stepwise(vectors, late)
    next(steps)
    values = {value: [array] * (len(ranks) + 1) for value, array in encoded.items()}
    values |= {value: clear_runs.add_error(values[value], first, value) for value in circuit.inputs}
    with show_progress("Decrypting after each step", len(circuit.ops)) as advance:

        def step(op: Operation, operands: list[Runs]) -> list[Runs]:
            next(steps)
            advance()
            pairs = zip(clear_runs.evaluate_op(op, operands), op.results, strict=True)
            return [clear_runs.add_error(runs, ranks[location_of(op)], value) for runs, value in pairs]

        outputs = walk(circuit.ops, values, step, circuit.outputs)
    exact, *results = (interface.unpack(run)[:count] for run in zip(*outputs, strict=True))
    decrypted = interface.unpack([*map(clear_runs.decrypt, circuit.outputs)]) if not wraps else results[-1]
    return decrypted, [[a - b for a, b in zip(run, exact, strict=True)] for run in results]


class _ClearRuns:
    """The runs in the clear that go beside an encrypted one, one for each number of lines."""

    def __init__(self, circuit: Circuit, session: Session, lines: int, wraps: bool) -> None:
        """`wraps` says that a result is too large for its modulus. Otherwise that does no harm to any value."""
        self.circuit, self.lines, self.wraps, self.t = circuit, lines, wraps, circuit.parameters.plain_modulus
        self.evaluate = partial(evaluate_modulo, self.t) if self.t else evaluate_vectors
        self._session = session

    def decrypt(self, value: SSAValue) -> Array:
        return self._session.decrypt_value(self.circuit.value_numbers[value])

    def evaluate_op(self, op: Operation, operands: list[Runs]) -> list[Runs]:
        results: list[list[Array]] = []
        for k in range(self.lines + 1):
            same = k and all(runs[k] is runs[k - 1] for runs in operands)
            results.append(results[-1] if same else self.evaluate(op, [runs[k] for runs in operands]))
        return [list(runs) for runs in zip(*results, strict=True)]

    def add_error(self, runs: Runs, rank: int, value: SSAValue) -> Runs:
        """Adds a value's measured error to the later runs. One that cannot be seen here is found in a later value."""
        if not self._can_decrypt(value, runs[-1]):
            return runs
        error = self._centre((seen := self.decrypt(value)) - runs[-1])
        later = {id(each): self._centre(each + error) for each in runs[rank + 1 :]} | {id(runs[-1]): seen}
        return runs[: rank + 1] + [later[id(each)] for each in runs[rank + 1 :]]

    def _can_decrypt(self, value: SSAValue, expected: Array) -> bool:
        state = state_of(value)
        if value in self.circuit.outputs:
            return True
        if state.extended or (self.t and state.scale != 1):
            return False
        return _fits_modulus(self.circuit, value, np.ones(1) if self.wraps else np.maximum(np.abs(expected), 1))

    def _centre(self, values: Array) -> Array:
        return centre(values, self.t) if self.t else values


def _fits_modulus(circuit: Circuit, value: SSAValue, slots: Array) -> bool:
    if circuit.parameters.plain_modulus:
        return True
    return bool(np.isfinite(slots).all()) and modulus_usage(circuit.parameters, {value: peak(slots)}) <= _FULLEST
