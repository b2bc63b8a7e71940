"""`slotwise emit`"""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from slotwise.backends.lattigo.emit import go_sources, is_replaceable, write_sources, write_weights
from slotwise.cli.programs import (
    BoundsOption,
    LayoutsOption,
    ProgramArgument,
    PublicOption,
    SamplesOption,
    SchemeOption,
    ShapesOption,
    ToleranceOption,
    compile_named,
)
from slotwise.errors import InputError, Location
from slotwise.files import writing


def emit(
    program: ProgramArgument,
    output: Annotated[Path, typer.Option("--output", "-o", help="A new or empty folder, or one written before.")],
    inputs: ShapesOption = None,
    samples: SamplesOption = None,
    layouts: LayoutsOption = "search",
    bounds: BoundsOption = None,
    public: PublicOption = None,
    tolerance: ToleranceOption = 1e-3,
    scheme: SchemeOption = None,
) -> None:
    """Write a program as a Go module for Lattigo, with its weights in a file beside the source."""
    with writing(output):
        if not is_replaceable(output):
            raise InputError(
                "this holds files that slotwise did not write", "Name a new or empty folder.", Location(str(output))
            )
    runner, _ = compile_named(
        program,
        inputs,
        samples,
        bounds,
        public,
        backend="lattigo",
        scheme=scheme,
        tolerance=tolerance,
        layouts=layouts,
    )
    with writing(output):
        write_sources(go_sources(runner.compiled.circuit), output)
        write_weights(runner.compiled.circuit, output)
    typer.echo(f"Wrote {output}. Build it there with `go build`.")
