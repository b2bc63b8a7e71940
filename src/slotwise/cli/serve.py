"""`slotwise serve`"""

from __future__ import annotations

import socket
from pathlib import Path
from typing import Annotated

import typer

from slotwise.base.extras import import_extra
from slotwise.cli.arguments import read_some_arguments
from slotwise.cli.files import locate_files
from slotwise.cli.sides import SavedArgument, ThreadsOption
from slotwise.deploy.protocol import TOKEN_VARIABLE, is_loopback, require_sendable
from slotwise.deploy.serve.service import Service
from slotwise.errors import InputError, Location, locating
from slotwise.program import load


def serve(
    program: SavedArgument,
    host: Annotated[str, typer.Option(help="The address to listen on. Any but loopback needs a token.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes a free one.")] = 8000,
    token: Annotated[
        str | None, typer.Option(envvar=TOKEN_VARIABLE, help="A bearer token that clients must give.")
    ] = None,
    workers: Annotated[int, typer.Option(min=1, help="Processes that evaluate, each one request at a time.")] = 1,
    threads: ThreadsOption = 1,
    key_memory: Annotated[float, typer.Option(min=0, max=1e9, help="The most MiB for all clients' keys.")] = 4096,
    inputs: Annotated[
        list[Path] | None, typer.Option(help="The public arguments, if clients are not to give them. Repeatable.")
    ] = None,
) -> None:
    """Serve a program over HTTP, for `slotwise.connect`."""
    for module in ("fastapi", "uvicorn"):
        import_extra(module, "serve")
    from slotwise.deploy.serve import routes

    require_sendable(token)
    if token == "" or (token is None and not is_loopback(host)):
        raise InputError(f"without a token, anyone who reaches {host} could use this", f"Set {TOKEN_VARIABLE} to one.")
    with locating(Location(str(program))):
        loaded = load(program)._with_weights
    signature, public = loaded.signature, None
    with _listen(host, port) as listener, locating(locate_files(inputs or [program])):
        if inputs:
            public = [*read_some_arguments(inputs, signature, signature.numbers(secret=False)).values()]
        service = Service(loaded, workers, threads, int(key_memory * 2**20), public)
        url = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
        print(f"Serving {program} at {url}, with room for the keys of {service.capacity} clients", flush=True)
        routes.serve(service, token, listener)


def _listen(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, TypeError) as error:
        raise InputError(f"cannot listen on {host}, port {port}: {error}", "Give another --host or --port.") from None
    # Connections inherit this. Without it, a short answer waits for the client to acknowledge its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
