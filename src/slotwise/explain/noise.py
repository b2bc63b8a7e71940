"""Measures what each line's noise does to the results, by decrypting after every op.

An op's own error is what is decrypted, less what it gives in the clear for its decrypted operands. Beside the encrypted
run go several in the clear: run `k` takes on the errors of the ops of the first `k` lines.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np
from xdsl.ir import Operation, SSAValue

from slotwise.base.arrays import Array, centred, peak
from slotwise.base.progress import working
from slotwise.compiler.circuit import Circuit, Peek
from slotwise.compiler.ir.dialects.rlwe_types import state_of
from slotwise.compiler.ir.dialects.values import location_of
from slotwise.compiler.ir.evaluate.interpreter import evaluate_modulo
from slotwise.compiler.ir.evaluate.vectors import evaluate_vectors
from slotwise.compiler.ir.evaluate.walk import walk
from slotwise.compiler.parameters.ckks_noise import overflow
from slotwise.errors import Location
from slotwise.runtime.runner import Runner
from slotwise.runtime.simulate import SimulatedSession

Runs = list[Array]  # a value in each run. Neighbours that agree share one array.

_FULLEST = 0.5  # of the modulus, for a value to be encoded or decoded


def noise_by_line(
    runner: Runner, arguments: Sequence[Array], ranks: Mapping[Location | None, int]
) -> tuple[list[Array], list[list[Array]]]:
    """The decrypted results, and how far each is from its value in the clear after each line. The keys are new ones."""
    circuit, interface = runner.compiled.circuit, runner.compiled.circuit.interface
    vectors, late = interface.vectors(arguments), circuit.tables.given(interface.public(arguments))
    clear = SimulatedSession(circuit).run(vectors, late)[0]
    if runner.backend.start is SimulatedSession:
        return interface.unpack(clear), [[np.zeros(())] * len(interface.results)] * len(ranks)
    tables = {circuit.tables.encodes[number].result: table for number, table in (circuit.tables.fixed | late).items()}
    encoded = tables | dict(zip(circuit.inputs, vectors, strict=True))
    if not all(_fits(circuit, *pair) for pair in encoded.items()):
        runner.check(arguments)
    wraps = not all(_fits(circuit, *pair) for pair in zip(circuit.outputs, clear, strict=True))
    follower, steps = _Follower(circuit, len(ranks), wraps), runner.backend.start_watched(circuit).steps(vectors, late)
    peek, first = next(steps), ranks[location_of(circuit.function)]
    values = {value: [array] * (len(ranks) + 1) for value, array in encoded.items()}
    values |= {value: follower.with_error(values[value], first, value, peek) for value in circuit.inputs}
    with working("Decrypting after each step", len(circuit.ops)) as advance:

        def step(op: Operation, operands: list[Runs]) -> list[Runs]:
            peek, rank = next(steps), ranks[location_of(op)]
            advance()
            pairs = zip(follower.evaluated(op, operands), op.results, strict=True)
            return [follower.with_error(runs, rank, value, peek) for runs, value in pairs]

        outputs = walk(circuit.ops, values, step, circuit.outputs)
    exact, *results = (interface.unpack(own) for own in zip(*outputs, strict=True))
    decrypted = interface.unpack([*map(peek, circuit.outputs)]) if not wraps else results[-1]
    return decrypted, [[a - b for a, b in zip(own, exact, strict=True)] for own in results]


class _Follower:
    def __init__(self, circuit: Circuit, lines: int, wraps: bool) -> None:
        """`wraps` says that a result is too large for its modulus. Otherwise that does no harm to any value."""
        self.circuit, self.lines, self.wraps, self.t = circuit, lines, wraps, circuit.parameters.plain_modulus
        self.evaluate = partial(evaluate_modulo, self.t) if self.t else evaluate_vectors

    def evaluated(self, op: Operation, operands: list[Runs]) -> list[Runs]:
        results: list[list[Array]] = []
        for k in range(self.lines + 1):
            same = k and all(runs[k] is runs[k - 1] for runs in operands)
            results.append(results[-1] if same else self.evaluate(op, [runs[k] for runs in operands]))
        return [list(runs) for runs in zip(*results, strict=True)]

    def with_error(self, runs: Runs, rank: int, value: SSAValue, peek: Peek) -> Runs:
        """An error that cannot be seen in this value is found in a later one."""
        if not self._can_decrypt(value, runs[-1]):
            return runs
        error = self._centred((seen := peek(value)) - runs[-1])
        later = {id(each): self._centred(each + error) for each in runs[rank + 1 :]} | {id(runs[-1]): seen}
        return runs[: rank + 1] + [later[id(each)] for each in runs[rank + 1 :]]

    def _can_decrypt(self, value: SSAValue, expected: Array) -> bool:
        state = state_of(value)
        if value in self.circuit.outputs:
            return True
        if state.extended or (self.t and state.scale != 1):
            return False
        return _fits(self.circuit, value, np.ones(1) if self.wraps else np.maximum(np.abs(expected), 1))

    def _centred(self, values: Array) -> Array:
        return centred(values, self.t) if self.t else values


def _fits(circuit: Circuit, value: SSAValue, slots: Array) -> bool:
    if circuit.parameters.plain_modulus:
        return True
    return bool(np.isfinite(slots).all()) and overflow(circuit.parameters, {value: peak(slots)}) <= _FULLEST
