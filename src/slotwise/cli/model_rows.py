"""Reads the rows that a model takes from a file: a CSV file with a header, text and empty cells, JSON, or an array."""

from __future__ import annotations

import reprlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from slotwise.base.arrays import Array
from slotwise.base.extras import import_extra
from slotwise.base.headers import Header
from slotwise.checks import RowError
from slotwise.cli.arguments import read_some_arguments
from slotwise.cli.array_files import TABLE_SUFFIXES, FileArray, read_arrays, read_json, read_text
from slotwise.cli.column_names import check_headers, print_note, print_notes
from slotwise.cli.csv_cells import parse_columns, spell_categories
from slotwise.cli.csv_grids import Grid, read_grid
from slotwise.cli.csv_numbers import locating_lines
from slotwise.cli.files import locate_files
from slotwise.errors import InputError, Location, locating
from slotwise.signature import Signature, find_argument
from slotwise.tables import Column, Table


@dataclass(frozen=True)
class GivenArguments:
    """What a command's files hold for a program."""

    values: Mapping[int, Any]  # by number, as the program takes them
    location: Location
    lines: Sequence[int] = ()  # of each of a model's rows, in a CSV file
    headers: tuple[Header, ...] = ()  # of that file, if its columns go by position

    @contextmanager
    def locating(self) -> Iterator[None]:
        """Gives a refusal this file, and the line of its row if it has one."""
        with locating(self.location):
            try:
                yield
            except RowError as error:
                if error.row < len(self.lines):
                    error.location = None  # a place in the model would tell its user less
                    error.locate(replace(self.location, line=self.lines[error.row]))
                raise


def read_arguments(
    paths: Sequence[Path], signature: Signature, numbers: Sequence[int], optional: Sequence[int] = ()
) -> GivenArguments:
    """Returns a compiled program's arguments with these numbers, or its table. It may leave all the `optional` out."""
    if signature.table:
        return read_inputs(paths, signature.table, signature.names, signature.headers_of(0))
    with locating(where := locate_files(paths)):
        return GivenArguments(read_some_arguments(paths, signature, numbers, optional), where)


def read_inputs(paths: Sequence[Path], table: Table, names: Sequence[str], known: Sequence[Header]) -> GivenArguments:
    """Returns the rows for a program with this table and these names, which was compiled from the `known` headers."""
    with locating(where := locate_files(paths)):
        if (path := _require_one(paths, "--inputs")).suffix.lower() == ".json":
            return GivenArguments({0: _unwrap(read_json(path), table, names)}, where)
        if path.suffix.lower() not in TABLE_SUFFIXES:
            return GivenArguments({0: _read_array(path, names)}, where)
        read = {column.name: column for column in table.columns if column.is_read}
        words = {word for column in read.values() for word in spell_categories(column)}
        with locating_lines(str(path)):
            grid = read_grid(read_text(path), read.keys() if table.is_named else (), words)
            if grid.empty_lines and all(map(_takes_missing, read.values())):
                raise InputError(
                    "this line could be a row in which every value is missing, or no row at all",
                    "Write NA in one of its cells if it is a row. If not, delete it.",
                    Location(str(path), grid.empty_lines[0]),
                )
            if grid.header:
                wanted = {at: read[name] for at, name in enumerate(grid.header) if name in read}
                return _read_by_name(grid, wanted, read, path)
            # The table refuses another width, so then no cell is blamed for being in the wrong column.
            columns = table.columns if grid.width == len(table.columns) else ()
            return _read_by_position(grid, {at: each for at, each in enumerate(columns) if each.is_read}, path, known)


def read_samples(paths: Sequence[Path], names: Sequence[str]) -> GivenArguments:
    """Returns the rows that a model was trained on: a data frame if it knows its columns by `names`, or an array."""
    with locating(where := locate_files(paths)):
        if (path := _require_one(paths, "--samples")).suffix.lower() == ".json":
            loaded = read_json(path)
            is_keyed = isinstance(loaded[0] if isinstance(loaded, list) and loaded else loaded, Mapping)
            if names and is_keyed and not _is_wrapped(loaded, names, ["X"]):
                return GivenArguments({0: _make_frame(loaded)}, where)
        if path.suffix.lower() not in TABLE_SUFFIXES:
            return GivenArguments({0: _read_array(path, ["X"])}, where)
        with locating_lines(str(path)):
            grid = read_grid(read_text(path), names, ())
            if not grid.header:
                return _read_by_position(grid, dict.fromkeys(range(grid.width)), path, ())
            # LightGBM writes a space in a name as an underscore.
            wanted = [at for at, name in enumerate(grid.header) if name in names or name.replace(" ", "_") in names]
            found = _read_by_name(grid, dict.fromkeys(wanted), names, path)
        if not wanted:
            raise InputError(f"the samples have no column {names[0]!r}", "Give the table that the model was fitted on.")
        columns = {grid.header[at]: found.values[0][grid.header[at]] for at in wanted}
        return replace(found, values={0: _make_frame(columns)})


def _require_one(paths: Sequence[Path], option: str) -> Path:
    if len(paths) != 1:
        raise InputError("a model takes one table of rows", f"Give {option} once, with all its columns in one file.")
    return paths[0]


def _takes_missing(column: Column) -> bool:
    is_category = not column.categories or column.takes_others or None in column.categories
    return is_category and not (column.is_number and column.fill is None)


def _read_array(path: Path, names: Sequence[str]) -> Array:
    found, *others = read_arrays([path], find_names=lambda: names)
    if others:
        raise InputError(f"this file holds {len(others) + 1} arrays, but a model takes one", "Save only its rows.")
    return found.array


def _unwrap(loaded: Any, table: Table, names: Sequence[str]) -> Any:
    columns = [column.name for column in table.columns]
    return next(iter(loaded.values())) if _is_wrapped(loaded, columns, names) else loaded


def _is_wrapped(loaded: Any, columns: Collection[str], names: Sequence[str]) -> bool:
    """Returns whether JSON has the rows under the name of the argument, as in {"X": ...}."""
    keys = [*loaded] if isinstance(loaded, Mapping) else []
    return len(keys) == 1 and keys[0] not in columns and find_argument(keys[0], names) == 0


def _make_frame(columns: Any) -> Any:
    try:
        frame = import_extra("pandas", "sklearn").DataFrame(columns)
    except (TypeError, ValueError) as error:
        raise InputError(f"this is not a table: {error}", "Give a list of rows, or columns of one length.") from None
    return frame.infer_objects()


def _read_by_name(
    grid: Grid, wanted: Mapping[int, Column | None], names: Collection[str], path: Path
) -> GivenArguments:
    """Returns the columns by name. The others are there only for a refusal to suggest a name."""
    header = grid.header
    for name in names:
        if (count := header.count(name)) > 1:
            cause = f"this table has {count} columns called {name!r}"
            raise InputError(cause, "Keep the right one.", Location(str(path), grid.header_line))
    if not {*names} <= {*header} and (garbled := next((name for name in header if "\ufffd" in name), None)):
        raise InputError(
            f"this file is not UTF-8 text, so the name {reprlib.repr(garbled)} cannot be read",
            'Save it as UTF-8. Excel calls that "CSV UTF-8".',
            Location(str(path), grid.header_line),
        )
    for line, note in grid.notes:
        print_note(f"{Location(str(path), line)}: {note}")
    parsed = parse_columns(grid, wanted)
    columns = dict.fromkeys(header) | {header[at]: values for at, values in parsed.items()}
    return GivenArguments({0: columns}, Location(str(path)), [row.line for row in grid.rows])


def _read_by_position(
    grid: Grid, wanted: Mapping[int, Column | None], path: Path, known: Sequence[Header]
) -> GivenArguments:
    parsed = parse_columns(grid, wanted)
    unread = np.zeros(len(grid.rows), int)
    matrix = np.stack([parsed.get(at, unread) for at in range(grid.width)], 1)
    notes = [f"{Location(str(path), line)}: {note}" for line, note in grid.notes]
    found = FileArray(matrix, Location(str(path)), True, True, grid.headers, grid.skipped_lines, notes)
    print_notes(found, known)
    check_headers({0: found}, [known], "the samples")
    return GivenArguments({0: matrix}, found.location, [row.line for row in grid.rows], grid.headers)
