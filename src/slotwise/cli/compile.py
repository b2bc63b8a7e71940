"""`slotwise compile`"""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from slotwise.cli.files import check_writable
from slotwise.cli.programs import (
    BackendOption,
    BoundsOption,
    CleanSlotsOption,
    LayoutsOption,
    ProgramArgument,
    PublicKeyOption,
    PublicOption,
    SamplesOption,
    SchemeOption,
    ShapesOption,
    ToleranceOption,
    compile_named,
)
from slotwise.deploy.programs import Whole
from slotwise.files import write_file


def compile(
    program: ProgramArgument,
    output: Annotated[Path, typer.Option("--output", "-o", help="The program, with its weights, for the server.")],
    bundle: Annotated[Path | None, typer.Option(help="Also write what a client needs, without the weights.")] = None,
    inputs: ShapesOption = None,
    samples: SamplesOption = None,
    backend: BackendOption = "seal",
    layouts: LayoutsOption = "search",
    bounds: BoundsOption = None,
    public: PublicOption = None,
    tolerance: ToleranceOption = 1e-3,
    scheme: SchemeOption = None,
    public_key: PublicKeyOption = False,
    clean_slots: CleanSlotsOption = False,
) -> None:
    """Compile a program and save it."""
    check_writable(output, bundle, reads=[Path(program), *(inputs or ()), *(samples or ())])
    runner, _ = compile_named(
        program,
        inputs,
        samples,
        bounds,
        public,
        backend=backend,
        scheme=scheme,
        tolerance=tolerance,
        layouts=layouts,
        public_key=public_key,
        clean_slots=clean_slots,
    )
    write_file(output, (whole := Whole(runner)).sealed())
    if bundle:
        write_file(bundle, whole.bundle.sealed())
