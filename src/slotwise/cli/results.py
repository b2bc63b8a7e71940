"""Prints a program's results, or saves them as arrays or as a CSV file."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

from slotwise.base.arrays import Array
from slotwise.base.files import write_file
from slotwise.base.headers import format_header, read_labels
from slotwise.errors import InputError, Location

ResultsOption = Annotated[
    Path | None,
    typer.Option("--output", "-o", help="Save the results as out0, out1, ... (.npz or .csv), and do not print them."),
]

_FORMULA = re.compile(r"\s*[-=+@](?![\d.]*\Z)")  # a sign by itself, or before a number, is none


def give_results(result: Any, output: Path | None) -> None:
    """Prints or saves what a call returns: an array or a data frame, or a tuple of them."""
    named = {f"out{number}": each for number, each in enumerate(result if isinstance(result, tuple) else [result])}
    if not output:
        for name, each in named.items():
            if columns := read_labels(each):
                typer.echo(f"{name} has the columns {format_header(columns)}")
            typer.echo(f"{name} = {np.array2string(np.asarray(each), prefix=f'{name} = ')}")
    elif output.suffix.lower() == ".csv":
        write_file(output, _format_csv(named, output))
    else:
        np.savez(
            file := io.BytesIO(), allow_pickle=False, **{name: _avoid_pickle(each) for name, each in named.items()}
        )
        write_file(output, file.getvalue())


def _avoid_pickle(result: Any) -> Array:
    """Returns labels in a dtype that needs no pickle."""
    if (array := np.asarray(result)).dtype.kind not in "OT":
        return array
    typed = np.array(array.tolist())
    return typed.astype(str) if typed.dtype.kind == "O" else typed


def _format_csv(named: Mapping[str, Any], output: Path) -> bytes:
    """Returns the results side by side under a header, with all text in quotes."""
    columns = [column for name, result in named.items() for column in _list_columns(name, result)]
    if len({*map(len, columns)}) > 1:
        shapes = ", ".join(str(np.shape(each)) for each in named.values())
        cause = f"results of the shapes {shapes} do not fit one table"
        raise InputError(cause, "Save them in an .npz file.", Location(str(output)))
    writer = csv.writer(text := io.StringIO(), quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    writer.writerows(map(_keep_as_text, row) for row in zip(*columns, strict=True))
    return text.getvalue().encode("ascii" if text.getvalue().isascii() else "utf-8-sig")  # Excel needs the mark


def _list_columns(name: str, result: Any) -> Iterator[list[Any]]:
    """Yields each column with its name at the top. A row has the elements under one index of the first axis."""
    array, names = np.atleast_1d(np.asarray(result)), read_labels(result)
    for at, index in enumerate(np.ndindex(array.shape[1:])):
        yield [names[at] if names else "_".join([name, *map(str, index)]), *array[:, *index].tolist()]


def _keep_as_text(cell: Any) -> Any:
    """Puts an apostrophe before what a spreadsheet would run as a formula: a bundle's labels may be a stranger's."""
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell
