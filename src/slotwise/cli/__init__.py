"""The `slotwise` command."""

import sys
from importlib.metadata import version
from typing import Annotated

import typer

from slotwise.cli.calibrate import calibrate
from slotwise.cli.compile import compile
from slotwise.cli.emit import emit
from slotwise.cli.explain import explain
from slotwise.cli.opt import opt
from slotwise.cli.run import run
from slotwise.cli.serve import serve
from slotwise.cli.sides import decrypt, encrypt, evaluate, keygen
from slotwise.errors import Error

app = typer.Typer(
    help="Compile NumPy functions, ONNX models and MLIR files to run on encrypted data.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (run, explain, compile, keygen, encrypt, evaluate, decrypt, serve, opt, emit, calibrate):
    app.command("eval" if command is evaluate else None)(command)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"slotwise {version('slotwise')}")
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")] = False,
) -> None:
    pass


def main() -> None:
    try:
        app(prog_name="slotwise")
    except Error as error:
        sys.exit(str(error))
