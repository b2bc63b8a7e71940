"""`slotwise explain`"""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from slotwise.cli.files import check_writable
from slotwise.cli.options import CompileOptions, ShapesOption, with_compile_options
from slotwise.cli.programs import compile_named, list_files_read
from slotwise.deploy.format.envelope import read_kind
from slotwise.errors import InputError, Location, locating
from slotwise.program import Program, load


@with_compile_options()
def explain(
    program: Annotated[
        str, typer.Argument(help="As for run, or a program or a bundle from `slotwise compile`.", metavar="PROGRAM")
    ],
    options: CompileOptions,
    inputs: ShapesOption = None,
    html: Annotated[Path | None, typer.Option(help="Also write a page that draws the layouts and the levels.")] = None,
) -> None:
    """Compile a program, and show its parameters, sizes, error and cost by source line. No key is made."""
    check_writable(html, reads=list_files_read(program, inputs, options))
    with locating(Location(program)):
        if read_kind(Path(program)) is None:
            compiled = Program(compile_named(program, inputs, options)[0])
        elif inputs or options != CompileOptions():
            raise InputError("this program is compiled already", "Leave the options out, or explain its source.")
        else:
            compiled = load(program)
        typer.echo(str(compiled))
        if html:
            compiled.save_html(html)
