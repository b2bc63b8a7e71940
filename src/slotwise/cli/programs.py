"""The options that name and describe a program, and the compilation that they ask for."""

from __future__ import annotations

import math
import re
import runpy
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from slotwise.api import build, checked_samples, program_path
from slotwise.base.arrays import Array
from slotwise.base.formatting import counted
from slotwise.cli.arguments import Wanted, argument, argument_number, require_same_order, sample_rows
from slotwise.cli.files import Stored, files_named, read_arrays
from slotwise.cli.options import CompileOptions, watched
from slotwise.compiler.frontends.mlir import declared_specs, import_function, read_function
from slotwise.compiler.frontends.numpy.trace import refusal, trace
from slotwise.compiler.frontends.source import Source
from slotwise.compiler.pipeline import STAGES
from slotwise.errors import InputError, Location, SourceError, located
from slotwise.fresh_program import FreshProgram
from slotwise.signature import checked_arguments
from slotwise.specs import Bounds, Public, Secret, Spec


@dataclass(frozen=True)
class _Opened:
    """A program of any kind, before its arguments are settled."""

    wanted: Sequence[Wanted]
    specs: Callable[[Sequence[Array]], Sequence[Spec]]  # given one list of arguments, or an empty one
    source: Callable[[Sequence[Spec]], Source]


def compile_named(
    program: str, inputs: Sequence[Path] | None, options: CompileOptions, threads: int = 1
) -> tuple[FreshProgram, list[Array]]:
    """Returns the program, and the inputs as its arguments. They give shapes and dtypes, and never a range."""
    given, typical = read_arrays(inputs), read_arrays(options.samples)
    require_same_order(given, typical)
    arguments: list[Array] = []

    def read() -> tuple[Source, list[list[Array]]]:
        opened = _opened(program, given, typical)
        count = len(opened.wanted)
        if given and len(given) != count:
            raise InputError(
                f"the program takes {counted(count, 'argument')}, but the inputs hold {len(given)}",
                "Give --inputs once for each argument, or one .npz or .json file with arg0, arg1 and so on.",
            )
        ranges = dict(_bounds(text, count) for text in options.bounds or ())
        clear = {argument_number(name, count, "--public") for name in options.public or ()}
        # Text does not say whether its whole numbers are integers, but bounds such as 0:1.0 do.
        reals = {number for number, ends in ranges.items() if float in map(type, ends)}
        wanted = [
            replace(each, dtype=np.dtype(float)) if each.dtype is None and number in reals else each
            for number, each in enumerate(opened.wanted)
        ]
        arguments.extend(map(argument, given, wanted))
        rows = sample_rows(typical, wanted, arguments)
        declared = opened.specs(arguments or (rows[0] if rows else []))
        if arguments:
            with located(files_named(inputs)):
                checked_arguments(arguments, declared)
        specs = [
            (Secret if spec.secret and number not in clear else Public)(spec.shape, spec.dtype, ranges.get(number))
            for number, spec in enumerate(declared)
        ]
        with located(files_named(options.samples)):
            rows = checked_samples(rows, specs)
        return opened.source(specs), rows

    names = ("backend", "scheme", "tolerance", "layouts", "public_key", "clean_slots")
    with watched(options.print_ir_after, options.time_passes, STAGES) as watch, located(Location(program)):
        return build(read, **{name: getattr(options, name) for name in names}, threads=threads, watch=watch), arguments


def files_read(program: str, inputs: Sequence[Path] | None, options: CompileOptions) -> list[Path]:
    file = program.rpartition(":")[0]
    return [Path(file if file.endswith(".py") else program), *(inputs or ()), *(options.samples or ())]


def _opened(program: str, inputs: Sequence[Stored], samples: Sequence[Stored]) -> _Opened:
    file, _, name = program.rpartition(":")
    if file.endswith(".py"):
        return _opened_function(_python_function(Path(file), name), inputs, samples)
    if program.endswith(".py"):
        raise InputError("this names no function", f"Write {program}:NAME.")
    if (path := program_path(program)).suffix.lower() == ".onnx":
        return _opened_model(path)
    declared = declared_specs(function := read_function(path))
    wanted = [Wanted(spec.shape, spec.dtype) for spec in declared]
    return _Opened(wanted, lambda _: declared, partial(import_function, function))


def _opened_function(function: Callable[..., Any], inputs: Sequence[Stored], samples: Sequence[Stored]) -> _Opened:
    if not (inputs or samples):
        raise InputError("a Python function does not say its arguments' shapes", "Give --inputs or --samples.")
    reals = {number for number, each in enumerate(samples) if each.array.dtype.kind == "f"}
    wanted = [Wanted(dtype=np.dtype(float) if number in reals else None) for number in range(len(inputs or samples))]
    return _Opened(
        wanted,
        lambda arrays: [Secret(each.shape, each.dtype) for each in arrays],
        partial(trace, function),
    )


def _opened_model(path: Path) -> _Opened:
    from slotwise.compiler.frontends.onnx.model import read_model
    from slotwise.compiler.frontends.onnx.run import import_model

    model = read_model(path)
    wanted = [Wanted(each.fixed_shape(each.has_batch), each.dtype, each.has_batch) for each in model.inputs]
    return _Opened(
        wanted, lambda arrays: model.declared_specs([each.shape for each in arrays]), partial(import_model, model)
    )


def _bounds(text: str, count: int) -> tuple[int, Bounds]:
    name, _, ends = text.partition("=")
    try:
        low, high = (int(end) if re.fullmatch(r"[-+]?\d+", end) else float(end) for end in ends.split(":"))
    except ValueError:
        raise InputError(f"cannot read --bounds {text}", "Write it as in --bounds arg0=-1:1.") from None
    if not -math.inf < low <= high < math.inf:
        raise InputError(f"--bounds {text} is not a range", "Give two finite numbers, the lower first.")
    return argument_number(name, count, "--bounds"), (low, high)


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
