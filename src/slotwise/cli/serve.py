"""`slotwise serve`"""

from __future__ import annotations

import signal
import socket
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Annotated, Any

import typer

from slotwise.base.extras import import_extra
from slotwise.cli.arguments import read_some_arguments
from slotwise.cli.files import locate_files
from slotwise.cli.sides import SavedArgument, ThreadsOption
from slotwise.deploy.format.bundle import Bundle
from slotwise.deploy.format.messages import serialize_public
from slotwise.deploy.page.files import list_page_files, parse_origin
from slotwise.deploy.protocol import TOKEN_VARIABLE, estimate_worker_timeout, is_loopback, require_sendable
from slotwise.deploy.serve.clients import Clients, measure_reserve
from slotwise.deploy.serve.folder import Quotas, open_folder
from slotwise.deploy.serve.pool import Pool
from slotwise.deploy.serve.service import Service
from slotwise.errors import InputError, Location, locating
from slotwise.program import load


def _seconds(meaning: str, least: float = 0.1) -> Any:
    return typer.Option(min=least, max=1e6, metavar="SECONDS", help=meaning)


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
    data: Annotated[
        Path | None, typer.Option(metavar="FOLDER", help="Keep each client's keys, tables and state here.")
    ] = None,
    quota: Annotated[float, typer.Option(min=0, max=1e12, help="The most MiB that one client keeps there.")] = 16384,
    total_quota: Annotated[float, typer.Option(min=0, max=1e12, help="The most MiB for all of them.")] = 65536,
    page: Annotated[bool, typer.Option("--page", help="Also serve a page that encrypts in the browser.")] = False,
    allow_origin: Annotated[
        list[str] | None, typer.Option(metavar="ORIGIN", help="Let pages of this origin call the server. Repeatable.")
    ] = None,
    worker_timeout: Annotated[
        float | None,
        _seconds("After this a worker is replaced. By default 60 plus 50 times the predicted time."),
    ] = None,
    idle_timeout: Annotated[float, _seconds("After this a connection that stalls is dropped.")] = 30,
    shutdown_timeout: Annotated[float, _seconds("For requests to finish, after SIGTERM or Ctrl-C.", least=0)] = 5,
    ssl_certfile: Annotated[Path | None, typer.Option(help="A certificate chain in PEM, to serve HTTPS.")] = None,
    ssl_keyfile: Annotated[Path | None, typer.Option(help="Its private key, unless that file has it too.")] = None,
    ssl_keyfile_password: Annotated[
        str | None, typer.Option(envvar="SLOTWISE_SSL_KEYFILE_PASSWORD", help="For a key that is encrypted.")
    ] = None,
    ssl_ciphers: Annotated[str | None, typer.Option(help="The ciphers of TLS 1.2, in OpenSSL's syntax.")] = None,
) -> None:
    """Serve a program over HTTP, for `slotwise.connect`."""
    for module in ("fastapi", "uvicorn"):
        import_extra(module, "serve")
    from slotwise.deploy.serve.access import Access
    from slotwise.deploy.serve.http_server import Tls, run_server
    from slotwise.deploy.serve.routes import create_app

    require_sendable(token)
    if token == "" or (token is None and not is_loopback(host)):
        raise InputError(f"without a token, anyone who reaches {host} could use this", f"Set {TOKEN_VARIABLE} to one.")
    access = Access(token, [*map(parse_origin, allow_origin or ())])
    tls = Tls(ssl_certfile, ssl_keyfile, ssl_keyfile_password, ssl_ciphers)
    with locating(Location(str(program))):
        loaded = load(program)._with_weights
        loaded.bundle.require_separate_sides()
        files = list_page_files(loaded.bundle) if page else {}
    with locating(locate_files(inputs)):
        held = _read_public(inputs, loaded.bundle) if inputs else None
    pool = Pool(loaded.seal(), workers, threads, worker_timeout or estimate_worker_timeout(loaded.bundle.stats))
    with _listen(host, port) as listener, _ending_on_signals(), ExitStack() as stack, closing(pool):
        with locating(Location(str(program))):
            pool.start()
            service = Service(loaded, pool, int(key_memory * 2**20), held)
        clients = None
        if data:
            quotas = Quotas(int(quota * 2**20), int(total_quota * 2**20), measure_reserve(service))
            clients = Clients(service, stack.enter_context(open_folder(data, loaded.bundle.fingerprint, quotas)))
        url = f"http{'s' if ssl_certfile else ''}://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
        print(f"Serving {program} at {url}, with room for the keys of {service.capacity} clients", flush=True)
        if page:
            print("Open that address in a browser for the page", flush=True)
        if loaded.signature.kept and not data:
            print("Without --data it keeps nothing, so each call must bring all the arguments", flush=True)
        app = create_app(service, clients, access, idle_timeout, files)
        run_server(app, listener, tls, idle_timeout, shutdown_timeout, pool.close)


def _read_public(inputs: list[Path], bundle: Bundle) -> list[bytes]:
    arrays = read_some_arguments(inputs, bundle.signature, bundle.signature.numbers(secret=False))
    return serialize_public(bundle, [*arrays.values()])


@contextmanager
def _ending_on_signals() -> Iterator[None]:
    """Makes SIGTERM unwind as Ctrl-C does, so that the workers end too while they load. Neither is a failure."""
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with suppress(KeyboardInterrupt):
            yield
    finally:
        signal.signal(signal.SIGTERM, previous)


def _listen(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, TypeError) as error:
        raise InputError(f"cannot listen on {host}, port {port}: {error}", "Give another --host or --port.") from None
    # Connections inherit this. Without it, a short answer waits for the client to acknowledge its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
