"""The rotation analysis: one walk that finds, for each sum and product, which elements of which tensors it combines.

An extraction visits one index of its tensor. A rotation visits one shift, and a tensor that is used as it is visits
shift 0. An addition or a product joins its operands' partial reductions, tensor by tensor. Anything else starts afresh,
as a tensor of its own: the product of two tensors, say, or a partial result that has a second use.
"""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field

import numpy as np
from xdsl.dialects import tensor
from xdsl.ir import Block, SSAValue

from slotwise.compiler.ir.building.folding import constant_of
from slotwise.compiler.ir.dialects.tensor_ext import RotateOp
from slotwise.compiler.ir.dialects.values import shape_of

_KINDS = {f"arith.{kind}{type}": "mul" if kind == "mul" else "add" for kind in ("add", "sub", "mul") for type in "if"}


@dataclass(eq=False)
class PartialReduction:
    source: SSAValue
    extracts: bool  # whether its indices are row-major numbers of elements, and not shifts along the last axis
    indices: Counter[int] = field(default_factory=Counter)  # how often each is seen. A subtraction counts -1.


@dataclass(eq=False)
class Reduction:
    """A sum or a product of many terms: `root` combines the parts."""

    root: SSAValue
    kind: str  # "add" or "mul"
    parts: dict[tuple[SSAValue, bool], PartialReduction] = field(default_factory=dict)
    size: int = 0  # the number of terms that went into it

    def visit(self, source: SSAValue, extracts: bool, index: int, count: int) -> None:
        part = self.parts.setdefault((source, extracts), PartialReduction(source, extracts))
        part.indices[index] += count
        self.size += 1

    def join(self, other: Reduction, sign: int) -> None:
        for part in other.parts.values():
            for index, count in part.indices.items():
                self.visit(part.source, part.extracts, index, sign * count)


def find_reductions(block: Block) -> list[Reduction]:
    """Returns the block's sums and products that are not part of a longer one, in order."""
    found: dict[SSAValue, Reduction] = {}
    for op in block.ops:
        if (kind := _KINDS.get(op.name)) is None:
            continue
        signs = (1, -1 if op.name.startswith("arith.sub") else 1)
        reduction, inner = Reduction(op.results[0], kind), []
        for operand, sign in zip(op.operands, signs, strict=True):
            if operand in found and found[operand].kind == kind and operand.has_one_use():
                inner.append((found.pop(operand), sign))
            else:
                reduction.visit(*_trace_to_source(operand), sign)
        for other, sign in inner:
            # The longer one is extended in place, or a chain would take quadratic time.
            if sign > 0 and other.size > reduction.size:
                reduction, other = other, reduction
            reduction.join(other, sign)
        reduction.root = op.results[0]
        found[reduction.root] = reduction
    return list(found.values())


def _trace_to_source(value: SSAValue) -> tuple[SSAValue, bool, int]:
    op, shift = value.owner, 0
    if isinstance(op, tensor.ExtractOp):
        shape = shape_of(op.tensor.type)
        indices = [index for each in op.indices if (index := constant_of(each)) is not None]
        all_known = len(indices) == len(shape)
        if shape and all_known and all(0 <= at < size for at, size in zip(indices, shape, strict=True)):
            return op.tensor, True, int(np.ravel_multi_index(indices, shape))
    while isinstance(op := value.owner, RotateOp) and (amount := constant_of(op.shift)) is not None:
        value, shift = op.tensor, (shift + int(amount)) % shape_of(value.type)[-1]
    return value, False, shift
