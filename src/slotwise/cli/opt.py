"""`slotwise opt`: runs chosen passes on an MLIR file, and verifies the module after each."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Annotated

import typer
from xdsl.passes import ModulePass
from xdsl.utils.arg_spec import parse_pipeline
from xdsl.utils.exceptions import ArgSpecParseError

from slotwise.base.files import read_file, read_stream, write_file
from slotwise.base.limits import TEXT_FILE, refusing_exhaustion
from slotwise.cli.files import check_writable
from slotwise.cli.options import PrintOption, TimeOption, recording_passes
from slotwise.compiler.frontends.assertions import outline_assertions
from slotwise.compiler.frontends.mlir import parse_bytes
from slotwise.compiler.ingest.secretize import Secretize
from slotwise.compiler.ir.dialects.syntax import to_text
from slotwise.compiler.pipeline import PASSES
from slotwise.errors import InputError, Location, locating


def opt(
    file: Annotated[
        Path, typer.Argument(help="An MLIR file, or - for standard input.", allow_dash=True, metavar="FILE")
    ],
    passes: Annotated[
        list[str] | None,
        typer.Option(
            "--passes", "-p", help=f"As in 'cse,layout-propagation{{slots=1024}}'. The passes: {', '.join(PASSES)}."
        ),
    ] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Write here, and not to standard output.")
    ] = None,
    print_ir_after: PrintOption = None,
    time_passes: TimeOption = False,
) -> None:
    """Run passes on an MLIR file, and print the result."""
    chosen = [each for text in passes or () for each in parse_passes(text)]
    if output:
        check_writable(output)
    name = "<stdin>" if str(file) == "-" else str(file)
    stages = {each.name: () for each in chosen}
    with (
        recording_passes(print_ir_after, time_passes, stages) as recorder,
        locating(Location(name)),
        refusing_exhaustion(),
    ):
        module = parse_bytes(
            read_stream(sys.stdin.buffer, TEXT_FILE) if str(file) == "-" else read_file(file, TEXT_FILE), name
        )
        for each in chosen:
            if not isinstance(each, Secretize):  # which still decides what is public
                outline_assertions(module)
            recorder.run_pass(each, module)
            module.verify()
    if output:
        write_file(output, to_text(module).encode())
    else:
        sys.stdout.write(to_text(module))


def parse_passes(text: str) -> list[ModulePass]:
    """Returns the passes that a text such as `cse,to-rlwe{scheme=bgv}` names, with their options."""
    try:
        specs = list(parse_pipeline(text))
        for spec in specs:
            if spec.name not in PASSES:
                raise InputError(f"there is no pass {spec.name!r}", f"Choose from: {', '.join(PASSES)}.")
        return [PASSES[spec.name].from_spec(spec) for spec in specs]
    except (ArgSpecParseError, ValueError) as error:
        reason = str(error).strip().splitlines()[-1 if isinstance(error, ArgSpecParseError) else 0].strip()
        raise InputError(
            f"cannot read the passes {text!r}: {reason}",
            "Write them as in 'cse,to-rlwe{scheme=bgv rescale=never}'.",
        ) from None
