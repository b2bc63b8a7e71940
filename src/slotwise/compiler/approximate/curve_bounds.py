"""Proves what the error budget needs of a curve: its image, and how far it moves when its argument does."""

from __future__ import annotations

import numpy as np

from slotwise.base.arrays import Array
from slotwise.compiler.approximate.enclosures import Cells, Enclosure
from slotwise.specs import Bounds

_FIRST_CELLS = 256
_IMAGE_SLACK = 1e-6  # of the image's width
_SLOPE_SLACK = 1.01
_NEGLIGIBLE = 1e-10  # of the image's width, as a change within one cell
_ROUNDING = 1e-14


def bound_image(enclosure: Enclosure) -> Bounds:
    """Returns bounds on the curve's values, which are infinite if it may have a pole or be undefined."""

    def excess(cells: Cells) -> Array:
        (least, most), (low, high) = _find_extremes(cells), cells.taylor.values
        slack = _IMAGE_SLACK * (most - least) + _ROUNDING * max(-least, most)
        return np.asarray(np.maximum(least - low, high - most) - slack)

    values = enclosure.refine(enclosure.cover_evenly(_FIRST_CELLS, 1), excess).taylor.values
    return (float(values.min()), float(values.max())) if np.isfinite(values).all() else (-np.inf, np.inf)


class ModulusOfContinuity:
    """Bounds `|f(x) - f(y)|`, given `|x - y|`. At worst, all the steepest cells and all jumps lie between the two."""

    def __init__(self, enclosure: Enclosure) -> None:
        first = enclosure.cover_evenly(_FIRST_CELLS, 1)
        least, most = _find_extremes(first)
        negligible = _NEGLIGIBLE * (most - least) + _ROUNDING * max(-least, most)
        usual = np.fmax.reduce(np.ptp(first.at_ends, axis=0), initial=0) / (first.widths.max() or 1)

        def excess(cells: Cells) -> Array:
            seen = np.fmax(np.ptp(cells.at_ends, axis=0), usual * cells.widths)
            loose = cells.taylor.magnitude(1) * cells.widths - _SLOPE_SLACK * seen
            return np.asarray(np.fmin(loose, np.ptp(cells.taylor.values, axis=0)) - negligible)

        cells = enclosure.refine(first, excess)
        with np.errstate(all="ignore"):
            slopes, heights = cells.taylor.magnitude(1), np.ptp(cells.taylor.values, axis=0)
            jumps = ~np.isfinite(slopes) | ((heights <= negligible) & (slopes > _SLOPE_SLACK * usual))
            order = np.flatnonzero(~jumps)[np.argsort(-slopes[~jumps])]
            self._distances = np.cumsum(np.append(0, cells.widths[order]))
            self._changes = np.cumsum(np.append(heights[jumps].sum(), (slopes * cells.widths)[order]))
            self._height = np.ptp(cells.taylor.values)

    def __call__(self, distance: float) -> float:
        change = np.minimum(np.interp(distance, self._distances, self._changes), self._height)
        return float(change) if np.isfinite(change) else np.inf


def _find_extremes(cells: Cells) -> Bounds:
    """Returns the least and the largest value that the curve is seen to take."""
    seen = cells.at_ends[np.isfinite(cells.at_ends)]
    return (float(seen.min()), float(seen.max())) if len(seen) else (0.0, 0.0)
