"""A program as HTML, which has no script and loads nothing."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from markupsafe import Markup

from slotwise.base.formatting import format_duration
from slotwise.errors import Location
from slotwise.explain.comparison import Comparison, compare_layouts
from slotwise.explain.forecast import Forecast
from slotwise.explain.grids import describe_packing, draw_grid
from slotwise.explain.levels import draw_levels, line_colour
from slotwise.explain.summary import describe_program, format_title
from slotwise.explain.templates import load_template
from slotwise.explain.values import Value, group_by_layout
from slotwise.fhe.packing import Packing

_MOST_LINES, _MOST_CARDS, _MOST_USES = 200, 100, 12
_NOT_COMPARED = "That takes another compilation, so it is left to program.save_html(path)."
_TOO_LARGE = "For so large a stored table that takes minutes to compile, so it is left out."
_MOST_COMPARED = 64  # stored ciphertexts


class _Use(NamedTuple):
    """The values of one line that have one layout, or an argument or a result."""

    number: int  # of the line, if it has any cost
    kinds: str
    text: str
    name: str


class _Card(NamedTuple):
    packing: Packing
    shapes: str
    uses: list[_Use]
    other_uses: int


def render_page(forecast: Forecast) -> str:
    return load_template("page.html").render(title=format_title(forecast), report=render_report(forecast))


def render_report(forecast: Forecast, compares: bool = True) -> Markup:
    """Returns the body of the page, which a notebook shows by itself."""
    numbered = list(enumerate(forecast.lines, 1))
    numbers = {line.place: number for number, line in numbered}
    costliest = [numbered[at] for at in forecast.costliest(_MOST_LINES)]
    layouts = group_by_layout(forecast.compiled)
    drawn = layouts if len(layouts) <= _MOST_CARDS else layouts[: _MOST_CARDS // 2] + layouts[-_MOST_CARDS // 2 :]
    return Markup(
        load_template("report.html").render(
            title=format_title(forecast),
            facts=describe_program(forecast),
            lines=[(number, line, forecast.share(line.ms)) for number, line in costliest],
            other_lines=len(numbered) - len(costliest),
            levels=draw_levels(forecast, numbers) if forecast.circuit.ops else "",
            comparison=_compare(forecast, compares),
            loaded=not forecast.compiled.origin,
            cards=[_make_card(values, forecast, numbers) for values in drawn],
            other_cards=len(layouts) - len(drawn),
            described=describe_packing,
            duration=format_duration,
            grid=draw_grid,
            line_colour=line_colour,
        )
    )


def _compare(forecast: Forecast, compares: bool) -> Comparison | str:
    if forecast.compiled.origin and forecast.transfers.kept_inputs > _MOST_COMPARED:
        return _TOO_LARGE
    return compare_layouts(forecast) if compares or not forecast.compiled.origin else _NOT_COMPARED


def _make_card(values: Sequence[Value], forecast: Forecast, numbers: Mapping[Location | None, int]) -> _Card:
    kinds: dict[Location | None, dict[str, None]] = {}
    for value in values:
        kinds.setdefault(value.place, {})[value.kind] = None
    uses = [
        _Use(numbers.get(place, 0), ", ".join(line_kinds), forecast.text(place), forecast.name(place))
        if place
        else _Use(0, ", ".join(line_kinds), "", "")
        for place, line_kinds in kinds.items()
    ]
    packing = Packing(values[0].layout, forecast.circuit.interface.slots)
    shapes = " or ".join(dict.fromkeys(str(value.layout.shape) for value in values))
    return _Card(packing, shapes, uses[:_MOST_USES], max(len(uses) - _MOST_USES, 0))
