"""Fits the arrays in files to a program's arguments. Text has no dtype, and a table has no shape but its own."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from slotwise.base.arrays import Array, Shape
from slotwise.base.formatting import format_count, format_list
from slotwise.cli.array_files import FileArray, read_arrays
from slotwise.cli.column_names import check_headers, print_notes
from slotwise.errors import InputError
from slotwise.signature import Signature, find_argument, format_argument


@dataclass(frozen=True)
class DeclaredArgument:
    """What a program says about an argument."""

    shape: Shape | None = None  # without the batch axis, if it is batched
    dtype: np.dtype[Any] | None = None
    batched: bool = False  # its first axis counts examples


def fit_argument(loaded: FileArray, wanted: DeclaredArgument) -> Array:
    """Returns a file's array in the argument's dtype and shape, where the file itself does not fix those."""
    array, shape = _cast_text(loaded, wanted), wanted.shape
    if shape is None:
        return np.squeeze(array) if loaded.is_table else array
    if not loaded.is_table:
        return array[None] if wanted.batched and array.shape == shape else array
    if array.size == math.prod(shape) and (1 in array.shape or array.shape[0] == shape[0]):
        return array.reshape((1, *shape) if wanted.batched else shape)
    if wanted.batched:
        return _stack_rows(loaded, array, shape)
    if len(stack := _stack_rows(loaded, array, shape)) != 1:
        raise _refuse_shape(loaded, shape)
    return np.asarray(stack[0])


def read_some_arguments(
    paths: Sequence[Path] | None, signature: Signature, numbers: Sequence[int], optional: Sequence[int] = ()
) -> dict[int, Array]:
    """Returns a compiled program's arguments with these numbers, or if the files hold no more, all but the `optional`.

    Arrays without names fill the places that named ones leave.
    """
    given = read_arrays(paths, gaps=True, find_names=lambda: signature.names, maps=bool(signature.stored))
    named = {each.number: each for each in given if each.number is not None}
    others = [each for each in given if each.number is None]
    if not named.keys() & optional and len(others) == len({*numbers} - {*optional, *named}):
        numbers = [number for number in numbers if number not in optional]
    places = [number for number in numbers if number not in named]
    if len(others) != len(places) or len(named) + len(others) < len(given):
        raise InputError(
            f"this step takes {', '.join(f'arg{number}' for number in numbers) or 'no arguments'}, each once",
            "Give --inputs once for each, or one .npz or .json file that names them."
            + " To take only some, such as those that the server keeps, name each with --only." * bool(optional),
        )
    named |= dict(zip(places, others, strict=True))
    used = {number: named[number] for number in numbers}
    for number, loaded in used.items():
        print_notes(loaded, signature.headers_of(number))
    check_headers(used, signature.headers, "the program")

    def wanted(number: int) -> DeclaredArgument:
        spec, batched = signature.specs[number], bool(signature.batch_rows) or number in signature.batched()
        return DeclaredArgument(spec.shape[batched:], spec.dtype, batched)

    return {number: fit_argument(loaded, wanted(number)) for number, loaded in used.items()}


def resolve_argument(name: str, count: int, names: Sequence[str], option: str) -> int:
    """Returns the number of the argument that an option names, or refuses the name."""
    if (number := find_argument(name, names)) is None or number >= count:
        listed = format_list([format_argument(at, names) for at in range(count)])
        way_out = f"The one argument is {listed}." if count == 1 else f"The arguments are {listed}."
        raise InputError(f"{option} names {name!r}, which is not an argument", way_out)
    return number


def list_samples(
    columns: Sequence[FileArray], wanted: Sequence[DeclaredArgument], inputs: Sequence[Array]
) -> list[list[Array]]:
    """Returns the samples as argument lists, of the same shapes as the inputs if there are any."""
    if not columns:
        return []
    if len(columns) != len(wanted):
        raise InputError(
            f"the program takes {format_count(len(wanted), 'argument')}, but there are samples of {len(columns)}",
            "Give --samples once for each argument, or one .npz or .json file with arg0, arg1 and so on.",
            columns[0].location,
        )
    shapes = [inputs[number].shape if inputs else None for number in range(len(wanted))]
    stacks = [*map(_fit_samples, columns, wanted, shapes)]
    if len({stack.shape[:1] for stack in stacks}) != 1 or not stacks[0].ndim:
        raise InputError(
            f"the arrays here have shapes {[column.array.shape for column in columns]}",
            "Stack the samples of each argument along a first axis, and give every argument as many.",
            columns[0].location,
        )
    return [list(sample) for sample in zip(*stacks, strict=True)]


def _fit_samples(loaded: FileArray, wanted: DeclaredArgument, like: Shape | None) -> Array:
    array, shape = _cast_text(loaded, wanted), like if wanted.shape is None else wanted.shape
    if loaded.is_table and shape is not None:
        array = _stack_rows(loaded, array, shape)
    elif loaded.is_table and array.shape[1] == 1:
        array = array[:, 0]
    if wanted.shape is None or not (wanted.batched and array.ndim and shape in (array.shape[1:], array.shape[2:])):
        return array
    # Examples are dealt into batches, and the first ones fill up the last batch.
    examples = array.reshape(-1, *wanted.shape)
    batch = like[0] if like else len(examples) // len(array)
    return np.resize(examples, (-(-len(examples) // batch), batch, *wanted.shape))


def _stack_rows(loaded: FileArray, table: Array, shape: Shape) -> Array:
    """Returns a stack of arrays of this shape: each row is one, or else they stand under each other."""
    size = math.prod(shape)
    if table.shape[1] not in (size, *shape[-1:]) or table.size % size:
        raise _refuse_shape(loaded, shape)
    return table.reshape(-1, *shape)


def _refuse_shape(loaded: FileArray, shape: Shape) -> InputError:
    rows, columns = loaded.array.shape
    return InputError(
        f"this table has {rows} rows of {columns} numbers, which does not fit the shape {shape}",
        f"Give each row {math.prod(shape)} numbers, and leave out columns of labels and row numbers.",
        loaded.location,
    )


def _cast_text(loaded: FileArray, wanted: DeclaredArgument) -> Array:
    array, dtype = loaded.array, wanted.dtype
    if not loaded.is_text or dtype is None:
        return array
    if dtype.kind == "f":
        return array.astype(float)
    is_whole = array.dtype.kind == "f" and ((np.abs(array) < 2**53) & (array == np.rint(array))).all()
    return array.astype(np.int64) if is_whole else array
