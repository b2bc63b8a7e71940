"""`slotwise page`"""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from slotwise.base.files import write_file, writing
from slotwise.cli.sides import BundleArgument
from slotwise.deploy.page.files import INDEX, list_page_files
from slotwise.errors import InputError, Location
from slotwise.program import load


def page(
    bundle: BundleArgument,
    server: Annotated[str, typer.Option(metavar="URL", help="Where visitors' browsers reach `slotwise serve`.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="A new or empty folder, or one written before.")],
) -> None:
    """Write a program's web page as static files, for another host than its server."""
    files = list_page_files(load(bundle)._bundle, server)
    with writing(output):
        if output.exists() and any(output.iterdir()) and not all((output / path).exists() for path in files):
            cause = "this holds files that slotwise did not write"
            raise InputError(cause, "Name a new or empty folder.", Location(str(output)))
        (output / "client").mkdir(parents=True, exist_ok=True)
    for path, content in files.items():
        write_file(output / path, content)
    typer.echo(f"Wrote {output / INDEX}. Put the folder on a web host, and give the server that host's --allow-origin.")
