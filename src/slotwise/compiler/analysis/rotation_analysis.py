"""The rotation analysis: finds, for each sum and product, which elements of which tensors it combines.

An extraction visits one index of its tensor. A rotation visits one shift, and a tensor that is used as it is visits
shift 0. A walk forward joins the operands of additions, or of products, tensor by tensor. Anything else starts afresh,
as a tensor of its own: the product of two tensors, say, or a partial result that is moved or has a second use.

Two walks backward then nest those partial results in the one reduction that reads them. The first takes those that are
read once, as in Horner's rule, and the second those of one tensor that are read at several places. With
`pair = a + rotate(a, 1)`, the sum `pair + rotate(pair, 2)` visits shifts 0 and 2 of `pair`, and so 0 to 3 of `a`.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from xdsl.dialects import tensor
from xdsl.ir import Block, Operation, SSAValue

from slotwise.compiler.ir.building.folding import constant_of
from slotwise.compiler.ir.dialects.tensor_ext import RotateOp
from slotwise.compiler.ir.dialects.values import shape_of

_KINDS = {f"arith.{kind}{type}": "mul" if kind == "mul" else "add" for kind in ("add", "sub", "mul") for type in "if"}
_MAX_NESTED_TERMS = 1 << 16  # that one partial result may expand to


@dataclass(eq=False)
class PartialReduction:
    """The terms of a reduction that come from one tensor."""

    source: SSAValue
    extracts: bool  # whether its indices are row-major numbers of elements, and not shifts along the last axis
    indices: Counter[int] = field(default_factory=Counter)  # how often each is seen. A subtraction counts -1.


@dataclass(eq=False)
class Reduction:
    """A sum or a product of many terms: `root` combines the parts, of which each source has one."""

    root: SSAValue
    kind: str  # "add" or "mul"
    parts: dict[SSAValue, PartialReduction] = field(default_factory=dict)
    size: int = 0  # the number of terms that went into it

    def visit(self, source: SSAValue, extracts: bool, index: int, count: int) -> None:
        self.parts.setdefault(source, PartialReduction(source, extracts)).indices[index] += count
        self.size += 1

    def join(self, other: Reduction, sign: int) -> None:
        for part in other.parts.values():
            for index, count in part.indices.items():
                self.visit(part.source, part.extracts, index, sign * count)

    def expand(self, inner: Reduction) -> None:
        """Replaces each visit to the root of a reduction of tensors with visits to the terms of that."""
        outer, length = self.parts.pop(inner.root), shape_of(inner.root.type)[-1]
        for part in inner.parts.values():
            for shift, count in part.indices.items():
                for index, times in outer.indices.items():
                    self.visit(part.source, outer.extracts, _shift_index(index, shift, length), times * count)


@dataclass(frozen=True)
class Nest:
    """A reduction, and the smaller ones that compute the same value together. One that is as written has none."""

    whole: Reduction
    inner: list[Nest] = field(default_factory=list)


class _Visit(NamedTuple):
    source: SSAValue
    extracts: bool = False
    at: int = 0


def find_nests(block: Block, restricted: Collection[SSAValue]) -> list[Nest]:
    """Returns the block's sums and products, each in one nest. If any values are restricted, only those count."""
    visits: dict[SSAValue, _Visit] = {}
    for op in block.ops:
        if visit := _trace_move(op, visits):
            visits[op.results[0]] = visit
    reductions = [each for each in _find_reductions(block, visits) if each.root in restricted or not restricted]
    inside = {op for op in block.ops if op.name in _KINDS or (op.results and op.results[0] in visits)}
    used_elsewhere = {
        visits.get(value, _Visit(value)).source
        for value in (*visits, *(each.root for each in reductions))
        if any(use.operation not in inside for use in value.uses)
    }
    chains = _nest_reductions([*map(Nest, reductions)], used_elsewhere, ())
    return _nest_reductions(chains, used_elsewhere, _find_roots_of_one_tensor(reductions))


def _nest_reductions(nests: list[Nest], kept: Collection[SSAValue], shareable: Collection[SSAValue]) -> list[Nest]:
    """Moves each nest into the one reduction that reads it. That may visit a shareable root at several indices."""
    outers: list[Nest] = []
    readers: defaultdict[SSAValue, dict[Reduction, Nest]] = defaultdict(dict)
    for nest in reversed(nests):
        reduction, root, found = nest.whole, nest.whole.root, list(readers[nest.whole.root].values())
        if len(found) == 1 and root not in kept and _can_expand(found[0].whole, reduction, root in shareable):
            (outer := found[0]).whole.expand(reduction)
        else:
            outers.append(outer := Nest(Reduction(root, reduction.kind)))
            outer.whole.join(reduction, 1)
        outer.inner.append(nest)
        for source in reduction.parts:
            readers[source][outer.whole] = outer
    return [outer if len(outer.inner) > 1 else outer.inner[0] for outer in reversed(outers)]


def _can_expand(outer: Reduction, inner: Reduction, is_shareable: bool) -> bool:
    """Tells whether the inner reduction's terms should stand for it in the outer.

    They should not if that multiplies the work: `a + b` is better summed once than `a` and `b` each, and the counts of
    a value that is doubled again and again grow exponentially.
    """
    counts = outer.parts[inner.root].indices.values()
    if outer.kind != inner.kind or not shape_of(inner.root.type) or max(map(abs, counts)) > 1:
        return False
    return len(counts) == 1 or (is_shareable and len(counts) * inner.size <= _MAX_NESTED_TERMS)


def _find_roots_of_one_tensor(reductions: list[Reduction]) -> set[SSAValue]:
    """Returns the roots whose terms all come from one tensor, directly or through reductions of the same kind."""
    origins: dict[tuple[SSAValue, str], SSAValue] = {}
    for each in reductions:
        if len(found := {origins.get((source, each.kind), source) for source in each.parts}) == 1:
            origins[each.root, each.kind] = found.pop()
    return {root for root, _ in origins}


def _find_reductions(block: Block, visits: Mapping[SSAValue, _Visit]) -> list[Reduction]:
    """Returns the block's sums and products that are not just an operand of a longer one, in order."""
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
                reduction.visit(*visits.get(operand, _Visit(operand)), sign)
        for other, sign in inner:
            # The longer one is extended in place, or a chain would take quadratic time.
            if sign > 0 and other.size > reduction.size:
                reduction, other = other, reduction
            reduction.join(other, sign)
        reduction.root = op.results[0]
        found[reduction.root] = reduction
    return list(found.values())


def _trace_move(op: Operation, visits: Mapping[SSAValue, _Visit]) -> _Visit | None:
    """Returns what a rotation or an extraction visits, through the rotations before it, if that is known."""
    if not isinstance(op, RotateOp | tensor.ExtractOp) or not (shape := shape_of(op.tensor.type)):
        return None
    numbers = [int(number) for each in op.operands[1:] if (number := constant_of(each)) is not None]
    source, _, shift = visits.get(op.tensor, _Visit(op.tensor))
    if isinstance(op, RotateOp):
        return _Visit(source, False, (shift + numbers[0]) % shape[-1]) if numbers else None
    if len(numbers) != len(shape) or not all(0 <= at < size for at, size in zip(numbers, shape, strict=True)):
        return None
    return _Visit(source, True, _shift_index(int(np.ravel_multi_index(numbers, shape)), shift, shape[-1]))


def _shift_index(index: int, shift: int, length: int) -> int:
    """Returns the element that a rotation of rows of this length brings to a row-major index."""
    return index - index % length + (index + shift) % length
