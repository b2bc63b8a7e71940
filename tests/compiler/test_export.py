"""An executable says all that a backend must know, and computes what the IR that it came from does."""

import numpy as np
import pytest

import slotwise as sw
from slotwise.base.arrays import widen
from slotwise.compiler import circuit
from slotwise.compiler.ir.evaluate.interpreter import evaluate
from slotwise.executable import RELINEARIZATION, UNUSED
from tests.support.checks import draw, ints, reals

MATRIX = np.random.default_rng(0).integers(-3, 4, (32, 32))

PROGRAMS = {
    "network": (lambda x: (MATRIX @ (MATRIX @ x / 9) ** 2 / 99) ** 2, [reals(32)]),
    "public": (lambda x, w: (w @ x) ** 2 - 1, [reals(8), reals(8, 8, kind=sw.Public)]),
    "both_rows": (lambda x: -7 * x * np.roll(x, 5), [ints(4096)]),
    "sum": (np.dot, [ints(1024, bound=2)] * 2),
}


@pytest.mark.parametrize("name", PROGRAMS)
@pytest.mark.parametrize("target", ["lattigo", "seal", "openfhe"])
def test_an_executable_is_its_circuit(name, target):
    function, specs = PROGRAMS[name]
    inner, arguments = sw.compile(function, *specs, backend=target)._with_weights, [*map(widen, draw(specs))]
    executable = inner.executable
    expected = evaluate(inner.compiled.circuit.function, arguments)
    np.testing.assert_allclose(executable.ports.unpack(inner.runner.simulate_slots(arguments)), expected, atol=1e-9)

    holders = {number: number for number in range(len(executable.spec.inputs))}  # the value that each buffer holds
    for instruction in executable.instructions:
        assert all(holders[executable.values[value].buffer] == value for value in instruction.operands)
        holders |= {executable.values[value].buffer: value for value in instruction.results}
        level = executable.values[instruction.results[0]].type.level
        shifts = [RELINEARIZATION] if instruction.opcode == "relinearize" else instruction.shifts
        for shift, number in zip(shifts, instruction.keys, strict=True):
            if number != UNUSED:
                assert executable.spec.keys[number].shift == shift and executable.spec.keys[number].level >= level
    used = {key for instruction in executable.instructions for key in instruction.keys} - {UNUSED}
    assert used == set(range(len(executable.spec.keys)))


def test_the_budget_for_plaintexts_goes_first_to_those_that_are_fixed(monkeypatch):
    def export():
        specs = reals(32), reals(32, 32, kind=sw.Public)
        return sw.compile(lambda x, w: w @ x + (MATRIX @ x) ** 2, *specs, backend="seal")._with_weights.executable

    whole = export()
    assert all(table.cached_rows == table.rows for table in whole.tables)
    fixed = [table for table in whole.tables if not table.late]
    budget = sum(8 * whole.parameters.ring_degree * (table.type.level + 1) * table.rows for table in fixed)
    monkeypatch.setattr(circuit, "ENCODING_BUDGET", budget)
    assert {(table.late, table.cached_rows / table.rows) for table in export().tables} == {(False, 1), (True, 0)}
