"""Rewrites each maximum or minimum of many elements, which a frontend writes as a tournament, as one end of a sort.

A tournament takes a comparison's depth in each of its rounds. Ranks and counts take two comparisons in all.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from slotwise.base.arrays import Array, element_numbers
from slotwise.compiler.analysis.intervals import all_intervals
from slotwise.compiler.encode.argument_trails import Trails
from slotwise.compiler.encode.comparisons import CHOICES
from slotwise.compiler.ir.building.builder import TensorBuilder
from slotwise.compiler.ir.building.folding import remove_dead
from slotwise.compiler.ir.dialects.functions import only_generic, secret_values
from slotwise.compiler.ir.dialects.tensor_ext import GatherOp, SortOp
from slotwise.compiler.ir.dialects.values import is_float, location_of, shape_of
from slotwise.specs import Spec

_MOST_MEMBERS = 1 << 22  # of all the tournaments in one op


def replace_tournaments(function: FuncOp, specs: Sequence[Spec]) -> bool:
    """Replaces the tournaments with sorts, in place, and returns whether there were any.

    Computed floats keep theirs. A near tie does a maximum of two no harm, while ranks would refuse some.
    """
    block, secrets = only_generic(function).body.block, secret_values(function)
    trails, builder = Trails(secrets, all_intervals(function, specs)), TensorBuilder(Block(), secrets)
    found, rounds = [], set[Operation]()
    for op in reversed(block.ops):
        if op.name in CHOICES and len(op.operands) == 2 and op.results[0] in secrets and op not in rounds:
            source, members, ops = _list_members(op, trails)
            is_exact = not is_float(source.type) or (
                isinstance(trails.find_root(source).owner, Block) and trails.follow(source).sign
            )
            if len(ops) > 1 and is_exact and trails.is_read_as_it_is(source, op):
                found.append((op, source, members))
                rounds.update(ops)
    for op, source, members in found:
        builder.block, builder.location = Block(), location_of(op)
        ordered = builder.append(SortOp(builder.gather([source], members), indices=False))
        end = element_numbers(members.shape)[..., -1 if CHOICES[op.name] == "gt" else 0]
        op.results[0].replace_all_uses_with(builder.gather([ordered], np.asarray(end), op.results[0].type))
        Rewriter.inline_block(builder.block, InsertPoint.before(op))
    remove_dead(block)
    return bool(found)


def _list_members(last: Operation, trails: Trails) -> tuple[SSAValue, Array, list[Operation]]:
    """Returns what the first round reads, its elements in each tournament along a last axis, and the rounds."""
    value: SSAValue = last.results[0]
    rounds: list[Operation] = []
    members = element_numbers(shape_of(value.type))[..., None]
    while isinstance(op := value.owner, Operation) and op.name == last.name and members.size <= _MOST_MEMBERS:
        (source, left), (other, right) = (_read_through(each, members, trails) for each in op.operands)
        if source is not other:
            break
        both = np.concatenate([left, right], axis=-1)
        _, firsts = np.unique(both.reshape(-1, both.shape[-1]), axis=1, return_index=True)
        value, members, rounds = source, both[..., firsts], [*rounds, op]
    return value, members, rounds


def _read_through(value: SSAValue, index: Array, trails: Trails) -> tuple[SSAValue, Array]:
    while isinstance(op := (value := trails.skip_wrap(value)).owner, GatherOp) and op.is_selection:
        value, index = op.sources[0], op.index.ravel()[index]
    return value, index
