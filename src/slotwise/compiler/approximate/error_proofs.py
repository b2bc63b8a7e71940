"""Proves how far a fit is from its curve at every point of the domain, and not only at the nodes.

With `x = middle + radius * cos(angle)` the nodes are evenly spaced, and every five make a *panel*. The error on a panel
is that of the quartic through its five values, plus a remainder that the fifth derivatives bound. That remainder is so
small that loose bounds on a few wide blocks of panels will do.

A panel with a kink, a jump or a peak has no such bound, and is *rough*. It is subdivided until the curve is within a
thin band around a straight line in each cell.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.polynomial import chebyshev

from slotwise.base.arrays import Array
from slotwise.compiler.approximate import taylor
from slotwise.compiler.approximate.chebyshev import evaluate_at_nodes
from slotwise.compiler.approximate.enclosures import Cells, Enclosure

_STEPS = 4  # in a panel
_BLOCK_SIZES = (256, 16, 1)  # in panels
# For a quartic through five points that are one apart:
_NODE_PRODUCT = 3.64  # the most that the product of the distances to them can be
_LEBESGUE = 2.21  # the most that it can be, if they are within 1 of zero
_BULGE = 0.5  # the most that it is off their chords, over their largest second difference
_SLACK = 2.0**-10  # of the error, by which a bound may be too large
_ROUNDING = 1e-15  # of the curve's values


class SeriesProof:
    """Bounds the error of any Chebyshev series for one curve, given its `values` at the nodes `x`."""

    def __init__(self, enclosure: Enclosure, x: Array, values: Array) -> None:
        self._enclosure, self._x, self._values = enclosure, x, values
        self._middle, self._radius = (enclosure.low + enclosure.high) / 2, (enclosure.high - enclosure.low) / 2
        self._step = np.pi / (len(x) - 1)
        self._remainder = np.inf  # the curve's, on the smooth panels
        self._is_smooth = np.zeros((len(x) - 1) // _STEPS, bool)
        self._rough: Cells | None = None

    def bound_error(self, coefficients: Array, aim: float) -> float:
        """Returns a bound on the error, which is loose by little compared with `aim`."""
        slack = _SLACK * aim + _ROUNDING * float(np.abs(self._values).max())
        if self._remainder > slack:
            self._classify_panels(slack)
        bound = self._bound_smooth_panels(coefficients)
        if self._rough:
            bend = partial(self._bound_bend, coefficients)
            self._rough = self._enclosure.refine(self._rough, lambda cells: _fit_bands(cells)[1] + bend(cells) - slack)
            at_ends = chebyshev.chebval((self._rough.ends - self._middle) / self._radius, coefficients)
            bound = max(bound, _bound_distance(self._rough, at_ends, bend(self._rough)))
        return bound

    def _classify_panels(self, slack: float) -> None:
        self._remainder, self._rough = 0.0, None
        self._is_smooth[:] = False
        for size in _BLOCK_SIZES:
            blocks = np.flatnonzero(~self._is_smooth[::size])
            remainders = self._bound_remainders(_STEPS * size * np.stack([blocks, blocks + 1]))
            self._is_smooth.reshape(-1, size)[blocks[remainders <= slack]] = True
            self._remainder = remainders[remainders <= slack].max(initial=self._remainder)
            if self._is_smooth.all():
                return
        steps = np.flatnonzero(np.repeat(~self._is_smooth, _STEPS))
        self._rough = self._enclosure.cover(self._x[np.stack([steps + 1, steps])], 2)

    def _bound_remainders(self, nodes: Array) -> Array:
        """Bounds how far the curve is from its quartics, between each pair of nodes."""
        curve = self._enclosure.enclose(self._x[nodes[::-1]], _STEPS + 1).taylor
        with np.errstate(all="ignore"):
            x = taylor.cos(taylor.Taylor.of_variable(nodes * self._step, curve.order)) * self._radius
            smooth = _NODE_PRODUCT * self._step**curve.order * taylor.compose(curve.bounds, x).magnitude(curve.order)
            heights = np.ptp(curve.values, axis=0)
            return np.where(np.isfinite(heights), np.fmin(smooth, (1 + _LEBESGUE) / 2 * heights), np.inf)

    def _bound_smooth_panels(self, coefficients: Array) -> float:
        errors = self._values - evaluate_at_nodes(coefficients)
        steps = np.repeat(self._is_smooth, _STEPS)
        at_nodes = np.abs(errors[np.append(steps, False) | np.append(False, steps)]).max(initial=0)
        bulge = _BULGE * np.abs(np.diff(errors, 2)[steps[1:] & steps[:-1]]).max(initial=0)
        fifth = np.abs(coefficients) @ (np.arange(len(coefficients)) * self._step) ** 5 / 120
        return float(at_nodes + bulge + self._remainder + _NODE_PRODUCT * fifth)

    def _bound_bend(self, coefficients: Array, cells: Cells) -> Array:
        """Bounds how far the series is from its chord in each cell, by Markov's and Bernstein's inequalities."""
        first, second, fourth = (np.abs(coefficients) @ np.arange(len(coefficients)) ** power for power in (1, 2, 4))
        with np.errstate(all="ignore"):
            sine = np.sqrt(1 - np.square((cells.ends - self._middle) / self._radius).max(axis=0))
            curvature = np.fmin(fourth / 3, second / sine**2 + first / sine**3)
        return np.asarray(curvature * (cells.widths / self._radius) ** 2 / 8)


def bound_distance_to_kink(enclosure: Enclosure, lines: Callable[[Array], Array], place: float, slack: float) -> float:
    """Bounds how far the curve is from two straight `lines` that meet at the place."""
    halves = enclosure.cover(np.array([[enclosure.low, place], [place, enclosure.high]]), 2)
    cells = enclosure.refine(halves, lambda cells: _fit_bands(cells)[1] - slack)
    return _bound_distance(cells, lines(cells.ends), np.zeros(()))


def _bound_distance(cells: Cells, at_ends: Array, bend: Array) -> float:
    """Bounds the curve's distance from a function with these values at the ends, and so far off its chords."""
    lines, radii = _fit_bands(cells)
    with np.errstate(all="ignore"):
        distance = (np.abs(lines - at_ends).max(axis=0) + radii + bend).max()
    return float(distance) if np.isfinite(distance) else np.inf


def _fit_bands(cells: Cells) -> tuple[Array, Array]:
    """Returns a line for each cell, by its two ends, and how far the curve may be from it: its chord, or a flat one."""
    series, widths = cells.taylor, cells.widths
    with np.errstate(all="ignore"):
        # The curve is farthest from its chord if it goes as steeply as it can, and then comes back likewise.
        rise = cells.at_ends[1] - cells.at_ends[0]
        down, up = np.abs(series.bounds[:, 1] * widths - rise)
        off_chord = np.fmin(down * up / (down + up), series.magnitude(2) * widths**2 / 4 + 0 * rise)
        off_flat = np.ptp(series.values, axis=0) / 2
        is_chord = off_chord < off_flat
        return np.where(is_chord, cells.at_ends, series.values.mean(axis=0)), np.where(is_chord, off_chord, off_flat)
