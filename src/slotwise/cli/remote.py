"""The steps of a client of `slotwise serve`: `slotwise store`, `call`, `state`, `invite` and `delete`."""

from __future__ import annotations

import secrets
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from slotwise.base.files import read_file, write_file
from slotwise.cli.arguments import read_some_arguments, resolve_argument
from slotwise.cli.files import check_writable, locate_files
from slotwise.cli.model_rows import read_arguments
from slotwise.cli.results import ResultsOption, give_results
from slotwise.deploy.format.envelope import Kind, scan_envelope
from slotwise.deploy.protocol import TOKEN_VARIABLE, parse_invitation
from slotwise.deploy.remote import (
    Remote,
    UnconfirmedError,
    call_numbered,
    connect,
    list_call_arguments,
    store_envelopes,
    store_numbered,
)
from slotwise.deploy.updates import require_kept
from slotwise.errors import InputError, Location, locating

UrlArgument = Annotated[str, typer.Argument(help="As `slotwise serve` prints it.", metavar="URL")]
KeyOption = Annotated[Path, typer.Option(help="The secret key, which also shows the server whose the data is.")]
TokenOption = Annotated[str | None, typer.Option(envvar=TOKEN_VARIABLE, help="The server's bearer token.")]
TimeoutOption = Annotated[
    float | None, typer.Option(help="The most seconds for which the server may be silent or away.")
]


def store(
    url: UrlArgument,
    key: Annotated[
        Path, typer.Option(help="The secret key: keep it. If this file is absent, a new key is saved there.")
    ],
    inputs: Annotated[list[Path] | None, typer.Option(help="The values, in files as for run. Repeatable.")] = None,
    only: Annotated[
        list[str] | None, typer.Option(metavar="arg0", help="Store this argument, and not all. Repeatable.")
    ] = None,
    request: Annotated[Path | None, typer.Option(help="From `slotwise encrypt`, in place of --inputs.")] = None,
    token: TokenOption = None,
    timeout: TimeoutOption = None,
) -> None:
    """Have a server keep tables and the first values of states."""
    if bool(inputs) == bool(request) or (request and only):
        raise InputError("this takes either values or a request", "Give --inputs with any --only, or else --request.")
    remote = connect(url, token, key if request or key.exists() else None, timeout)
    if request:
        with locating(Location(str(request))):
            return store_envelopes(remote, [scan_envelope(request, Kind.REQUEST, Kind.STATE)])
    signature = remote._bundle.signature
    numbers = {resolve_argument(name, signature.argument_count, signature.names, "--only") for name in only or ()}
    require_kept(signature, numbers)
    given = read_arguments(inputs or [], signature, sorted(numbers) or signature.kept)
    if not key.exists():
        remote.client.save(key)
        typer.echo(f"Note: {key} has a new secret key. Keep it: nothing else can use or delete the data.", err=True)
    with given.locating():
        store_numbered(remote, given.values)


def call(
    url: UrlArgument,
    key: Annotated[Path | None, typer.Option(help="The secret key. Leave it out with an invitation.")] = None,
    inputs: Annotated[
        list[Path] | None, typer.Option(help="The arguments that the server does not keep, as for run. Repeatable.")
    ] = None,
    request: Annotated[
        list[Path] | None, typer.Option(help="From `slotwise encrypt`, in place of the secret arguments. Repeatable.")
    ] = None,
    output: ResultsOption = None,
    token: Annotated[
        str | None, typer.Option(envvar=TOKEN_VARIABLE, help="The server's bearer token, or an invitation.")
    ] = None,
    timeout: TimeoutOption = None,
) -> None:
    """Call a server's program, and decrypt the result."""
    check_writable(output, reads=[*filter(None, [key]), *(inputs or ()), *(request or ())])
    if (is_party := bool(parse_invitation(token))) and output:
        raise InputError("an invitation gives no result", "Leave --output out.")
    remote = connect(url, token, key, timeout)
    if not (key or is_party) and (request or (remote._keeps_data and remote._bundle.signature.kept)):
        raise InputError("this call needs the secret key that its other values are under", "Give it with --key.")
    try:
        result = _send_requests(remote, request, inputs or []) if request else _send_values(remote, inputs or [])
    except UnconfirmedError as error:
        paths = request or [Path(f"unconfirmed-{secrets.token_hex(4)}.request")]
        if not request:
            write_file(paths[0], error.request[0])
        listed = " ".join(f"--request {path}" for path in paths)
        error.way_out = f"Call again with {listed}, which counts once. Give only public arguments with --inputs then."
        raise
    finally:
        if not key:  # nobody can use these evaluation keys again
            remote.close()
    if not is_party:
        give_results(result, output)


def state(
    url: UrlArgument,
    key: KeyOption,
    output: ResultsOption = None,
    token: TokenOption = None,
    timeout: TimeoutOption = None,
) -> None:
    """Decrypt the state that a server keeps."""
    check_writable(output, reads=[key])
    give_results(connect(url, token, key, timeout).state(), output)


def invite(
    url: UrlArgument,
    key: KeyOption,
    revoke: Annotated[str | None, typer.Option(metavar="TOKEN|all", help="End this invitation, and make none.")] = None,
    token: TokenOption = None,
    timeout: TimeoutOption = None,
) -> None:
    """Print a token with which others can add to a state, and do nothing else."""
    remote = connect(url, token, key, timeout)
    if revoke is None:
        typer.echo(remote.invite())
    else:
        remote.revoke(None if revoke == "all" else revoke)


def delete(url: UrlArgument, key: KeyOption, token: TokenOption = None, timeout: TimeoutOption = None) -> None:
    """Remove all that a server keeps for this key."""
    connect(url, token, key, timeout).delete()


def _send_values(remote: Remote, inputs: Sequence[Path]) -> Any:
    given = read_arguments(inputs, remote._bundle.signature, list_call_arguments(remote))
    with given.locating():
        return call_numbered(remote, given.values)


def _send_requests(remote: Remote, requests: Sequence[Path], inputs: Sequence[Path]) -> Any:
    signature = remote._bundle.signature
    numbers = [number for number in list_call_arguments(remote) if not signature.specs[number].secret]
    with locating(locate_files([*requests, *inputs])):
        result = remote.run([*map(read_file, requests)], *read_some_arguments(inputs, signature, numbers).values())
        return remote.client.decrypt(result) if result else None
