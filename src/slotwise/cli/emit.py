"""`slotwise emit`"""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from slotwise.base.files import writing
from slotwise.cli.options import CompileOptions, ProgramArgument, ShapesOption, with_compile_options
from slotwise.cli.programs import compile_named
from slotwise.errors import InputError, Location
from slotwise.runtime.lattigo.emit import is_replaceable, write_module


@with_compile_options(backend="lattigo")
def emit(
    program: ProgramArgument,
    output: Annotated[Path, typer.Option("--output", "-o", help="A new or empty folder, or one written before.")],
    options: CompileOptions,
    inputs: ShapesOption = None,
) -> None:
    """Write a program as a Go module for Lattigo, with its weights in a file beside the source."""
    with writing(output):
        if not is_replaceable(output):
            raise InputError(
                "this holds files that slotwise did not write", "Name a new or empty folder.", Location(str(output))
            )
    compiled, _ = compile_named(program, inputs, options)
    with writing(output):
        write_module(compiled.executable, output)
    typer.echo(f"Wrote {output}. Build it there with `go build`.")
