"""The files that commands read and write."""

from __future__ import annotations

import io
import json
import os
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

from slotwise.base.arrays import Array
from slotwise.base.files import read_file, write_file, writing
from slotwise.base.headers import Header
from slotwise.base.limits import ARRAY_FILE, TEXT_FILE, nesting_error, require_bytes
from slotwise.cli.delimited_text import read_table
from slotwise.deploy.format.envelope import require_no_key
from slotwise.errors import InputError, Location, locating
from slotwise.signature import parse_argument_number

_TABLES = (".csv", ".tsv", ".txt")
_SAVE_IT = "Save one array with np.save(path, x), or several with np.savez(path, arg0=..., arg1=...)."
_WRITE_JSON = 'Write one array as in [[1, 2], [3, 4]], or several as in {"arg0": [1, 2], "arg1": 3}.'

_Numbered = dict[int | None, Array]

ResultsOption = Annotated[
    Path | None,
    typer.Option("--output", "-o", help="Save the results as out0, out1, ... (.npz), and do not print them."),
]


@dataclass(frozen=True)
class StoredArray:
    """An array as a file holds it."""

    array: Array
    location: Location
    is_text: bool = False
    is_table: bool = False
    headers: tuple[Header, ...] = ()
    skipped_lines: int = 0
    notes: Sequence[str] = ()  # for the user, on how a table was read
    number: int | None = None  # of its argument, if the file names that


def locate_files(paths: Sequence[Path] | None) -> Location:
    return Location(", ".join(map(str, paths or ())))


def read_arrays(paths: Sequence[Path] | None, gaps: bool = False) -> list[StoredArray]:
    """Returns the arrays of each file in turn.

    With `gaps`, a file that names its arrays may leave some arguments out.
    """
    return [stored for path in paths or () for stored in _read(path, gaps)]


def _read(path: Path, gaps: bool) -> list[StoredArray]:
    with locating(where := Location(str(path))):
        if path.suffix.lower() in _TABLES:
            values, headers, skipped, notes = read_table(_read_text(path), str(path))
            return [
                StoredArray(
                    values, where, is_text=True, is_table=True, headers=headers, skipped_lines=skipped, notes=notes
                )
            ]
        if path.suffix.lower() == ".json":
            return [StoredArray(array, where, is_text=True, number=at) for at, array in _read_json(path, gaps).items()]
        return [StoredArray(array, where, number=at) for at, array in _read_numpy(path, gaps).items()]


def _read_text(path: Path) -> str:
    """Reads a file as UTF-8. Words in another encoding are garbled, which comparing column names allows for."""
    if "\0" in (text := io.TextIOWrapper(io.BytesIO(read_file(path, TEXT_FILE)), "utf-8-sig", "replace").read()):
        raise InputError("this file is not UTF-8 text", 'Save it as UTF-8. Excel calls that "CSV UTF-8".')
    return text


def _read_json(path: Path, gaps: bool) -> _Numbered:
    try:
        return _number_arrays(json.loads(_read_text(path)), _WRITE_JSON, gaps)
    except json.JSONDecodeError as error:
        raise InputError(f"this is not JSON: {error.msg}", _WRITE_JSON, Location(str(path), error.lineno)) from None
    except RecursionError:
        raise nesting_error("the lists") from None
    except ValueError:
        raise InputError("the lists here do not form an array", "Give every row the same length.") from None


def _read_numpy(path: Path, gaps: bool) -> _Numbered:
    if not (data := read_file(path, ARRAY_FILE)).startswith((b"PK", np.lib.format.MAGIC_PREFIX)):
        raise InputError("this is not an .npz, .npy, .json or .csv file", _SAVE_IT)
    try:
        if isinstance(loaded := np.load(io.BytesIO(data), allow_pickle=False), np.lib.npyio.NpzFile) and loaded.zip:
            require_bytes(sum(member.file_size for member in loaded.zip.infolist()), ARRAY_FILE)
        return _number_arrays(loaded, _SAVE_IT, gaps)
    except (OSError, ValueError, EOFError, MemoryError, NotImplementedError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"cannot read the arrays here: {error}", _SAVE_IT) from None


def _number_arrays(loaded: Any, way_out: str, gaps: bool) -> _Numbered:
    """Returns one array, or those that a mapping calls `arg0`, `arg1` and so on."""
    named = loaded if isinstance(loaded, Mapping) else {"arg0": loaded}
    given = sorted(number for number in map(parse_argument_number, named) if number is not None)
    names = [f"arg{number}" for number in (given if gaps else range(len(named)))]
    if not names or set(names) != set(named):
        raise InputError(f"the arrays here are called {sorted(named)}, not arg0, arg1 and so on", way_out)
    arrays = [np.asarray(named[name]) for name in names]
    for name, array in zip(names, arrays, strict=True):
        if array.dtype.kind not in "biuf":
            raise InputError(f"{name} holds something other than real numbers: its dtype is {array.dtype}", way_out)
        if not array.size:
            raise InputError(f"{name} is empty: its shape is {array.shape}", "Give it at least one element.")
    return dict(zip(given, arrays, strict=True)) if named is loaded else {None: arrays[0]}


def give_results(results: Sequence[Array], output: Path | None) -> None:
    named = {f"out{number}": result for number, result in enumerate(results)}
    if output:
        np.savez(file := io.BytesIO(), allow_pickle=False, **named)
        write_file(output, file.getvalue())
    else:
        for name, result in named.items():
            typer.echo(f"{name} = {np.array2string(result, prefix=f'{name} = ')}")


def check_writable(*paths: Path | None, reads: Sequence[Path] = ()) -> None:
    """Finds out before the work is done, and not after. No output may replace an input, another output or a key."""
    taken = {os.path.realpath(path) for path in reads}
    for path in filter(None, paths):
        with locating(Location(str(path))), writing(path):
            if (
                path.is_dir()
                or not path.parent.is_dir()
                or not os.access(path if path.exists() else path.parent, os.W_OK)
            ):
                raise InputError("cannot write this file", "Name a file in a folder that exists and can be written.")
            if os.path.realpath(path) in taken:
                raise InputError("this file is named twice, and one use would overwrite the other", "Name another.")
            require_no_key(path)
        taken.add(os.path.realpath(path))
