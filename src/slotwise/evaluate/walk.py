"""Runs straight-line code over values of any kind: arrays, intervals, noise or real ciphertexts."""

from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

from xdsl.ir import Operation, SSAValue

T = TypeVar("T")


def walk(
    ops: Sequence[Operation],
    values: dict[SSAValue, T],
    step: Callable[[Operation, list[T]], Sequence[T]],
    wanted: Iterable[SSAValue],
) -> list[T]:
    """Applies `step` to each op and its operands' values, and returns the values of `wanted`.

    A value leaves `values` after its last use, so memory follows what is live and not the program's length.
    """
    wanted = list(wanted)
    last_use = {operand: op for op in ops for inner in op.walk() for operand in inner.operands}
    dying: dict[Operation, list[SSAValue]] = {}
    for value in last_use.keys() - wanted:
        dying.setdefault(last_use[value], []).append(value)
    for op in ops:
        values.update(zip(op.results, step(op, [values[operand] for operand in op.operands]), strict=True))
        for value in dying.get(op, ()):
            values.pop(value, None)
    return [values[value] for value in wanted]
