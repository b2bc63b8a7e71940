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

from slotwise.api import build, check_samples, program_path
from slotwise.base.arrays import Array
from slotwise.base.formatting import format_count
from slotwise.cli.arguments import DeclaredArgument, argument_number, fit_argument, sample_rows
from slotwise.cli.column_names import check_headers, merge_headers, print_notes
from slotwise.cli.files import StoredArray, locate_files, read_arrays
from slotwise.cli.options import CompileOptions, watch_passes
from slotwise.compiler.frontends.mlir import declared_specs, import_function, read_function
from slotwise.compiler.frontends.numpy.trace import to_located_error, trace
from slotwise.compiler.frontends.source import Source
from slotwise.compiler.pipeline import STAGES
from slotwise.errors import InputError, Location, SourceError, locating
from slotwise.fresh_program import FreshProgram
from slotwise.signature import check_arguments
from slotwise.specs import Public, Secret, Spec


@dataclass(frozen=True)
class _OpenProgram:
    """A program of any kind, before its arguments are settled."""

    wanted: Sequence[DeclaredArgument]
    specs: Callable[[Sequence[Array]], Sequence[Spec]]  # given one list of arguments, or an empty one
    source: Callable[[Sequence[Spec]], Source]


def compile_named(
    program: str, inputs: Sequence[Path] | None, options: CompileOptions, threads: int | None = None
) -> tuple[FreshProgram, list[Array]]:
    """Returns the program, and the inputs as its arguments. They give shapes, dtypes and names, never a range."""
    given, typical = read_arrays(inputs), read_arrays(options.samples)
    for stored in (*given, *typical):
        print_notes(stored)
    check_headers(dict(enumerate(given)), merge_headers(typical), str(locate_files(options.samples)))
    arguments: list[Array] = []

    def read() -> tuple[Source, list[list[Array]]]:
        opened = _open_program(program, given, typical)
        count = len(opened.wanted)
        if given and len(given) != count:
            raise InputError(
                f"the program takes {format_count(count, 'argument')}, but the inputs hold {len(given)}",
                "Give --inputs once for each argument, or one .npz or .json file with arg0, arg1 and so on.",
            )
        ranges = dict(_parse_bounds(text, count) for text in options.bounds or ())
        clear = {argument_number(name, count, "--public") for name in options.public or ()}
        # Text does not say whether its whole numbers are integers, but bounds such as 0:1.0 do.
        reals = {number for number, (low, high) in ranges.items() if float in map(type, low + high)}
        wanted = [
            replace(each, dtype=np.dtype(float)) if each.dtype is None and number in reals else each
            for number, each in enumerate(opened.wanted)
        ]
        arguments.extend(map(fit_argument, given, wanted))
        rows = sample_rows(typical, wanted, arguments)
        declared = opened.specs(arguments or (rows[0] if rows else []))
        if arguments:
            with locating(locate_files(inputs)):
                check_arguments(arguments, declared)
        specs = [
            (Secret if spec.secret and number not in clear else Public)(spec.shape, spec.dtype, ranges.get(number))
            for number, spec in enumerate(declared)
        ]
        with locating(locate_files(options.samples)):
            rows = check_samples(rows, specs)
        return opened.source(specs), rows

    names = ("backend", "scheme", "tolerance", "layouts", "public_key", "clean_slots")
    with watch_passes(options.print_ir_after, options.time_passes, STAGES) as watch, locating(Location(program)):
        built = build(read, **{name: getattr(options, name) for name in names}, threads=threads, watch=watch)
    named = replace(built.compiled, signature=replace(built.signature, headers=merge_headers(given, typical)))
    return FreshProgram(named, built.backend, built.stats["compile_s"], threads), arguments


def list_files_read(program: str, inputs: Sequence[Path] | None, options: CompileOptions) -> list[Path]:
    file = program.rpartition(":")[0]
    return [Path(file if file.endswith(".py") else program), *(inputs or ()), *(options.samples or ())]


def _open_program(program: str, inputs: Sequence[StoredArray], samples: Sequence[StoredArray]) -> _OpenProgram:
    file, _, name = program.rpartition(":")
    if file.endswith(".py"):
        return _open_function(_load_function(Path(file), name), inputs, samples)
    if program.endswith(".py"):
        raise InputError("this names no function", f"Write {program}:NAME.")
    if (path := program_path(program)).suffix.lower() == ".onnx":
        return _open_model(path)
    declared = declared_specs(function := read_function(path))
    wanted = [DeclaredArgument(spec.shape, spec.dtype) for spec in declared]
    return _OpenProgram(wanted, lambda _: declared, partial(import_function, function))


def _open_function(
    function: Callable[..., Any], inputs: Sequence[StoredArray], samples: Sequence[StoredArray]
) -> _OpenProgram:
    if not (inputs or samples):
        raise InputError("a Python function does not say its arguments' shapes", "Give --inputs or --samples.")
    reals = {number for number, each in enumerate(samples) if each.array.dtype.kind == "f"}
    wanted = [
        DeclaredArgument(dtype=np.dtype(float) if number in reals else None) for number in range(len(inputs or samples))
    ]
    return _OpenProgram(
        wanted,
        lambda arrays: [Secret(each.shape, each.dtype) for each in arrays],
        partial(trace, function),
    )


def _open_model(path: Path) -> _OpenProgram:
    from slotwise.compiler.frontends.onnx.importer import import_model
    from slotwise.compiler.frontends.onnx.model import read_model

    model = read_model(path)
    wanted = [DeclaredArgument(each.fixed_shape(each.has_batch), each.dtype, each.has_batch) for each in model.inputs]
    return _OpenProgram(
        wanted, lambda arrays: model.declared_specs([each.shape for each in arrays]), partial(import_model, model)
    )


def _parse_bounds(text: str, count: int) -> tuple[int, tuple[list[float], list[float]]]:
    """Returns the argument's number and its two ends, each of one number or of one for each column."""
    name, _, ends = text.partition("=")
    try:
        low, high = (
            [int(each) if re.fullmatch(r"[-+]?\d+", each) else float(each) for each in end.split(",")]
            for end in ends.split(":")
        )
        pairs = np.broadcast(np.array(low, object), np.array(high, object))
    except ValueError:
        raise InputError(
            f"cannot read --bounds {text}",
            "Write it as in --bounds arg0=-1:1, or with an end for each column, as in --bounds arg0=0,-5:1,5.",
        ) from None
    if not all(-math.inf < least <= most < math.inf for least, most in pairs):
        raise InputError(f"--bounds {text} is not a range", "Give two finite numbers, the lower first.")
    return argument_number(name, count, "--bounds"), (low, high)


def _load_function(path: Path, name: str) -> Callable[..., Any]:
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
        raise to_located_error(error, where) from None
    if not callable(function):
        raise SourceError(f"this file has no function {name!r}", "Name a function at its top level.", where)
    found: Callable[..., Any] = function
    return found
