"""A program under the search's layouts and under the baseline's."""

from __future__ import annotations

from dataclasses import dataclass

from slotwise.base.formatting import format_bytes, format_duration
from slotwise.base.progress import show_progress
from slotwise.errors import Error
from slotwise.explain.forecast import Forecast
from slotwise.explain.summary import COUNTS
from slotwise.explain.values import name_port_layouts
from slotwise.fhe.packing import Packing

_MOST_LAYOUTS = 4


@dataclass(frozen=True)
class Comparison:
    """The figures and the layouts of the search and of the baseline, always in that order."""

    verdict: str
    rows: list[tuple[str, str, str]]
    layouts: dict[str, tuple[Packing, Packing]]  # of the first arguments and results


def compare_layouts(forecast: Forecast) -> Comparison | str:
    """Compiles the program again with the other layouts. Returns the comparison, or the reason why there is none."""
    if not (origin := forecast.compiled.origin):
        return "A saved program cannot be compiled again. Explain its source to see this."
    other = "baseline" if origin.searched else "search"
    try:
        with show_progress(f"Compiling with the {other}'s layouts"):
            rival = Forecast(origin.compile_rival(), forecast.backend)
    except Error as error:
        return f"With the {other}'s layouts the program is refused: {error.cause}."
    search, baseline = (forecast, rival) if origin.searched else (rival, forecast)
    ours, theirs = _format_figures(search), _format_figures(baseline)
    verdict = (
        f"This program has the {'search' if origin.searched else 'baseline'}'s layouts. "
        f"A call is predicted to take {baseline.total_ms / search.total_ms:.1f} times as long with the baseline's."
        if ours != theirs
        else "Here the search found nothing better."
    )
    rows = [(key, ours[key], theirs[key]) for key in ours if {ours[key], theirs[key]} != {"0"}]
    first, second = _list_packings(search), _list_packings(baseline)
    return Comparison(verdict, rows, {name: (first[name], second[name]) for name in [*first][:_MOST_LAYOUTS]})


def _format_figures(forecast: Forecast) -> dict[str, str]:
    parameters, counts = forecast.circuit.parameters, forecast.circuit.counts()
    return {
        "Time for a call": format_duration(forecast.total_ms),
        "Time to evaluate": format_duration(forecast.eval_ms),
        **{f"{noun.capitalize()}s": f"{counts[key]:,}" for key, noun in COUNTS.items()},
        "Depth": str(forecast.compiled.depth),
        "Ring degree": str(parameters.ring_degree),
        "Bits of the modulus": str(parameters.log_qp),
        **dict(zip(("Keys", "Upload", "Download"), map(format_bytes, forecast.transfers.traffic), strict=True)),
    }


def _list_packings(forecast: Forecast) -> dict[str, Packing]:
    arguments, results = name_port_layouts(forecast.compiled)
    return {name: Packing(layout, forecast.circuit.interface.slots) for name, layout in (arguments | results).items()}
