"""Adds up all the elements of some packed tensors into one slot, wherever their layouts have put them.

A witness for a whole call is such a total. Written as sums of tensors, it would make the layout search bring its terms
into one layout, or give up layouts that suit the program itself.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from xdsl.dialects.builtin import f64

from slotwise.base.arrays import Array
from slotwise.compiler.ir.building.folding import constant_op
from slotwise.compiler.ir.dialects import slots
from slotwise.compiler.ir.dialects.values import shaped_type
from slotwise.compiler.layout.linear_kernel import mark_fold_sources
from slotwise.compiler.layout.result_placement import varying_bits
from slotwise.compiler.layout.routes import bits_of
from slotwise.compiler.pack.slot_builder import SlotBuilder, Vector
from slotwise.fhe.layout import Layout
from slotwise.fhe.packing import repeat_period

_LEAST_PERIOD = 8  # a number that filled all slots would wrap unseen. Beside zeros it garbles them.


class _Fold(NamedTuple):
    """Rotations by these shifts, each added in turn, bring a ciphertext's elements together in slot `start`."""

    start: int
    shifts: tuple[int, ...]


def emit_total(
    builder: SlotBuilder, terms: Sequence[tuple[Layout, dict[int, Vector]]], factor: float
) -> tuple[Layout, Vector]:
    """Returns `factor` times the total, with zeros in the rest of its period. The last term should be the deepest."""
    groups: dict[_Fold, Vector] = {}
    period, last = _LEAST_PERIOD, builder.zero
    for layout, vectors in terms:
        first_copies = Layout.of(layout.shape, layout.positions())
        for number, held in replace(first_copies, period=layout.period).index(builder.count).items():
            fold, last = _plan_fold(builder, vectors[number], held >= 0)
            groups[fold], period = builder.add(groups.get(fold, builder.zero), last), max(period, len(held))
    total, weight = builder.zero, builder.emit(constant_op(np.asarray([factor]), shaped_type((1,), f64)))
    for fold, vector in groups.items():
        if len(groups) > 1 and last.value and vector is not last:
            # Adding nothing drops the vector to the last term's level, where its rotations cost least.
            vector = builder.add(vector, Vector(builder.emit(slots.MulIntegerOp(last.value, 0)), builder.zero.support))
        for shift in fold.shifts:
            vector = builder.add(vector, builder.rotate(vector, shift))
        selected = builder.mul_public(builder.rotate(vector, fold.start), weight, np.where(np.arange(period), -1, 0))
        total = builder.add(total, selected)
    return replace(Layout.row_major(()), period=period), total


def _plan_fold(builder: SlotBuilder, vector: Vector, used: Array) -> tuple[_Fold, Vector]:
    """Returns the fold for the used slots of a period, and the vector, masked if the fold would take in junk."""
    places = np.flatnonzero(used)
    fold = _Fold(int(places[0]), bits_of(varying_bits(places)))
    reached = mark_fold_sources(np.arange(len(used)) == fold.start, fold.shifts)
    if (vector.support & repeat_period(reached & ~used, builder.count)).any():
        vector = builder.mul_public(vector, None, np.where(used, 0, -1))
    return fold, vector
