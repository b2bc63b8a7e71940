"""Computes a sum or a product of n elements of one tensor, or of n rotations of it, with log n rotations.

Elements that it misses are masked, and rotations that a sum misses are subtracted. Those that it repeats are combined
again. A reduction that would gain nothing stays as it is. In a function with restricted values, only those count.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import InsertPoint, Rewriter

from slotwise.base.arrays import Array, element_numbers
from slotwise.compiler.analysis.restriction import restricted_values
from slotwise.compiler.analysis.rotation_analysis import PartialReduction, Reduction, find_reductions
from slotwise.compiler.ir.building.builder import TensorBuilder
from slotwise.compiler.ir.building.folding import remove_dead
from slotwise.compiler.ir.building.rotation_builder import RotationBuilder
from slotwise.compiler.ir.dialects.functions import functions
from slotwise.compiler.ir.dialects.values import element_of, location_of, shape_of
from slotwise.fhe.layout import Layout, power_of_two

_MAX_SINGLE_ROTATIONS = 8  # more are cheaper as a contract, by baby and giant steps
_MAX_CONTRACTED_TERMS = 1 << 22
_MIN_SLOTS = 1024  # a vector up to this long is in one ciphertext, where it can rotate without masks


@dataclass(frozen=True)
class RotateAndReduce(ModulePass):
    name = "rotate-and-reduce"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for function in functions(op):
            restricted = restricted_values(function)
            blocks = [block for inner in function.walk() for region in inner.regions for block in region.blocks]
            # Later roots go first, since their parts may name the earlier ones.
            found = [each for block in blocks for each in find_reductions(block) if each.size > 2]
            for reduction in reversed(found):
                if reduction.root in restricted or not restricted:
                    _ReductionRewriter(reduction).run()
            remove_dead(function.body.block)


class _ReductionRewriter:
    def __init__(self, reduction: Reduction) -> None:
        self.reduction, self.kind = reduction, reduction.kind
        self.builder = TensorBuilder(Block(), ())
        self.mover = RotationBuilder(self.builder)
        self.is_profitable = False

    def run(self) -> None:
        root, builder = self.reduction.root, self.builder
        assert isinstance(root.owner, Operation)
        builder.location = location_of(root.owner)
        terms = [term for part in self.reduction.parts.values() for term in self._emit_terms(part)]
        if not self.is_profitable:
            builder.block.erase(safe_erase=False)
            return
        if self.kind == "add":
            result = builder.constant(np.zeros(shape_of(root.type)), element_of(root.type))
            for value, sign in sorted(terms, key=lambda term: -term[1]):
                result = builder.arithmetic("add" if sign > 0 else "sub", result, value)
        else:
            # The reduced factors are the deepest, so they come last.
            result = self.mover.chain("mul", [value for value, sign in sorted(terms, key=lambda term: term[1])])
        Rewriter.inline_block(builder.block, InsertPoint.before(root.owner))
        root.replace_all_uses_with(result)

    def _emit_terms(self, part: PartialReduction) -> Iterator[tuple[SSAValue, int]]:
        """Yields values with their signs, which is 2 for one that is reduced. Each layer has an index once at most."""
        if not part.extracts and (contracted := self._emit_contract(part)):
            yield contracted, 2
            return
        reduce_layer = self._reduce_extractions if part.extracts else self._reduce_rotations
        layers: dict[tuple[int, ...], list[tuple[SSAValue, int]]] = {}
        for sign in (1, -1):
            for times in range(max(sign * count for count in part.indices.values())):
                layer = tuple(sorted(index for index, count in part.indices.items() if sign * count > times))
                if layer not in layers:
                    layers[layer] = reduce_layer(part.source, np.array(layer))
                yield from ((value, sign * term_sign) for value, term_sign in layers[layer])

    def _reduce_extractions(self, source: SSAValue, indices: Array) -> list[tuple[SSAValue, int]]:
        """Combines the source's elements at these indices.

        Each axis is padded to a power of two. Folds then run along the bits in which the places differ.
        """
        layout = Layout.row_major(shape_of(source.type))
        places = layout.positions().ravel()
        first = int(places[indices[0]])
        bits = int(np.bitwise_or.reduce(places[indices] - first))
        if bits.bit_count() >= len(indices) - 1:
            return [(self.mover.extract(source, index), 1) for index in indices.tolist()]
        index = np.full(layout.period, -1)
        index[places] = np.arange(len(places))
        index[(np.arange(layout.period) - first) % layout.period & ~bits == 0] = -1
        index[places[indices]] = indices
        shifts = [1 << bit for bit in reversed(range(bits.bit_length())) if bits >> bit & 1]
        return [(self.mover.extract(self._rotate_and_combine(source, index, shifts), first), 2)]

    def _reduce_rotations(self, source: SSAValue, shifts: Array) -> list[tuple[SSAValue, int]]:
        shape = shape_of(source.type)
        if not shape or (missing := self._find_missing_shifts(shape[-1], shifts)) is None:
            return [(self.mover.rotate(source, shift) if shift else source, 1) for shift in shifts.tolist()]
        count = len(shifts) + len(missing)
        stride = shape[-1] // count
        rows = element_numbers((*shape[:-1], count, stride))
        padding = [(0, 0)] * (len(shape) - 1) + [(0, power_of_two(count) - count), (0, 0)]
        index = np.pad(rows, padding, constant_values=-1)
        steps = [stride << bit for bit in reversed(range((count - 1).bit_length()))]
        total = self._rotate_and_combine(source, index.reshape(*shape[:-1], -1), steps)
        if len(shape) > 1 or shape[-1] != power_of_two(shape[-1]) or shape[-1] > _MIN_SLOTS:
            # Only the first copy of each total is read, so that no rotation has to wrap around.
            first = element_numbers(index.shape)[..., :1, :]
            total = self.builder.gather([total], np.broadcast_to(first, rows.shape).reshape(shape))
        subtracted = [(self.mover.rotate(source, shift), -1) for shift in missing]
        return [(self.mover.rotate(total, int(shifts[0]) % stride), 2), *subtracted]

    def _find_missing_shifts(self, length: int, shifts: Array) -> list[int] | None:
        """Returns what the shifts lack of going all the way round in even steps, if it is cheaper to do that."""
        stride = math.gcd(length, *(shifts - shifts[0]).tolist())
        missing = sorted(set(range(shifts[0] % stride, length, stride)).difference(shifts.tolist()))
        cost = (length // stride - 1).bit_length() + bool(shifts[0] % stride) + sum(map(bool, missing))
        max_cost = min(int(np.count_nonzero(shifts)) - 1, max(cost - len(missing), 2 * math.sqrt(len(shifts))))
        return missing if cost <= max_cost and not (missing and self.kind == "mul") else None

    def _emit_contract(self, part: PartialReduction) -> SSAValue | None:
        """Emits a sum of many rotations that make no full turn as one contract.

        Returns None for any other reduction.
        """
        counts = {shift: count for shift, count in part.indices.items() if count}
        shape, shifts = shape_of(part.source.type), np.array(sorted(counts))
        if self.kind != "add" or np.count_nonzero(shifts) <= _MAX_SINGLE_ROTATIONS:
            return None
        is_full_turn = min(counts.values()) > 0 and self._find_missing_shifts(shape[-1], shifts) is not None
        if is_full_turn or math.prod(shape) * len(shifts) > _MAX_CONTRACTED_TERMS:
            return None
        self.is_profitable = True
        windows = element_numbers(shape)[..., (np.arange(shape[-1])[:, None] + shifts) % shape[-1]]
        weights = np.array([counts[shift] for shift in shifts.tolist()])
        factors = [
            self.builder.gather([part.source], windows),
            self.builder.constant(weights, element_of(part.source.type)),
        ]
        return self.builder.contract(factors, [range(len(shape) + 1), [len(shape)]], range(len(shape)))

    def _rotate_and_combine(self, source: SSAValue, index: Array, shifts: list[int]) -> SSAValue:
        """Gathers, with the neutral element for -1, and then combines that with each rotation of itself in turn."""
        self.is_profitable, builder = True, self.builder
        neutral = builder.constant(np.asarray(int(self.kind == "mul")), element_of(source.type))
        value = builder.gather([source, neutral], np.where(index < 0, math.prod(shape_of(source.type)), index))
        for shift in shifts:
            value = builder.arithmetic(self.kind, value, self.mover.rotate(value, shift))
        return value
