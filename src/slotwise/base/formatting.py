"""Formats counts, sizes, durations, source locations and tables for people to read."""

from __future__ import annotations

import io
import os
from collections.abc import Iterable, Sequence

from slotwise.errors import Location

_WIDTH = 100
_LONGEST_TEXT = 46
_MOST_LISTED = 10


def format_count(count: int, noun: str) -> str:
    head, of, rest = noun.partition(" of ")
    return f"{count:,} {head}{'s' * (count != 1)}{of}{rest}"


def format_list(items: Sequence[str], last_word: str = "and") -> str:
    """Returns the items as a sentence lists them, with a count in place of all but the first few."""
    *first, last = items
    if len(items) > _MOST_LISTED:
        first, last = [*items[:_MOST_LISTED]], f"{len(items) - _MOST_LISTED} more"
    return f"{', '.join(first)} {last_word} {last}" if first else last


def format_option(name: str, value: str) -> str:
    """Returns an option as Python spells it, and then as the command line does."""
    return f'{name}="{value}" (--{name} {value})'


def format_bytes(count: float) -> str:
    """Returns a count of bytes in the largest unit that suits it."""
    return _format_in_units(count, (("GB", 1e9), ("MB", 1e6), ("kB", 1e3), ("B", 1)))


def format_duration(ms: float) -> str:
    return _format_in_units(ms, (("min", 6e4), ("s", 1e3), ("ms", 1))) if ms >= 0.001 else "0 ms"


def escape_unprintable(text: str) -> str:
    """Returns a user's text, without anything that could steer a terminal or break a line."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def shorten(text: str) -> str:
    return text if len(text) <= _LONGEST_TEXT else f"{text[: _LONGEST_TEXT - 4]} ..."


def format_place(place: Location | None, home: Location | None) -> str:
    """Returns a place without the folder of the program's `home`, and for a model's node without its file."""
    if place is None:
        return "(no line)"
    name = str(place)
    if home:
        name = name.removeprefix(f"{home.file}, ").removeprefix(os.path.join(os.path.dirname(home.file), ""))
    return escape_unprintable(name)


def format_table(heads: Sequence[str], rows: Iterable[Sequence[str]], right: Sequence[int] = ()) -> str:
    """Returns plain text in columns, of which the last may wrap. It has no header if all heads are empty."""
    from rich.console import Console  # it takes a while to load, and a client does without it
    from rich.table import Column, Table

    columns = (
        Column(head, justify="right" if at in right else "left", overflow="fold", no_wrap=at in right)
        for at, head in enumerate(heads)
    )
    grid = Table(*columns, box=None, pad_edge=False, show_header=any(heads))
    for row in rows:
        grid.add_row(*row)
    Console(
        file=(out := io.StringIO()), width=_WIDTH, color_system=None, markup=False, emoji=False, force_jupyter=False
    ).print(grid)
    return "\n".join(line.rstrip() for line in out.getvalue().splitlines())


def _format_in_units(amount: float, units: Sequence[tuple[str, float]]) -> str:
    name, unit = next((each for each in units if amount >= 0.9995 * each[1]), units[-1])
    return f"{float(f'{amount / unit:.3g}'):g} {name}"
