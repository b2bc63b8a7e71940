"""Draws the level of each op's result as SVG, against the predicted time."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import groupby
from typing import NamedTuple

import numpy as np
from markupsafe import Markup

from slotwise.base.formatting import format_duration
from slotwise.compiler.ir.dialects.rlwe_types import state_of
from slotwise.compiler.ir.dialects.values import location_of
from slotwise.errors import Location
from slotwise.explain.forecast import Forecast
from slotwise.explain.templates import load_template

_LEFT, _WIDTH, _HEIGHT = 110, 860, 170  # of the plot
_MOST_TICKS = 8
_COLOURS = ("#4e79a7", "#f28e2b", "#59a14f", "#e15759", "#76b7b2", "#b07aa1", "#d4a72c", "#9c755f")


class _Bar(NamedTuple):
    x: int
    width: int
    top: float
    colour: str
    title: str


def line_colour(number: int) -> str:
    return _COLOURS[(number - 1) % len(_COLOURS)]


def draw_levels(forecast: Forecast, numbers: Mapping[Location | None, int]) -> Markup:
    """Draws the levels. Each pixel shows the op that is running at its time, under the number of its line."""
    ops, sizes = forecast.circuit.ops, forecast.circuit.parameters.sizes
    ends = np.cumsum([forecast.step_ms[op] for op in ops])
    running = np.searchsorted(ends, (np.arange(_WIDTH) + 0.5) / _WIDTH * ends[-1])

    def top(level: int) -> float:
        return round(_HEIGHT * (1 - (level + 1) / len(sizes)), 1)

    bars, labels, x = [], [], _LEFT
    for place, line in groupby((ops[at] for at in running), location_of):
        start, number = x, numbers[place]
        for level, run in groupby(state_of(op.results[0]).level for op in line):
            width, title = len([*run]), f"{forecast.name(place)}, at level {level}"
            bars.append(_Bar(x, width, top(level), line_colour(number), title))
            x += width
        if x - start >= 8 * len(str(number)) + 4:
            labels.append(((start + x) // 2, number))
    marked = range(len(sizes) - 1, -1, -len(sizes) // _MOST_TICKS)
    return Markup(
        load_template("levels.svg").render(
            left=_LEFT,
            width=_WIDTH,
            height=_HEIGHT,
            bars=bars,
            labels=labels,
            levels=[(top(level), f"{level} ({sum(sizes[: level + 1]):.0f} bits)") for level in marked],
            times=[(_LEFT + _WIDTH * part // 4, format_duration(ends[-1] * part / 4)) for part in range(5)],
        )
    )
