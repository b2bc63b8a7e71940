"""`slotwise run`"""

from __future__ import annotations

import json
import time
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from slotwise.base.arrays import Array
from slotwise.base.files import write_file
from slotwise.cli.files import check_writable
from slotwise.cli.model_rows import GivenArguments
from slotwise.cli.options import CompileOptions, ProgramArgument, with_compile_options
from slotwise.cli.programs import compile_named, list_files_read
from slotwise.cli.results import ResultsOption, give_results
from slotwise.deploy.batches import check_batches, run_batches
from slotwise.errors import InputError
from slotwise.fresh_program import FreshProgram
from slotwise.program import Program
from slotwise.runtime.session import Times


@with_compile_options()
def run(
    program: ProgramArgument,
    inputs: Annotated[
        list[Path],
        typer.Option(
            help="The arguments: by name in an .npz or .json file, or one .npy or .csv file each. Repeatable."
        ),
    ],
    options: CompileOptions,
    output: ResultsOption = None,
    threads: Annotated[
        int | None, typer.Option(min=1, help="The most threads that the backend may use.", show_default="every core")
    ] = None,
    repeat: Annotated[int, typer.Option(min=1, help="Run this many times, for steadier timings.")] = 1,
    report: Annotated[Path | None, typer.Option(help="Save the stats, median times and sizes (.json).")] = None,
    debug: Annotated[
        bool, typer.Option("--debug", help="Decrypt after each step, and name the first line whose error is too large.")
    ] = False,
) -> None:
    """Compile a program, then encrypt the inputs, evaluate it and decrypt the results."""
    check_writable(output, report, reads=list_files_read(program, inputs, options))
    if debug and (report or repeat > 1):
        raise InputError("a debugging run measures no times", "Leave out --debug, or --report and --repeat.")
    compiled, given = compile_named(program, inputs, options, threads)
    with given.locating():
        if debug:
            _debug(compiled, given, output)
            return
        batches = check_batches(compiled.signature, given.values, compiled.check)
    start = time.perf_counter()
    session = compiled.runner.open_session()
    setup_s = time.perf_counter() - start
    laps = []

    def run_batch(arguments: list[Array]) -> list[Array]:
        for _ in range(repeat):
            results, times = compiled.runner.run(arguments)
            laps.append(times)
        return results

    give_results(run_batches(compiled.signature, batches, run_batch), output)
    if report:
        medians = Times(*np.median(laps, axis=0).tolist())
        figures = dict(compiled.stats) | medians._asdict() | {"setup_s": setup_s} | session.traffic._asdict()
        write_file(report, f"{json.dumps(figures, indent=2)}\n".encode())


def _debug(compiled: FreshProgram, given: GivenArguments, output: Path | None) -> None:
    """Prints the error after each line, and gives the results only if they are right."""
    found = Program(compiled).debug(*given.values.values())
    typer.echo(str(found), err=True)
    if found.line:
        raise typer.Exit(1)
    give_results(found.result, output)
