"""Runs straight-line code over values of any kind: arrays, intervals, noise or real ciphertexts."""

from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

from xdsl.ir import Operation, SSAValue

from slotwise.compiler.ir.dialects.rlwe import InPlaceOp

T = TypeVar("T")


class LazyValues(dict[SSAValue, T]):
    """Values that are made when they are first read, so that inputs and tables take memory only while they are live."""

    def __init__(self, make: Callable[[SSAValue], T]) -> None:
        self._make = make

    def __missing__(self, value: SSAValue) -> T:
        return self.setdefault(value, self._make(value))


def sources_of(op: Operation) -> Sequence[SSAValue]:
    """Returns the operands that the op reads. A destination is only storage, and has no value to read."""
    return op.sources if isinstance(op, InPlaceOp) else op.operands


def walk(
    ops: Sequence[Operation],
    values: dict[SSAValue, T],
    step: Callable[[Operation, list[T]], Sequence[T]],
    wanted: Iterable[SSAValue],
    sources: Callable[[Operation], Sequence[SSAValue]] = sources_of,
) -> list[T]:
    """Applies `step` to each op and its operands' values, and returns the values of `wanted`.

    A value leaves `values` after its last use, so memory follows what is live and not the program's length.
    """
    wanted = list(wanted)
    last_use = {
        operand: op for op in ops for inner in (op.walk() if op.regions else (op,)) for operand in sources(inner)
    }
    dying: dict[Operation, list[SSAValue]] = {}
    for value in last_use.keys() - wanted:
        dying.setdefault(last_use[value], []).append(value)
    for op in ops:
        values.update(zip(op.results, step(op, [values[operand] for operand in sources(op)]), strict=True))
        for value in dying.get(op, ()):
            values.pop(value, None)
    return [values[value] for value in wanted]
