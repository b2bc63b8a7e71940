"""What `print(program)` shows."""

from __future__ import annotations

from slotwise.base.formatting import format_count, format_duration, format_table, shorten
from slotwise.deploy.format.bundle import Bundle
from slotwise.explain.forecast import Forecast
from slotwise.explain.summary import describe_bundle, describe_program, format_title

_MOST_LINES = 20


def format_program(forecast: Forecast) -> str:
    parts = format_title(forecast), format_table(("", ""), describe_program(forecast)), _format_lines(forecast)
    return "\n\n".join(filter(None, parts))


def format_bundle(bundle: Bundle) -> str:
    head = f"A client's bundle: {bundle.spec.parameters.scheme.upper()} on {bundle.backend.name}"
    return f"{head}\n\n{format_table(('', ''), describe_bundle(bundle))}"


def _format_lines(forecast: Forecast) -> str:
    if not (lines := forecast.lines):
        return ""
    kept = forecast.costliest(_MOST_LINES)
    rows = [
        (format_duration(line.ms), f"{forecast.share(line.ms):.0%}", line.mostly, line.name, shorten(line.text))
        for line in (lines[number] for number in kept)
    ]
    if others := len(lines) - len(kept):
        rest = forecast.eval_ms - sum(lines[number].ms for number in kept)
        rows.append((format_duration(rest), f"{forecast.share(rest):.0%}", "", format_count(others, "other line"), ""))
    return format_table(("Time", "Share", "Mostly", "Line", ""), rows, right=(0, 1))
