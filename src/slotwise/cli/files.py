"""The files that commands read and write."""

from __future__ import annotations

import json
import os
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from slotwise.arrays import Array
from slotwise.cli.tables import read_table
from slotwise.errors import InputError, Location, located

_TABLES = (".csv", ".tsv", ".txt")
_SAVE_IT = "Save one array with np.save(path, x), or several with np.savez(path, arg0=..., arg1=...)."
_WRITE_JSON = 'Write one array as in [[1, 2], [3, 4]], or several as in {"arg0": [1, 2], "arg1": 3}.'


@dataclass(frozen=True)
class Stored:
    """An array as a file holds it."""

    array: Array
    location: Location
    is_text: bool = False
    is_table: bool = False
    header: Sequence[str] = ()


def read_arrays(paths: Sequence[Path] | None) -> list[Stored]:
    """The arrays of each file in turn."""
    return [stored for path in paths or () for stored in _read(path)]


def _read(path: Path) -> list[Stored]:
    with located(where := Location(str(path))):
        try:
            if path.suffix.lower() in _TABLES:
                table, header = read_table(_text(path), str(path))
                return [Stored(table, where, is_text=True, is_table=True, header=header)]
            if path.suffix.lower() == ".json":
                return [Stored(array, where, is_text=True) for array in _from_json(path)]
            return [Stored(array, where) for array in _from_numpy(path)]
        except OSError as error:
            raise InputError(f"cannot read this file: {error.strerror or error}", "Check its path.") from None


def _text(path: Path) -> str:
    """Only numbers are used, so it does no harm that words in another encoding are garbled."""
    if "\0" in (text := path.read_text("utf-8-sig", errors="replace")):
        raise InputError("this file is not UTF-8 text", 'Save it as UTF-8. Excel calls that "CSV UTF-8".')
    return text


def _from_json(path: Path) -> list[Array]:
    try:
        return _numbered(json.loads(_text(path)), _WRITE_JSON)
    except json.JSONDecodeError as error:
        raise InputError(f"this is not JSON: {error.msg}", _WRITE_JSON, Location(str(path), error.lineno)) from None
    except (ValueError, RecursionError):
        raise InputError("the lists here do not form an array", "Give every row the same length.") from None


def _from_numpy(path: Path) -> list[Array]:
    with path.open("rb") as file:
        if not file.read(6).startswith((b"PK", np.lib.format.MAGIC_PREFIX)):
            raise InputError("this is not an .npz, .npy, .json or .csv file", _SAVE_IT)
        file.seek(0)
        try:
            return _numbered(np.load(file, allow_pickle=False), _SAVE_IT)
        except (ValueError, EOFError, MemoryError, NotImplementedError, zipfile.BadZipFile, zlib.error) as error:
            raise InputError(f"cannot read the arrays here: {error}", _SAVE_IT) from None


def _numbered(loaded: Any, way_out: str) -> list[Array]:
    """One array, or those that a mapping calls `arg0`, `arg1` and so on."""
    named = loaded if isinstance(loaded, Mapping) else {"arg0": loaded}
    names = [f"arg{number}" for number in range(len(named))]
    if not names or set(names) != set(named):
        raise InputError(f"the arrays here are called {sorted(named)}, not arg0, arg1 and so on", way_out)
    arrays = [np.asarray(named[name]) for name in names]
    for name, array in zip(names, arrays, strict=True):
        if array.dtype.kind not in "biuf":
            raise InputError(f"{name} holds something other than real numbers: its dtype is {array.dtype}", way_out)
        if not array.size:
            raise InputError(f"{name} is empty: its shape is {array.shape}", "Give it at least one element.")
    return arrays


def check_writable(path: Path) -> None:
    """Finds out before the work is done, and not after."""
    if path.is_dir() or not path.parent.is_dir() or not os.access(path if path.exists() else path.parent, os.W_OK):
        raise InputError(
            "cannot write this file", "Name a file in a folder that exists and can be written.", Location(str(path))
        )


@contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot write here: {error.strerror}", "Name another place.", Location(str(path))) from None
