"""`slotwise run`"""

from __future__ import annotations

import json
import time
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from slotwise.backends.circuit import Times
from slotwise.cli.files import check_writable, writing
from slotwise.cli.programs import (
    BoundsOption,
    LayoutsOption,
    ProgramArgument,
    PublicOption,
    SamplesOption,
    SchemeOption,
    ToleranceOption,
    compile_named,
    files_named,
)
from slotwise.errors import located


def run(
    program: ProgramArgument,
    inputs: Annotated[
        list[Path],
        typer.Option(
            help="The arguments: arg0, arg1, ... in an .npz or .json file, or one .npy or .csv file each. Repeatable."
        ),
    ],
    samples: SamplesOption = None,
    output: Annotated[
        Path | None, typer.Option(help="Save the results as out0, out1, ... (.npz), and do not print them.")
    ] = None,
    backend: Annotated[str, typer.Option(help="seal, lattigo or simulate.")] = "seal",
    layouts: LayoutsOption = "search",
    bounds: BoundsOption = None,
    public: PublicOption = None,
    tolerance: ToleranceOption = 1e-3,
    scheme: SchemeOption = None,
    threads: Annotated[int, typer.Option(min=1, help="The most threads that the backend may use.")] = 1,
    repeat: Annotated[int, typer.Option(min=1, help="Run this many times, for steadier timings.")] = 1,
    report: Annotated[Path | None, typer.Option(help="Save the stats, median times and sizes (.json).")] = None,
) -> None:
    """Compile a program, then encrypt the inputs, evaluate it and decrypt the results."""
    for path in filter(None, (output, report)):
        check_writable(path)
    runner, arguments = compile_named(
        program,
        inputs,
        samples,
        bounds,
        public,
        backend=backend,
        scheme=scheme,
        tolerance=tolerance,
        layouts=layouts,
        threads=threads,
    )
    with located(files_named(inputs)):
        arguments = runner.admitted(arguments)
    start = time.perf_counter()
    session = runner.session()
    setup_s = time.perf_counter() - start
    laps = []
    for _ in range(repeat):
        results, times = runner.run(arguments)
        laps.append(times)
    named = {f"out{number}": result for number, result in enumerate(results)}
    if output:
        with writing(output), output.open("wb") as file:
            np.savez(file, allow_pickle=False, **named)
    else:
        for name, result in named.items():
            typer.echo(f"{name} = {np.array2string(result, prefix=f'{name} = ')}")
    if report:
        medians = Times(*np.median(laps, axis=0).tolist())
        figures = runner.stats | medians._asdict() | {"setup_s": setup_s} | session.traffic()._asdict()
        with writing(report):
            report.write_text(json.dumps(figures, indent=2) + "\n")
