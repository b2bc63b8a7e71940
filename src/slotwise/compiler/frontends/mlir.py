"""Reads an MLIR file, and returns its entry function as a `Source`, with calls inlined and secrets marked."""

from __future__ import annotations

import io
from collections.abc import Sequence
from pathlib import Path

from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp

from slotwise.base.files import read_file
from slotwise.base.formatting import format_count
from slotwise.base.limits import TEXT_FILE
from slotwise.compiler.frontends.assertions import take_assertions
from slotwise.compiler.frontends.source import Source
from slotwise.compiler.ingest.domains import assume_domains
from slotwise.compiler.ingest.inline import inline_calls
from slotwise.compiler.ingest.secretize import mark_secret
from slotwise.compiler.ir.dialects.functions import entry_function, locate_errors_at, secret_arguments
from slotwise.compiler.ir.dialects.interface import INTERFACE
from slotwise.compiler.ir.dialects.secret import plain_type
from slotwise.compiler.ir.dialects.syntax import parse
from slotwise.compiler.ir.dialects.values import dtype_of, location_of, shape_of
from slotwise.errors import InputError, Location, SourceError, locating
from slotwise.specs import Public, Secret, Spec


def parse_bytes(data: bytes, file: str) -> ModuleOp:
    try:
        text = io.TextIOWrapper(io.BytesIO(data), "utf-8-sig").read()
    except UnicodeDecodeError:
        raise SourceError(
            "this file is not UTF-8 text", "Save it as UTF-8; mlir-opt turns bytecode into text.", Location(file)
        ) from None
    return parse(text, file)


def read_function(path: Path) -> FuncOp:
    """Returns the file's entry function, with its calls inlined."""
    with locating(Location(str(path))):
        function = entry_function(parse_bytes(read_file(path, TEXT_FILE), str(path)))
    if INTERFACE in function.attributes:
        raise SourceError(
            "this function is packed already", "Compile the file that it came from.", location_of(function)
        )
    inline_calls(function)
    function.detach()
    return function


def declared_specs(function: FuncOp) -> list[Spec]:
    """Returns a spec for each argument, from its type. If the function marks no argument secret, all are."""
    marked = secret_arguments(function)
    types = [plain_type(argument.type) for argument in function.args]
    with locate_errors_at(function):
        pairs = zip(marked, types, strict=True)
        return [(Secret if secret or not any(marked) else Public)(shape_of(t), dtype_of(t)) for secret, t in pairs]


def import_function(function: FuncOp, given: Sequence[Spec]) -> Source:
    """Checks the specs against the function's arguments, and returns it as a `Source`.

    Specs add bounds. They say which arguments are secret only if the function itself marks none.
    """
    declared, marked = declared_specs(function), any(secret_arguments(function))
    specs = tuple(given or declared)
    with locate_errors_at(function):
        if len(specs) != len(declared):
            wanted, found = format_count(len(declared), "argument"), format_count(len(specs), "spec")
            raise InputError(
                f"@{function.sym_name.data} takes {wanted}, but is given {found}",
                "Give one spec for each argument, or none.",
            )
        for number, (spec, declared_spec) in enumerate(zip(specs, declared, strict=True)):
            if (spec.shape, spec.dtype) != (declared_spec.shape, declared_spec.dtype) or (
                marked and spec.secret != declared_spec.secret
            ):
                raise InputError(
                    f"arg{number} is {_describe(declared_spec)} in this file, but is given as {_describe(spec)}",
                    "Make the two agree.",
                )
        dtypes = tuple(dtype_of(plain_type(type)) for type in function.function_type.outputs)
        mark_secret(function, [spec.secret for spec in specs])
        assertions = take_assertions(function)
        assume_domains(function)
    return Source(ModuleOp([function]), specs, dtypes, returns_tuple=len(dtypes) > 1, assertions=assertions)


def _describe(spec: Spec) -> str:
    return f"a {'secret' if spec.secret else 'public'} {spec.dtype} of shape {spec.shape}"
