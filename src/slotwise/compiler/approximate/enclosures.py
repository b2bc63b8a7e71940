"""Takes a curve and some intervals, its *cells*, and returns bounds that hold throughout each.

Cells on which the bounds are too loose are subdivided, within a fixed amount of work. If that runs out, the bounds are
loose but still true.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from slotwise.base.arrays import Array
from slotwise.compiler.approximate import taylor
from slotwise.compiler.approximate.curves import Kink
from slotwise.compiler.approximate.expression_bounds import ExpressionBounds
from slotwise.compiler.approximate.expressions import Expression
from slotwise.compiler.approximate.taylor import Taylor

_PIECES = 16  # into which a cell is split
_MOST_SPLITS, _SPLITS_IN_A_ROUND, _MAX_ROUNDS = 4096, 512, 64
_TINY = 1e-50  # no cell is split nearer to zero, where powers underflow


@dataclass(frozen=True, eq=False)
class Cells:
    """Intervals in no order. The last axis of each array counts them."""

    ends: Array  # the lower and the upper
    at_ends: Array  # the curve's values there
    taylor: Taylor

    @property
    def widths(self) -> Array:
        return np.asarray(self.ends[1] - self.ends[0])

    def replace(self, numbers: Array, pieces: Cells) -> Cells:
        """Returns the cells with the pieces in place of some."""
        pairs = (self.ends, pieces.ends), (self.at_ends, pieces.at_ends), (self.taylor.bounds, pieces.taylor.bounds)
        ends, at_ends, bounds = (np.concatenate([np.delete(old, numbers, -1), new], -1) for old, new in pairs)
        return Cells(ends, at_ends, Taylor(bounds))


class Enclosure:
    """Bounds one curve on cells between `low` and `high`."""

    def __init__(self, curve: Callable[[Array], Array], low: float, high: float) -> None:
        assert isinstance(curve, Expression | Kink)
        self.low, self.high = low, high
        with np.errstate(all="ignore"):
            self._bound = (
                partial(_enclose_kink, curve) if isinstance(curve, Kink) else ExpressionBounds(curve, low, high)
            )

    def cover(self, ends: Array, order: int) -> Cells:
        """Encloses the cells, after cutting them at zero and just beside it.

        Doubles crowd there, so that subdivision would take too long to single it out.
        """
        for cut in (-_TINY, 0.0, _TINY):
            holds = (ends[0] < cut) & (cut < ends[1])
            ends = np.hstack([ends[:, ~holds], np.minimum(ends[:, holds], cut), np.maximum(ends[:, holds], cut)])
        return self.enclose(ends, order)

    def cover_evenly(self, count: int, order: int) -> Cells:
        edges = np.linspace(self.low, self.high, count + 1)
        return self.cover(np.stack([edges[:-1], edges[1:]]), order)

    def refine(self, cells: Cells, excess: Callable[[Cells], Array]) -> Cells:
        """Splits the cells whose `excess` is not zero or less, the worst first."""
        left = _MOST_SPLITS
        for _ in range(_MAX_ROUNDS):
            with np.errstate(all="ignore"):
                scores = np.where(_is_indivisible(cells.ends), 0, np.nan_to_num(excess(cells), nan=np.inf))
            chosen = np.flatnonzero(scores > 0)
            chosen = chosen[np.argsort(-scores[chosen], kind="stable")][: min(left, _SPLITS_IN_A_ROUND)]
            if not len(chosen) or is_undefined(cells):
                break
            left -= len(chosen)
            cells = cells.replace(chosen, self.enclose(_split(cells.ends[:, chosen]), cells.taylor.order))
        return cells

    def enclose(self, ends: Array, order: int) -> Cells:
        """Returns Taylor bounds on each cell, up to an order of at least 1."""
        with np.errstate(all="ignore"):
            at_ends, series = self._bound(Taylor.of_variable(ends, order))
            # A cell with no double inside has only the values at its ends, of which one may be a hole.
            alone = series.jumping(np.stack([np.fmin(*at_ends), np.fmax(*at_ends)]))
            unbounded = _is_indivisible(ends) & ~np.isfinite(series.values).all(axis=0)
            return Cells(ends, at_ends, taylor.choose(unbounded, alone, series))


def is_undefined(cells: Cells) -> bool:
    """Tells whether some cell shows a pole or a gap, on which no subdivision will find a bound."""
    unbounded = ~np.isfinite(cells.taylor.values).all(axis=0)
    return bool((unbounded & (np.isinf(cells.at_ends).any(axis=0) | np.isnan(cells.at_ends).all(axis=0))).any())


def _enclose_kink(kink: Kink, x: Taylor) -> tuple[Array, Taylor]:
    return kink(x.values), (taylor.maximum if kink.left < kink.right else taylor.minimum)(x * kink.left, x * kink.right)


def _is_indivisible(ends: Array) -> Array:
    return np.asarray((np.nextafter(ends[0], np.inf) >= ends[1]) | (np.abs(ends).max(axis=0) <= _TINY))


def _split(ends: Array) -> Array:
    """Splits each cell evenly, or by ratios if it spans many powers of two."""
    (low, high), shares = ends, np.linspace(0, 1, _PIECES + 1)[:, None]
    with np.errstate(all="ignore"):
        ratios = high / low
        spans = (low * high > 0) & (np.abs(np.log2(ratios)) > _PIECES)
        edges = np.clip(np.where(spans, low * ratios**shares, low + (high - low) * shares), low, high)
    edges[-1] = high
    pieces = np.stack([edges[:-1].ravel(), edges[1:].ravel()])
    return np.asarray(pieces[:, pieces[0] < pieces[1]])
