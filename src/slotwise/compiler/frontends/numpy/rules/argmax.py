"""Traces `argmax` and `argmin` as a tournament in which each round compares all pairs within its groups."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import numpy as np
from xdsl.dialects.builtin import i1

from slotwise.compiler.frontends.numpy.composite import DType, composes
from slotwise.compiler.frontends.numpy.rules.reductions import axes_of, merge_axes_last
from slotwise.compiler.frontends.numpy.traced import Traced
from slotwise.compiler.ir.dialects.nonlinear import AssumeOp, BeatsOp

# A comparison is deep, so rounds are few. Their pairs cost only slots.
_MOST_PAIRS, _MOST_FLOAT_PAIRS = 1 << 16, 1 << 18  # a second round of floats would bootstrap
_LEAST_GROUP = 16
_MOST_MULTIPLIED = 4  # comparisons of floats. A product of more needs each so flat that counting them is cheaper.


def _beats(a: Any, b: Any) -> Any:
    return a.from_bits(a.tape.elementwise(BeatsOp.name, [a.value, b.value], i1))


def _find_winners(groups: Any, largest: bool) -> Any:
    """Returns each group's winner, one-hot along the last axis.

    An element must beat all before it, and none after it may beat it. Each pair is compared twice, since a square of
    pairs is two broadcasts, and a triangle is hundreds of moves. Among many floats, the winner is the one whose losses
    add up to none, so a near tie of two losers cannot blur it.
    """
    wide = groups.astype(float if groups.dtype.kind == "f" else int)
    element, other = wide[..., None, :], wide[..., :, None]
    lead, is_later = element - other if largest else other - element, np.tri(groups.shape[-1], dtype=bool)
    if groups.dtype.kind != "f":
        return (lead + is_later > 0).all(-2)
    later_leads = _beats(lead * np.where(is_later, -1, 1), lead.lift(0.0))
    if len(is_later) <= _MOST_MULTIPLIED:
        return (later_leads ^ is_later).all(-2)
    losses = (later_leads * np.where(is_later, 1, -1)).sum(-2) + np.arange(len(is_later))
    return _beats(losses.lift(1), losses)


def _select_position(winners: Any, positions: Any, middle: int, may_have_none: bool) -> Any:
    """Returns the winner's position.

    Near ties among three floats may each go another way, and leave no winner. So the count of winners is made a part
    of the result, as a value that is assumed to be 1, and the compiler checks it with the other near ties.
    Positions count from the `middle`, which halves the factor on each winner's error.
    """
    if not (may_have_none and winners.secret):
        return (winners * positions).sum(-1)
    count = winners.sum(-1)
    checked = count.apply(AssumeOp.name, count.lift(1), count.lift(1))
    return (winners * (positions - middle - 1)).sum(-1) + checked + middle


def _arg_extreme(largest: bool, dtype: DType, a: Traced, axis: Any = None) -> Any:
    values: Any = merge_axes_last(a, axes_of(a, axis))
    positions: Any = a.lift(np.broadcast_to(np.arange(length := values.shape[-1]), values.shape))
    most_pairs = _MOST_FLOAT_PAIRS if a.dtype.kind == "f" else _MOST_PAIRS
    while (count := values.shape[-1]) > 1:
        rounds = math.ceil(math.log(count, max(_LEAST_GROUP, most_pairs // values.size)) - 1e-9)
        size = math.ceil(count ** (1 / rounds) - 1e-9)
        # The last group is filled with copies of the last element, which wins its ties with them.
        members = np.minimum(np.arange(-(-count // size) * size), count - 1).reshape(-1, size)
        values, positions = values[..., members], positions[..., members]
        winners = _find_winners(values, largest)
        positions = _select_position(winners, positions, length // 2, a.dtype.kind == "f" and size > 2)
        # For integers, an extreme keeps the proven range, which a sum would widen.
        # A public float may be infinite, and its product with a zero would be NaN.
        takes_sum = a.dtype.kind == "f" and (a.tape.is_finite or a.secret)
        values = (winners * values).sum(-1) if takes_sum else (np.max if largest else np.min)(values, -1)
    # The range analysis cannot know that there is only one winner.
    ends = (a.lift(end) for end in (0, length - 1))
    return positions.apply(AssumeOp.name, *ends) if positions.secret else positions


composes(np.argmax, np.nanargmax)(partial(_arg_extreme, True))
composes(np.argmin, np.nanargmin)(partial(_arg_extreme, False))
