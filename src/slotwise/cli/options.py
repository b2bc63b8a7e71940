"""The options that every command which compiles has, declared once."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

import typer

from slotwise.base.formatting import format_table
from slotwise.compiler.instrumentation import PassRecorder
from slotwise.errors import InputError
from slotwise.fhe.capabilities import DEFAULT_BACKEND

Command = Callable[..., None]

ProgramArgument = Annotated[
    str,
    typer.Argument(help="A .mlir or .onnx file, or file.py:name of a function or a model.", metavar="PROGRAM"),
]
ShapesOption = Annotated[
    list[Path] | None, typer.Option(help="Arguments as for run, if the program does not say their shapes.")
]
PrintOption = Annotated[
    list[str] | None,
    typer.Option(metavar="PASS", help="Print the IR after this pass, or after all, to standard error. Repeatable."),
]
TimeOption = Annotated[bool, typer.Option("--time-passes", help="Print the time of each pass to standard error.")]


@dataclass(frozen=True)
class CompileOptions:
    """Each field is an option of the command line, by way of `with_compile_options`."""

    samples: Annotated[
        list[Path] | None,
        typer.Option(
            help="Typical inputs, like --inputs but with one more leading axis, or one to a row."
            " For a model, the rows that it was trained on."
        ),
    ] = None
    bounds: Annotated[
        list[str] | None,
        typer.Option(
            metavar="arg0=LOW:HIGH", help="An argument's range. Commas give each column an end of its own. Repeatable."
        ),
    ] = None
    public: Annotated[
        list[str] | None, typer.Option(metavar="arg1", help="An argument that is not encrypted. Repeatable.")
    ] = None
    stored: Annotated[
        list[str] | None, typer.Option(metavar="arg0", help="An argument that is sent once, and kept. Repeatable.")
    ] = None
    state: Annotated[
        list[str] | None,
        typer.Option(
            metavar="arg0",
            help="A kept argument that a result replaces. Its --bounds are those of its first value. Repeatable.",
        ),
    ] = None
    calls: Annotated[
        int | None, typer.Option(min=1, help="The calls that a state can go through.", show_default="1000")
    ] = None
    tolerance: Annotated[
        float | None, typer.Option(help="The largest absolute error of a float result.", show_default="0.001")
    ] = None
    agreement: Annotated[
        float | None, typer.Option(help="In place of a tolerance: the share of labels that match the clear model's.")
    ] = None
    batch: Annotated[
        int | None, typer.Option(min=1, help="The rows of a fitted model in one request.", show_default="1")
    ] = None
    like: Annotated[
        Path | None,
        typer.Option(
            metavar="PROGRAM",
            help="An earlier version, or its bundle, whose keys and stored values must keep working."
            " Options that are left out are that version's.",
        ),
    ] = None
    backend: Annotated[
        str | None, typer.Option(help="lattigo, seal, openfhe or simulate.", show_default=DEFAULT_BACKEND)
    ] = None
    layouts: Annotated[str, typer.Option(help="search or propagate.")] = "search"
    scheme: Annotated[
        str | None, typer.Option(help="bgv, bfv or ckks. By default bgv for integers and ckks for floats.")
    ] = None
    public_key: Annotated[bool, typer.Option("--public-key", help="Let others encrypt, at the price of noise.")] = False
    clean_slots: Annotated[bool, typer.Option("--clean-slots", help="Zero the slots outside the results.")] = False
    print_ir_after: PrintOption = None
    time_passes: TimeOption = False


def with_compile_options(**fixed: str) -> Callable[[Command], Command]:
    """Gives a command these options, but for the fixed ones, in place of its parameter `options`."""

    def decorated(command: Command) -> Command:
        declared, shared = (
            dict(inspect.signature(each, eval_str=True).parameters) for each in (command, CompileOptions)
        )
        parameters = [each for name, each in (declared | shared).items() if name not in ("options", *fixed)]

        @wraps(command)
        def expanded(**given: Any) -> None:
            values: dict[str, Any] = {name: given.pop(name) for name in shared if name in given} | fixed
            command(options=CompileOptions(**values), **given)

        vars(expanded)["__signature__"] = inspect.Signature(parameters)
        expanded.__annotations__ = {each.name: each.annotation for each in parameters}
        return expanded

    return decorated


@contextmanager
def recording_passes(
    printed: Sequence[str] | None, timed: bool, stages: Mapping[str, Sequence[str]]
) -> Iterator[PassRecorder]:
    """Yields a `PassRecorder`, and prints what it saw even if the work is refused.

    `stages` has the passes that each takes in.
    """
    by_name = {name: [stage] for stage, parts in stages.items() for name in (stage, *parts)} | {"all": [*stages]}
    for name in printed or ():
        if name not in by_name:
            raise InputError(
                f"--print-ir-after names {name!r}, which is not run", f"Choose from: {', '.join(by_name)}."
            )
    recorder = PassRecorder({stage for name in printed or () for stage in by_name[name]})
    try:
        yield recorder
    finally:
        sys.stderr.writelines(recorder.texts)
        if timed:
            typer.echo(_format_times(recorder), err=True)


def _format_times(recorder: PassRecorder) -> str:
    total = sum(map(sum, recorder.seconds.values()))
    rows = [
        (f"{sum(runs):.3f}", f"{sum(runs) / total:.0%}", str(len(runs)), name)
        for name, runs in recorder.seconds.items()
    ]
    return format_table(
        ("Seconds", "Share", "Runs", "Pass"), [*rows, (f"{total:.3f}", "", "", "in all")], right=(0, 1, 2)
    )
