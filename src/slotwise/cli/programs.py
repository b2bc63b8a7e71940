"""The options that name and describe a program, and the compilation that they ask for."""

from __future__ import annotations

import math
import re
import runpy
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from slotwise.arrays import Array
from slotwise.cli.files import read_samples
from slotwise.compiler import build, checked_samples, program_path
from slotwise.errors import InputError, Location, SourceError, located
from slotwise.frontends.mlir import declared_specs, import_function, read_function
from slotwise.frontends.numpy.trace import refusal, trace
from slotwise.frontends.source import Source
from slotwise.program import Runner
from slotwise.specs import Bounds, Public, Secret, Spec

ProgramArgument = Annotated[str, typer.Argument(help="A .mlir file, or file.py:function.", metavar="PROGRAM")]
SamplesOption = Annotated[
    Path | None, typer.Option(help="Typical inputs: arg0, arg1, ... with one more leading axis (.npz).")
]
BoundsOption = Annotated[
    list[str] | None, typer.Option(metavar="arg0=LOW:HIGH", help="An argument's range. Repeatable.")
]
PublicOption = Annotated[
    list[str] | None, typer.Option(metavar="arg1", help="An argument that is not encrypted. Repeatable.")
]
LayoutsOption = Annotated[str, typer.Option(help="search or propagate.")]
SchemeOption = Annotated[
    str | None, typer.Option(help="bgv, bfv or ckks. By default bgv for integers and ckks for floats.")
]
ToleranceOption = Annotated[float, typer.Option(help="The largest absolute error of a float result.")]


def compile_named(
    program: str,
    inputs: Sequence[Array] | None,
    samples: Path | None,
    bounds: Sequence[str] | None,
    public: Sequence[str] | None,
    **options: Any,
) -> Runner:
    """The inputs give a Python function's shapes and dtypes, and nothing else: never a range."""
    rows = read_samples(samples) if samples else None

    def adjusted(specs: Sequence[Spec]) -> list[Spec]:
        ranges = dict(_bounds(text, len(specs)) for text in bounds or ())
        clear = {_argument(name, len(specs), "--public") for name in public or ()}
        return [
            (Secret if spec.secret and number not in clear else Public)(spec.shape, spec.dtype, ranges.get(number))
            for number, spec in enumerate(specs)
        ]

    def read() -> Source:
        file, _, name = program.rpartition(":")
        if not (file.endswith(".py") or program.endswith(".py")):
            function = read_function(program_path(program))
            return import_function(function, adjusted(declared_specs(function)))
        if not file.endswith(".py"):
            raise InputError("this names no function", f"Write {program}:NAME.", Location(program))
        if not (examples := inputs or (rows[0] if rows else None)):
            raise InputError("a Python function does not say its arguments' shapes", "Give --inputs or --samples.")
        return trace(
            _python_function(Path(file), name), adjusted([Secret(each.shape, each.dtype) for each in examples])
        )

    def samples_for(specs: Sequence[Spec]) -> list[list[Array]]:
        with located(Location(str(samples))):
            return checked_samples(rows or [], specs)

    with located(Location(program)):
        return build(read, samples_for, **options)


def _argument(name: str, count: int, option: str) -> int:
    if not re.fullmatch(r"arg\d{1,9}", name) or int(name[3:]) >= count:
        raise InputError(
            f"{option} names {name!r}, which is not an argument", f"The arguments are arg0 to arg{count - 1}."
        )
    return int(name[3:])


def _bounds(text: str, count: int) -> tuple[int, Bounds]:
    name, _, ends = text.partition("=")
    try:
        low, high = (int(end) if re.fullmatch(r"[-+]?\d+", end) else float(end) for end in ends.split(":"))
    except ValueError:
        raise InputError(f"cannot read --bounds {text}", "Write it as in --bounds arg0=-1:1.") from None
    if not -math.inf < low <= high < math.inf:
        raise InputError(f"--bounds {text} is not a range", "Give two finite numbers, the lower first.")
    return _argument(name, count, "--bounds"), (low, high)


def _python_function(path: Path, name: str) -> Callable[..., Any]:
    where = Location(str(path))
    if not path.is_file():
        raise SourceError("there is no such file", "Check its path.", where)
    sys.path.insert(0, str(path.absolute().parent))  # as for a script, so that it can import its neighbours
    try:
        function = runpy.run_path(str(path), run_name="__slotwise_program__").get(name)
    except SyntaxError as error:
        place = Location(error.filename or str(path), error.lineno or 0)
        raise SourceError(f"this is not valid Python: {error.msg}", "Correct it.", place) from None
    except Exception as error:
        raise refusal(error, where) from None
    if not callable(function):
        raise SourceError(f"this file has no function {name!r}", "Name a function at its top level.", where)
    found: Callable[..., Any] = function
    return found
