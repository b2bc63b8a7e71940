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
from slotwise.cli.files import ResultsOption, check_writable, give_results, locate_files
from slotwise.cli.options import CompileOptions, ProgramArgument, with_compile_options
from slotwise.cli.programs import compile_named, list_files_read
from slotwise.errors import InputError, locating
from slotwise.explain import debugging
from slotwise.fresh_program import FreshProgram
from slotwise.runtime.session import Times


@with_compile_options()
def run(
    program: ProgramArgument,
    inputs: Annotated[
        list[Path],
        typer.Option(
            help="The arguments: arg0, arg1, ... in an .npz or .json file, or one .npy or .csv file each. Repeatable."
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
    compiled, arguments = compile_named(program, inputs, options, threads)
    with locating(locate_files(inputs)):
        if debug:
            _debug(compiled, arguments, output)
            return
        compiled.check(arguments := compiled.signature.fill_all(arguments)[0])
    start = time.perf_counter()
    session = compiled.runner.open_session()
    setup_s = time.perf_counter() - start
    laps = []
    for _ in range(repeat):
        results, times = compiled.runner.run(arguments)
        laps.append(times)
    give_results(results, output)
    if report:
        medians = Times(*np.median(laps, axis=0).tolist())
        figures = dict(compiled.stats) | medians._asdict() | {"setup_s": setup_s} | session.traffic._asdict()
        write_file(report, f"{json.dumps(figures, indent=2)}\n".encode())


def _debug(compiled: FreshProgram, arguments: list[Array], output: Path | None) -> None:
    """Prints the error after each line, and gives the results only if they are right."""
    found = debugging.debug(compiled, *compiled.signature.fill_all(arguments), tolerance=None)
    typer.echo(str(found), err=True)
    if found.line:
        raise typer.Exit(1)
    give_results(found.result if isinstance(found.result, tuple) else [found.result], output)
