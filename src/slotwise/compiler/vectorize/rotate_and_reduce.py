"""Computes a sum or a product of n elements of one tensor, or of n rotations of it, with log n rotations.

The elements may lie at any stride. Partial results may be rotated and extended, as in Horner's rule, or be extracted
from. Elements that it misses are masked, and rotations that a sum misses are subtracted. Those that it repeats are
combined again. Reductions of one tensor share the rotations that they can. A reduction that would gain nothing stays
as it is. In a function with restricted values, only those count.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import InsertPoint, Rewriter

from slotwise.base.arrays import element_numbers
from slotwise.compiler.analysis.restriction import restricted_values
from slotwise.compiler.analysis.rotation_analysis import Nest, PartialReduction, Reduction, find_nests
from slotwise.compiler.ir.building.builder import TensorBuilder
from slotwise.compiler.ir.building.folding import remove_dead
from slotwise.compiler.ir.building.rotation_builder import RotationBuilder
from slotwise.compiler.ir.dialects.functions import functions
from slotwise.compiler.ir.dialects.values import element_of, location_of, shape_of
from slotwise.compiler.vectorize.reduction_plans import Plan, Term, plan_extractions, plan_rotations


@dataclass(frozen=True)
class RotateAndReduce(ModulePass):
    name = "rotate-and-reduce"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for function in functions(op):
            restricted = restricted_values(function)
            for block in [block for inner in function.walk() for region in inner.regions for block in region.blocks]:
                nests = [nest for nest in find_nests(block, restricted) if nest.whole.size > 2]
                rewrites = (each for nest in nests for each in _choose_rewrites(nest))
                chosen = {each.reduction.root.owner: each for each in rewrites if each.reduces}
                rewriter = _BlockRewriter()
                for root in [inner for inner in block.ops if inner in chosen]:
                    rewriter.rewrite(root, chosen[root])
            remove_dead(function.body.block)


@dataclass(frozen=True)
class _Rewrite:
    reduction: Reduction
    plans: Mapping[PartialReduction, Plan]

    @property
    def reduces(self) -> bool:
        return any(plan.reduces for plan in self.plans.values())


def _choose_rewrites(nest: Nest) -> list[_Rewrite]:
    """Returns the plan of the whole nest, or those of its inner reductions if they cost no more."""
    whole, inner = _plan_rewrite(nest.whole), [each for inside in nest.inner for each in _choose_rewrites(inside)]
    return [whole] if not inner or (whole.reduces and _price([whole]) < _price(inner)) else inner


def _plan_rewrite(reduction: Reduction) -> _Rewrite:
    parts, is_sum = reduction.parts.values(), reduction.kind == "add"
    lone = next((min(part.indices) for part in parts if part.extracts and len(part.indices) == 1), None)
    plans = {
        part: plan_extractions(shape_of(part.source.type), part.indices, lone)
        if part.extracts
        else plan_rotations(shape_of(part.source.type), part.indices, is_sum)
        for part in parts
    }
    return _Rewrite(reduction, plans)


def _price(rewrites: Sequence[_Rewrite]) -> int:
    """Counts rotations and masks. Elements that are extracted from different places take rotations to meet."""
    plans = [pair for each in rewrites for pair in each.plans.items()]
    moves = {(part.source, move) for part, plan in plans if not part.extracts for move in plan.list_last_moves()}
    places = [
        {term.at for part, plan in each.plans.items() if part.extracts for term in plan.terms} for each in rewrites
    ]
    return sum(plan.count_shared_steps() for _, plan in plans) + len(moves) + sum(len(at) - 1 for at in places if at)


class _BlockRewriter:
    """Rewrites the reductions of one block, first to last, so that each can use the rotations of those before."""

    def __init__(self) -> None:
        self.builder = TensorBuilder(Block(), ())
        self.rotations = RotationBuilder(self.builder)
        self._replaced: dict[SSAValue, SSAValue] = {}
        self._gathers: dict[tuple[SSAValue, int], SSAValue] = {}
        self._folds: dict[tuple[SSAValue, str, int], SSAValue] = {}

    def rewrite(self, root: Operation, rewrite: _Rewrite) -> None:
        builder, kind, old = self.builder, rewrite.reduction.kind, root.results[0]
        builder.block, builder.location = Block(), location_of(root)
        reduced: list[tuple[SSAValue, int]] = []
        singles: list[tuple[SSAValue, int]] = []
        for part, plan in rewrite.plans.items():
            source = self._replaced.get(part.source, part.source)
            if plan.weights:
                reduced.append((self._emit_contract(source, plan.weights), 1))
            for term in plan.terms:
                (reduced if term.folds else singles).append((self._emit_term(source, part, kind, term), term.sign))
        if kind == "add":
            result = builder.constant(np.zeros(shape_of(old.type)), element_of(old.type))
            for value, sign in sorted(reduced + singles, key=lambda term: -term[1]):
                result = builder.arithmetic("add" if sign > 0 else "sub", result, value)
        else:
            # The reduced factors are the deepest, so they come last.
            result = self.rotations.chain("mul", [value for value, _ in singles + reduced])
        Rewriter.inline_block(builder.block, InsertPoint.before(root))
        old.replace_all_uses_with(result)
        self._replaced[old] = result

    def _emit_term(self, value: SSAValue, part: PartialReduction, kind: str, term: Term) -> SSAValue:
        builder = self.builder
        if term.before is not None:
            if (gather := (value, id(term.before))) not in self._gathers:
                neutral = builder.constant(np.asarray(int(kind == "mul")), element_of(value.type))
                self._gathers[gather] = builder.gather([value, neutral], term.before)
            value = self._gathers[gather]
        for shift in term.folds:
            if (fold := (value, kind, shift)) not in self._folds:
                self._folds[fold] = builder.arithmetic(kind, value, self.rotations.rotate(value, shift))
            value = self._folds[fold]
        if term.after is not None:
            value = builder.gather([value], term.after)
        if part.extracts:
            return self.rotations.extract(value, term.at)
        return self.rotations.rotate(value, term.at) if term.at else value

    def _emit_contract(self, source: SSAValue, weights: Mapping[int, int]) -> SSAValue:
        shape, shifts = shape_of(source.type), np.array([*weights], np.int64)
        windows = element_numbers(shape)[..., (np.arange(shape[-1])[:, None] + shifts) % shape[-1]]
        factors = [
            self.builder.gather([source], windows),
            self.builder.constant(np.array([*weights.values()]), element_of(source.type)),
        ]
        return self.builder.contract(factors, [range(len(shape) + 1), [len(shape)]], range(len(shape)))
