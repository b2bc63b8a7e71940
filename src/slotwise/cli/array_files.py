"""Reads the arrays in .npy, .npz, .json and .csv files, and finds the argument that each one is for."""

from __future__ import annotations

import io
import json
import os
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from slotwise.base.arrays import Array
from slotwise.base.files import read_file, reading
from slotwise.base.formatting import format_list
from slotwise.base.headers import Header
from slotwise.base.limits import ARRAY_FILE, TEXT_FILE, nesting_error, require_bytes
from slotwise.cli.csv_numbers import read_table
from slotwise.cli.files import locate_files
from slotwise.errors import InputError, Location, locating
from slotwise.signature import find_argument, parse_argument_number

TABLE_SUFFIXES = (".csv", ".tsv", ".txt")
_SAVE_IT = "Save one array with np.save(path, x), or several with np.savez(path, arg0=..., arg1=...)."
_WRITE_JSON = 'Write one array as in [[1, 2], [3, 4]], or several as in {"arg0": [1, 2], "arg1": 3}.'
_FAULTS = (
    OSError,
    ValueError,
    EOFError,
    MemoryError,
    OverflowError,
    NotImplementedError,
    zipfile.BadZipFile,
    zlib.error,
)

FindNames = Callable[[], Sequence[str]]  # of a program's arguments. It may have to read the program.


@dataclass(frozen=True)
class FileArray:
    """An array as a file holds it."""

    array: Array
    location: Location
    is_text: bool = False
    is_table: bool = False
    headers: tuple[Header, ...] = ()
    skipped_lines: int = 0
    notes: Sequence[str] = ()  # for the user, on how a table was read
    number: int | None = None  # of its argument, if the file names that
    has_own_name: bool = False  # whether the file names any of its arrays as the program does, and not as arg0


def read_arrays(
    paths: Sequence[Path] | None, gaps: bool = False, find_names: FindNames = tuple, maps: bool = False
) -> list[FileArray]:
    """Returns the arrays of each file in turn, but those that have an argument's own name in that argument's place.

    With `gaps`, a file that names its arrays may leave some arguments out, and the caller puts them in their places.
    If it `maps`, an .npy file is read only as it is used, and may have any size.
    """
    arrays = [found for path in paths or () for found in _read(path, gaps, find_names, maps)]
    placed = {each.number: each for each in arrays if each.has_own_name}
    if gaps or not placed:
        return arrays
    others = [each for each in arrays if not each.has_own_name]
    if len(places := [number for number in range(len(arrays)) if number not in placed]) != len(others):
        names = [name or f"arg{number}" for number, name in enumerate(find_names())]
        cause = "an argument is given twice here, or another is left out"
        raise InputError(cause, f"Give {format_list([*map(repr, names)])}, each once.", locate_files(paths))
    placed |= dict(zip(places, others, strict=True))
    return [placed[number] for number in range(len(arrays))]


def _read(path: Path, gaps: bool, find_names: FindNames, maps: bool) -> list[FileArray]:
    with locating(where := Location(str(path))):
        if path.suffix.lower() in TABLE_SUFFIXES:
            values, headers, skipped, notes = read_table(read_text(path), str(path))
            return [
                FileArray(
                    values, where, is_text=True, is_table=True, headers=headers, skipped_lines=skipped, notes=notes
                )
            ]
        if path.suffix.lower() != ".json":
            loaded = _map_array(path) if maps and _is_array_file(path) else _read_numpy(path)
            return _number_arrays(loaded, FileArray(np.empty(0), where), gaps, find_names)
        try:
            return _number_arrays(read_json(path), FileArray(np.empty(0), where, is_text=True), gaps, find_names)
        except ValueError:
            raise InputError("the lists here do not form an array", "Give every row the same length.") from None


def read_text(path: Path) -> str:
    """Reads a file as UTF-8. Words in another encoding are garbled, which comparing column names allows for."""
    if "\0" in (text := io.TextIOWrapper(io.BytesIO(read_file(path, TEXT_FILE)), "utf-8-sig", "replace").read()):
        raise InputError("this file is not UTF-8 text", 'Save it as UTF-8. Excel calls that "CSV UTF-8".')
    return text


def read_json(path: Path) -> Any:
    if "\ufffd" in (text := read_text(path)):
        raise InputError("this file is not UTF-8 text", "Save it as UTF-8, as JSON must be.")
    try:
        return json.loads(text)
    except ValueError as error:  # an integer with too many digits has no line
        where = Location(str(path), getattr(error, "lineno", 0))
        raise InputError(f"this is not JSON: {getattr(error, 'msg', error)}", _WRITE_JSON, where) from None
    except RecursionError:
        raise nesting_error("the lists") from None


def _is_array_file(path: Path) -> bool:
    """Returns whether it is an .npy file that can be mapped, as a pipe cannot."""
    if not os.path.isfile(path):
        return False
    with reading(path) as file:
        return file.read(len(np.lib.format.MAGIC_PREFIX)) == np.lib.format.MAGIC_PREFIX


def _map_array(path: Path) -> Array:
    with _refusing_bad_arrays():
        return np.asarray(np.load(path, mmap_mode="r", allow_pickle=False))


def _read_numpy(path: Path) -> Array | dict[str, Array]:
    if not (data := read_file(path, ARRAY_FILE)).startswith((b"PK", np.lib.format.MAGIC_PREFIX)):
        raise InputError("this is not an .npz, .npy, .json or .csv file", _SAVE_IT)
    with _refusing_bad_arrays():
        if not isinstance(loaded := np.load(io.BytesIO(data), allow_pickle=False), np.lib.npyio.NpzFile):
            return np.asarray(loaded)
        require_bytes(sum(member.file_size for member in (loaded.zip.infolist() if loaded.zip else ())), ARRAY_FILE)
        return dict(loaded)


@contextmanager
def _refusing_bad_arrays() -> Iterator[None]:
    try:
        yield
    except _FAULTS as error:
        raise InputError(f"cannot read the arrays here: {error}", _SAVE_IT) from None


def _number_arrays(loaded: Any, blank: FileArray, gaps: bool, find_names: FindNames) -> list[FileArray]:
    """Returns one array, or those of a mapping in the order of their arguments, each as `blank` with its own fields."""
    named, way_out = (
        loaded if isinstance(loaded, Mapping) else {"arg0": loaded},
        _WRITE_JSON if blank.is_text else _SAVE_IT,
    )
    has_own_names = None in map(parse_argument_number, named)
    names = find_names() if has_own_names else ()
    keys = {number: key for key in named if (number := find_argument(key, names)) is not None}
    if not keys or len(keys) < len(named) or not (gaps or has_own_names or max(keys) < len(keys)):
        own = f" Their own names will do too: {format_list([*map(repr, filter(None, names))])}." if any(names) else ""
        raise InputError(f"the arrays here are called {sorted(named)}, not arg0, arg1 and so on", way_out + own)
    arrays = []
    for number, key in sorted(keys.items()):
        if (array := np.asarray(named[key])).dtype.kind not in "biuf":
            raise InputError(f"{key} holds something other than real numbers: its dtype is {array.dtype}", way_out)
        if not array.size:
            raise InputError(f"{key} is empty: its shape is {array.shape}", "Give it at least one element.")
        arrays.append(
            replace(blank, array=array, number=number if named is loaded else None, has_own_name=has_own_names)
        )
    return arrays
