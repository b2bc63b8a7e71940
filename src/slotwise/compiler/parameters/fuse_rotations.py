"""Turns sums of rotations into `rlwe.rotate_sum`, and two folds into one of radix 4.

Both pay only on a library that hoists. There the rotations of a sum share one division by the special primes, and the
three of a radix-4 fold cost less than the two that they replace.

In a function that queries a table which the server keeps, it first moves some rescales.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TypeGuard

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter

from slotwise.compiler.costs.sketch import folds_by_four
from slotwise.compiler.ir.dialects import rlwe, slots
from slotwise.compiler.ir.dialects.interface import Interface, packed_functions
from slotwise.compiler.ir.dialects.rlwe_types import CiphertextType, state_of
from slotwise.compiler.ir.dialects.values import integer_array, to_integers
from slotwise.compiler.parameters.move_rescales import move_rescales
from slotwise.fhe.slot_rows import compose_shifts

_RADIX = 4
_MOST_TERMS = 32  # all are live at once

Term = tuple[SSAValue, int]


@dataclass(frozen=True)
class FuseRotations(ModulePass):
    name = "fuse-rotations"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for function in packed_functions(op, CiphertextType, "Run to-rlwe first."):
            move_rescales(function)
            fuse_rotations(function, 2 * Interface.of(function).slots)


def fuse_rotations(function: FuncOp, ring_degree: int) -> None:
    """Fuses the sums of rotations in place, and then merges pairs of folds where their keys are small."""
    count = Interface.of(function).slots
    for op in rlwe.encrypted_ops(function):
        if _is_sum(op) and not _is_inner(op):
            _fuse_sum(op)
    for op in rlwe.encrypted_ops(function):
        merges = folds_by_four(ring_degree, state_of(op.results[0]).level)
        if merges and is_fold(op) and is_fold(inner := op.sources[0].owner):
            _merge_folds(inner, op, count)


def defer_divisions(function: FuncOp) -> None:
    """Leaves each sum of rotations extended if only another one reads it. That then divides one part and not two."""
    for op in rlwe.encrypted_ops(function):
        users = {use.operation for use in op.results[0].uses}
        if len(users) == 1 and all(isinstance(each, rlwe.RotateSumOp) for each in (op, *users)):
            extended = state_of(op.results[0])._replace(extended=True)
            Rewriter.replace_value_with_new_type(op.results[0], CiphertextType(extended))


def _is_sum(op: Operation | None) -> bool:
    return isinstance(op, rlwe.AddOp) and not op.into and state_of(op.result).degree == 1


def _is_inner(op: Operation) -> bool:
    """Tells whether the op is a sum whose only use is in another sum."""
    return _is_sum(op) and _is_sum(op.results[0].get_user_of_unique_use())


def _fuse_sum(root: Operation) -> None:
    """Replaces a tree of additions, and the rotations that only it uses, with one `rlwe.rotate_sum`."""
    leaves, sums, stack = list[SSAValue](), [root], list(root.operands)
    while stack:
        if isinstance(op := (value := stack.pop()).owner, Operation) and _is_inner(op):
            sums.append(op)
            stack += op.operands
        else:
            leaves.append(value)
    # Rotations that are hoisted together stay together.
    used_once = {leaf for leaf in leaves if leaf.has_one_use()}
    owners = dict.fromkeys(leaf.owner for leaf in leaves)
    rotations = [op for op in owners if isinstance(op, rlwe.RotateOp) and used_once.issuperset(op.outputs)]
    if not rotations or len(leaves) > _MOST_TERMS:
        return
    terms: dict[SSAValue, Term] = {
        output: (op.input, shift)
        for op in rotations
        for output, shift in zip(op.outputs, to_integers(op.shifts), strict=True)
    }
    _replace_with_rotate_sum(root, [terms.get(leaf, (leaf, 0)) for leaf in reversed(leaves)], rotations[0])
    for op in (*sums[1:], *rotations):
        Rewriter.erase_op(op)


def is_fold(op: object) -> TypeGuard[rlwe.RotateSumOp]:
    """Tells whether the op is a *fold*: a sum of rotations of one ciphertext, such as `x + rotate(x, 4)`."""
    return isinstance(op, rlwe.RotateSumOp) and not op.into and len(set(op.inputs)) == 1


def _merge_folds(inner: Operation, outer: Operation, count: int) -> None:
    """Merges a fold of a fold into one. Shifts of (0, 2) and then (0, 1) become (0, 1, 2, 3)."""
    first, second = (to_integers(op.properties["shifts"]) for op in (inner, outer))
    alone = all(use.operation is outer for use in inner.results[0].uses)
    if alone and len(first) > 1 and len(first) * len(second) <= _RADIX:
        cycle = count // slots.rows_of(outer)
        _replace_with_rotate_sum(
            outer, [(inner.operands[0], compose_shifts(a, b, cycle)) for a in first for b in second], outer
        )
        Rewriter.erase_op(inner)


def _replace_with_rotate_sum(op: Operation, terms: list[Term], like: Operation) -> None:
    inputs, shifts = zip(*terms, strict=True)
    fused = rlwe.RotateSumOp.of(inputs, [state_of(op.results[0])], {"shifts": integer_array(shifts)}, like.location)
    fused.attributes |= like.attributes
    Rewriter.replace_op(op, fused)
