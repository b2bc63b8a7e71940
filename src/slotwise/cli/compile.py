"""`slotwise compile`"""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from slotwise.base.files import write_file
from slotwise.cli.files import check_writable
from slotwise.cli.options import CompileOptions, ProgramArgument, ShapesOption, with_compile_options
from slotwise.cli.programs import compile_named, list_files_read


@with_compile_options()
def compile(
    program: ProgramArgument,
    output: Annotated[Path, typer.Option("--output", "-o", help="The program, with its weights, for the server.")],
    options: CompileOptions,
    bundle: Annotated[Path | None, typer.Option(help="Also write what a client needs, without the weights.")] = None,
    inputs: ShapesOption = None,
) -> None:
    """Compile a program and save it."""
    check_writable(output, bundle, reads=list_files_read(program, inputs, options))
    compiled, _ = compile_named(program, inputs, options)
    write_file(output, compiled.seal())
    if bundle:
        write_file(bundle, compiled.bundle.seal())
