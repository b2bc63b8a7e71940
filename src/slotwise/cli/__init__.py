"""The `slotwise` command. Only the module of the command that is run is imported, so a client loads no compiler."""

import sys
import warnings
from importlib import import_module
from typing import Annotated

import typer

from slotwise.errors import Error

# The module and the function of each
_COMMANDS = {
    "run": ("run", "run"),
    "explain": ("explain", "explain"),
    "compile": ("compile", "compile"),
    "keygen": ("sides", "keygen"),
    "encrypt": ("sides", "encrypt"),
    "eval": ("sides", "evaluate"),
    "decrypt": ("sides", "decrypt"),
    "serve": ("serve", "serve"),
    "page": ("page", "page"),
    "store": ("remote", "store"),
    "call": ("remote", "call"),
    "state": ("remote", "state"),
    "invite": ("remote", "invite"),
    "delete": ("remote", "delete"),
    "opt": ("opt", "opt"),
    "emit": ("emit", "emit"),
    "calibrate": ("calibrate", "calibrate"),
}


def create_app(wanted: str = "") -> typer.Typer:
    """Returns the application with the wanted command, or with all of them if that names none."""
    app = typer.Typer(
        help="Compile NumPy functions, ONNX models and MLIR files to run on encrypted data.",
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    app.callback()(_take_options)
    for name in [wanted] if wanted in _COMMANDS else _COMMANDS:
        module, function = _COMMANDS[name]
        app.command(name)(getattr(import_module(f"slotwise.cli.{module}"), function))
    return app


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"slotwise {import_module('importlib.metadata').version('slotwise')}")
        raise typer.Exit


def _take_options(
    _: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")] = False,
) -> None:
    pass


def main() -> None:
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: print(f"Warning: {message}", file=sys.stderr)
            create_app(*sys.argv[1:2])(prog_name="slotwise")
    except Error as error:
        sys.exit(str(error))
