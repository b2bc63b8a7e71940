"""The files that commands read and write."""

from __future__ import annotations

import os
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from slotwise.arrays import Array
from slotwise.errors import InputError, Location

_SAVE_IT = "Save it with np.savez(path, arg0=..., arg1=...)."


def read_arrays(path: Path) -> list[Array]:
    """The arrays `arg0`, `arg1` and so on of an `.npz` file."""
    where = Location(str(path))
    try:
        with path.open("rb") as file:
            if not zipfile.is_zipfile(file):
                raise InputError("this is not an .npz file", _SAVE_IT, where)
            file.seek(0)
            archive = np.load(file, allow_pickle=False)
            names = [f"arg{number}" for number in range(len(archive))]
            if not names or set(names) != set(archive):
                raise InputError(
                    f"the arrays here are called {sorted(archive)}, not arg0, arg1 and so on", _SAVE_IT, where
                )
            arrays = [np.asarray(archive[name]) for name in names]
    except OSError as error:
        raise InputError(f"cannot read this file: {error.strerror or error}", "Check its path.", where) from None
    except (ValueError, EOFError, NotImplementedError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"cannot read the arrays here: {error}", _SAVE_IT, where) from None
    for name, array in zip(names, arrays, strict=True):
        if array.dtype.kind not in "biuf" or not array.size:
            cause = f"{name} has dtype {array.dtype} and shape {array.shape}"
            raise InputError(cause, "Give it at least one element, of an integer or float dtype.", where)
    return arrays


def read_samples(path: Path) -> list[list[Array]]:
    """Argument lists, from arrays that have one more leading axis."""
    columns = read_arrays(path)
    if len({column.shape[:1] for column in columns}) != 1 or not columns[0].ndim:
        raise InputError(
            f"the arrays here have shapes {[column.shape for column in columns]}",
            "Stack the samples of each argument along a first axis, and give every argument as many.",
            Location(str(path)),
        )
    return [list(sample) for sample in zip(*columns, strict=True)]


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
