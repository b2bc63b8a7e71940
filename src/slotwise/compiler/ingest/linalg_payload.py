"""Turns the scalar body of a `linalg` op into ops on whole tensors.

Each scalar becomes a tensor over just the loops that it depends on. So a sum of products becomes one `contract` of its
two factors, and the full iteration space is built only for a body that needs it.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from xdsl.dialects import arith, tensor
from xdsl.dialects.builtin import IndexType
from xdsl.ir import Block, Operation, SSAValue

from slotwise.base.arrays import Array, Shape, element_numbers
from slotwise.compiler.ingest.static_indices import index_outside_error, require_static
from slotwise.compiler.ir.building.builder import TensorBuilder
from slotwise.compiler.ir.dialects import linalg
from slotwise.compiler.ir.dialects.arith import MULTIPLICATIONS
from slotwise.compiler.ir.dialects.control import IndexOp, evaluate_index
from slotwise.compiler.ir.dialects.functions import locate_errors_at, terminator
from slotwise.compiler.ir.dialects.syntax import SEE_SUPPORTED
from slotwise.compiler.ir.dialects.values import element_of, shape_of, to_array
from slotwise.compiler.ir.evaluate.elementwise import is_elementwise
from slotwise.errors import UnsupportedError

_SUMS = ("arith.addi", "arith.addf", "arith.subi", "arith.subf")
_ASSOCIATIVE = (
    *MULTIPLICATIONS,
    *(f"arith.{end}{kind}" for end in ("max", "min") for kind in ("si", "ui", "imumf", "numf")),
    *(f"arith.{name}" for name in ("andi", "ori", "xori")),
)


@dataclass(frozen=True)
class LoopTensor:
    """A scalar of the body at every point: a tensor with one axis for each of `loops`, which are in order."""

    value: SSAValue
    loops: tuple[int, ...]


class BodyVectorizer:
    """Vectorises the values of a block on demand. `outer` gives the lowered form of a value from outside it."""

    def __init__(
        self, builder: TensorBuilder, block: Block, sizes: Shape, outer: Callable[[SSAValue], SSAValue]
    ) -> None:
        self.builder, self.block, self.sizes, self.outer = builder, block, sizes, outer
        self.tensors: dict[SSAValue, LoopTensor] = {}

    def counter(self, loop: int) -> LoopTensor:
        return LoopTensor(self.builder.constant(np.arange(self.sizes[loop]), IndexType()), (loop,))

    def read(self, source: SSAValue, indices: Sequence[Array]) -> LoopTensor:
        """Returns the elements of a tensor at indices that broadcast over the iteration space."""
        shape = shape_of(source.type)
        if any(index.min() < 0 or index.max() >= size for index, size in zip(indices, shape, strict=True)):
            raise index_outside_error(shape)
        numbers = np.asarray(element_numbers(shape)[tuple(indices)])
        loops = tuple(loop for loop, size in enumerate(numbers.shape) if size > 1)
        return LoopTensor(self.builder.gather([source], numbers.squeeze()), loops)

    def broadcast(self, scalar: LoopTensor, loops: Sequence[int]) -> SSAValue:
        """Returns the scalar as a tensor over more loops."""
        shape = [self.sizes[loop] if loop in scalar.loops else 1 for loop in loops]
        index = np.broadcast_to(element_numbers(tuple(shape)), [self.sizes[loop] for loop in loops])
        return self.builder.gather([scalar.value], index)

    def apply(self, op: Operation, operands: Sequence[LoopTensor]) -> LoopTensor:
        loops = _union_of_loops(operands)
        tensors = [self.broadcast(operand, loops) for operand in operands]
        return LoopTensor(
            self.builder.elementwise(op.name, tensors, element_of(op.results[0].type), op.properties), loops
        )

    def vectorize(self, value: SSAValue) -> LoopTensor:
        needed = {value}
        for op in reversed(self.block.ops):
            if needed.intersection(op.results) - self.tensors.keys():
                needed.update(op.operands)
        for op in self.block.ops:
            if needed.intersection(op.results) - self.tensors.keys():
                with locate_errors_at(op):
                    self.tensors[op.results[0]] = self._vectorize_op(op)
        return self._look_up(value)

    def _look_up(self, value: SSAValue) -> LoopTensor:
        return self.tensors.get(value) or LoopTensor(self.outer(value), ())

    def _vectorize_op(self, op: Operation) -> LoopTensor:
        if is_elementwise(op):
            return self.apply(op, [self._look_up(operand) for operand in op.operands])
        if isinstance(op, arith.ConstantOp):
            return LoopTensor(self.builder.constant(to_array(op.value), element_of(op.result.type)), ())
        if isinstance(op, linalg.IndexOp) and op.dim.value.data < len(self.sizes):
            return self.counter(op.dim.value.data)
        if isinstance(op, IndexOp):
            loops = _union_of_loops(scalars := [self._look_up(operand) for operand in op.operands])
            numbers = evaluate_index(op, [require_static(self.broadcast(scalar, loops)) for scalar in scalars])
            shape = [self.sizes[loop] for loop in loops]
            return LoopTensor(self.builder.constant(np.broadcast_to(numbers, shape), IndexType()), loops)
        if isinstance(op, tensor.ExtractOp):
            indices = [self._look_up(index) for index in op.indices]
            shapes = [[size if loop in index.loops else 1 for loop, size in enumerate(self.sizes)] for index in indices]
            values = [require_static(index.value).reshape(shape) for index, shape in zip(indices, shapes, strict=True)]
            return self.read(self._look_up(op.tensor).value, values)
        raise UnsupportedError(f"{op.name} is not supported in this body", SEE_SUPPORTED)


def lower_structured(
    builder: TensorBuilder, op: linalg.StructuredOp, outer: Callable[[SSAValue], SSAValue]
) -> list[SSAValue]:
    block = op.payload()
    body = BodyVectorizer(builder, block, op.sizes(), outer)
    for number, (argument, operand) in enumerate(zip(block.args, op.operands, strict=False)):
        if argument.first_use:
            body.tensors[argument] = body.read(outer(operand), op.indices(number))
    results = []
    for number, yielded in enumerate(terminator(block).operands, len(op.inputs)):
        init = outer(op.operands[number])
        written = np.asarray(element_numbers(shape_of(init.type))[op.indices(number)])
        kept = [loop for loop, size in enumerate(written.shape) if size > 1]
        summed = [loop for loop, size in enumerate(body.sizes) if size > 1 and loop not in kept]
        scalar = (
            _lower_reduction(body, block.args[number], yielded, kept, summed) if summed else body.vectorize(yielded)
        )
        results.append(_scatter(builder, body.broadcast(scalar, sorted({*kept, *scalar.loops})), written, init))
    return results


def _lower_reduction(
    body: BodyVectorizer, total: SSAValue, yielded: SSAValue, kept: list[int], summed: list[int]
) -> LoopTensor:
    """Lowers a body that combines terms into its running `total`, and returns the result."""
    steps = _match_accumulation(total, yielded)
    names = {op.name for op, _ in steps}
    if not steps or not (names <= set(_SUMS) or (len(names) == 1 and names <= set(_ASSOCIATIVE))):
        raise UnsupportedError(
            "this reduction is not a sum, a product, a maximum or a minimum",
            "Use the running value once, as an operand of one of those.",
        )
    result = body.vectorize(total)
    for op, term in steps:
        factors = [body.vectorize(value) for value in (_factors_of(term, body.block) if op.name in _SUMS else [term])]
        if missing := set(summed).difference(_union_of_loops(factors)):
            loops = tuple(sorted(missing.union(factors[0].loops)))
            factors[0] = LoopTensor(body.broadcast(factors[0], loops), loops)
        left = tuple(loop for loop in _union_of_loops(factors) if loop in kept or body.sizes[loop] == 1)
        if op.name in _SUMS:
            value = body.builder.contract([f.value for f in factors], [f.loops for f in factors], left)
        else:
            value = body.builder.reduce(op.name, factors[0].value, [factors[0].loops.index(loop) for loop in summed])
        result = body.apply(op, [result, LoopTensor(value, left)])
    return result


def _factors_of(term: SSAValue, block: Block) -> Sequence[SSAValue]:
    op = term.owner
    return op.operands if isinstance(op, Operation) and op.name in MULTIPLICATIONS and op.parent is block else [term]


def _match_accumulation(total: SSAValue, yielded: SSAValue) -> list[tuple[Operation, SSAValue]]:
    """Returns the ops that lead from the running value to the yielded one, each with its other operand.

    The list is empty if anything else reads the running value on the way.
    """
    steps: list[tuple[Operation, SSAValue]] = []
    while (use := total.get_unique_use()) is not None:
        op = use.operation
        if total is yielded:
            return steps
        if len(op.operands) != 2 or len(op.results) != 1 or (op.name.startswith("arith.sub") and use.index):
            break
        steps.append((op, op.operands[1 - use.index]))
        total = op.results[0]
    return []


def _scatter(builder: TensorBuilder, values: SSAValue, written: Array, init: SSAValue) -> SSAValue:
    """Returns `init`, with the elements numbered `written` replaced by `values`."""
    if len(np.unique(written)) != written.size:
        raise UnsupportedError("two points of the parallel loops write one element", "Make the output map one-to-one.")
    index = element_numbers(shape_of(init.type), written.size)
    index.flat[written.ravel()] = np.arange(written.size)
    return builder.gather([values, init], index)


def _union_of_loops(scalars: Sequence[LoopTensor]) -> tuple[int, ...]:
    return tuple(sorted({loop for scalar in scalars for loop in scalar.loops}))
