"""`slotwise run`"""

from __future__ import annotations

import json
import time
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from slotwise.backends.circuit import Times
from slotwise.cli.files import ResultsOption, check_writable, give_results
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
    ThreadsOption,
    ToleranceOption,
    compile_named,
    files_named,
)
from slotwise.errors import located
from slotwise.files import write_file


def run(
    program: ProgramArgument,
    inputs: Annotated[
        list[Path],
        typer.Option(
            help="The arguments: arg0, arg1, ... in an .npz or .json file, or one .npy or .csv file each. Repeatable."
        ),
    ],
    samples: SamplesOption = None,
    output: ResultsOption = None,
    backend: BackendOption = "seal",
    layouts: LayoutsOption = "search",
    bounds: BoundsOption = None,
    public: PublicOption = None,
    tolerance: ToleranceOption = 1e-3,
    scheme: SchemeOption = None,
    public_key: PublicKeyOption = False,
    clean_slots: CleanSlotsOption = False,
    threads: ThreadsOption = 1,
    repeat: Annotated[int, typer.Option(min=1, help="Run this many times, for steadier timings.")] = 1,
    report: Annotated[Path | None, typer.Option(help="Save the stats, median times and sizes (.json).")] = None,
) -> None:
    """Compile a program, then encrypt the inputs, evaluate it and decrypt the results."""
    check_writable(output, report, reads=[Path(program), *inputs, *(samples or ())])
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
        public_key=public_key,
        clean_slots=clean_slots,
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
    give_results(results, output)
    if report:
        medians = Times(*np.median(laps, axis=0).tolist())
        figures = runner.stats | medians._asdict() | {"setup_s": setup_s} | session.traffic()._asdict()
        write_file(report, f"{json.dumps(figures, indent=2)}\n".encode())
