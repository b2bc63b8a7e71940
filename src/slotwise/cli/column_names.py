"""Holds a table's header to the names that are known for its columns, since columns are read by position."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import typer

from slotwise.base.formatting import shorten
from slotwise.base.headers import Header, format_header, require_same_order
from slotwise.cli.array_files import FileArray
from slotwise.errors import InputError, locating


def check_headers(given: Mapping[int, FileArray], known: Sequence[Sequence[Header]], source: str) -> None:
    """Refuses known names in another order, within a file or among the files, and prints a note on other names.

    `given` has the files by argument, and `known` the headers of each argument in `source`.
    """
    for number, loaded in given.items():
        if not (wanted := known[number] if number < len(known) else ()):
            continue
        with locating(loaded.location):
            if not loaded.headers:
                _require_no_header_in_data(loaded, wanted, source)
                continue
            require_same_order(loaded.headers, wanted, "the columns here", source)
            if _share_header(loaded.headers, wanted):
                continue
            if owners := [other for other, headers in enumerate(known) if _share_header(loaded.headers, headers)]:
                raise InputError(
                    f"this file is given as arg{number}, but has the columns of arg{owners[0]} in {source}",
                    f"Give the files in the arguments' order: arg{number} has the columns {format_header(wanted[0])}.",
                )
        ours, theirs = (shorten(format_header(headers[0])) for headers in (loaded.headers, wanted))
        print_note(f"{loaded.location}: the columns {ours} are read by position, as {theirs} in {source}")


def print_notes(loaded: FileArray, known: Sequence[Header] = ()) -> None:
    """Says how a table was read, unless all that it has above its data are headers that the program knows."""
    if not 0 < loaded.skipped_lines <= sum(header in known for header in loaded.headers):
        for note in loaded.notes:
            print_note(note)


def merge_headers(*files: Sequence[FileArray]) -> tuple[tuple[Header, ...], ...]:
    """Returns each argument's headers, given lists that have an array for each argument or are empty."""
    columns = zip(*filter(None, files), strict=True)
    return tuple(tuple(dict.fromkeys(header for each in column for header in each.headers)) for column in columns)


def print_note(note: str) -> None:
    typer.echo(f"Note: {note}.", err=True)


def _share_header(ours: Sequence[Header], theirs: Sequence[Header]) -> bool:
    return any([*map(str.casefold, a)] == [*map(str.casefold, b)] for a in ours for b in theirs)


def _require_no_header_in_data(loaded: FileArray, wanted: Sequence[Header], source: str) -> None:
    """Refuses names such as 2020 and 2021 that have lost their quotes, as they do in a spreadsheet."""
    if loaded.is_table and len(loaded.array) > 1:
        top = sorted(str(value).removesuffix(".0") for value in loaded.array[0].tolist())
        if any(top == sorted(name.removesuffix(".0") for name in header) for header in wanted):
            raise InputError(
                f"the first row here could be data, or the names that the columns have in {source}",
                "If it is the header, put each name in double quotes. If it is data, put such a header above it.",
            )
