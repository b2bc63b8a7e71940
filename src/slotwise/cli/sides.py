"""The steps of a client and a server that exchange files: `slotwise keygen`, `encrypt`, `eval` and `decrypt`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from slotwise.base.files import read_file, write_file, write_pieces
from slotwise.cli.arguments import resolve_argument
from slotwise.cli.files import check_writable, locate_files
from slotwise.cli.model_rows import read_arguments
from slotwise.cli.results import ResultsOption, give_results
from slotwise.cli.state_files import extract_state
from slotwise.deploy.client import stream_request
from slotwise.deploy.format.envelope import Kind, open_envelope, peek_kind
from slotwise.errors import InputError, Location, locating
from slotwise.program import load

BundleArgument = Annotated[
    Path, typer.Argument(help="A bundle or a program from `slotwise compile`.", metavar="BUNDLE")
]
SavedArgument = Annotated[Path, typer.Argument(help="A program from `slotwise compile`.", metavar="PROGRAM")]
ThreadsOption = Annotated[int, typer.Option(min=1, help="The most threads that the backend may use.")]


def keygen(
    bundle: BundleArgument,
    key: Annotated[Path, typer.Option(help="The secret key: keep it. If this file exists, its key is used.")],
    evaluation_keys: Annotated[Path, typer.Option(help="The keys to give to the server.")],
    public_key: Annotated[Path | None, typer.Option(help="A key with which others can encrypt.")] = None,
) -> None:
    """Make a secret key, and the keys that go with it."""
    check_writable(evaluation_keys, public_key, reads=[bundle, key])
    with locating(Location(str(bundle))):
        client = load(bundle).client(key if key.exists() else None)
        others = {public_key: client.public_key()} if public_key else {}
        client.save(key)
        for path, data in (others | {evaluation_keys: client.evaluation_keys()}).items():
            write_file(path, data)


def encrypt(
    bundle: BundleArgument,
    key: Annotated[Path, typer.Option(help="The secret key, or a public one.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The request to give to the server.")],
    inputs: Annotated[
        list[Path] | None, typer.Option(help="The secret arguments, in files as for run. Repeatable.")
    ] = None,
    only: Annotated[
        list[str] | None, typer.Option(metavar="arg1", help="Encrypt this argument, and not all. Repeatable.")
    ] = None,
) -> None:
    """Encrypt the secret arguments, or some of them.

    Without --only it takes all of them, or all that the server does not keep.
    """
    check_writable(output, reads=[bundle, key, *(inputs or ())])
    program, data = load(bundle), read_file(key)
    with locating(Location(str(key))):
        secret = open_envelope(data, Kind.SECRET_KEY, Kind.PUBLIC_KEY).kind is Kind.SECRET_KEY
        party = program.client(key) if secret else program.encryptor(data)
    signature = program._bundle.signature
    numbers = [resolve_argument(name, signature.argument_count, signature.names, "--only") for name in only or ()]
    if public := [number for number in numbers if not signature.specs[number].secret]:
        raise InputError(f"arg{public[0]} is not a secret argument", "Give it to the server, with `eval --inputs`.")
    wanted = sorted({*numbers}) or signature.numbers(secret=True)
    given = read_arguments(inputs or [], signature, wanted, optional=() if only else signature.kept)
    with given.locating():
        write_pieces(output, stream_request(party, given.values).pieces)


def evaluate(
    program: SavedArgument,
    requests: Annotated[
        list[Path],
        typer.Argument(
            help="One request, or one from each party, and those of stored arguments.", metavar="REQUEST..."
        ),
    ],
    evaluation_keys: Annotated[Path, typer.Option(help="The client's, from keygen.")],
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="The encrypted result to give to the client.")
    ] = None,
    inputs: Annotated[list[Path] | None, typer.Option(help="The public arguments. Repeatable.")] = None,
    threads: ThreadsOption = 1,
    state: Annotated[
        Path | None, typer.Option(help="The file that keeps the States from call to call. Each call replaces it.")
    ] = None,
) -> None:
    """Evaluate a program on encrypted arguments.

    With --state, requests that hold only first values make that file, and run no call.
    """
    from slotwise.cli.evaluation import run_files  # a client does without the server's modules

    if not (output or state):
        raise InputError("the result would be lost", "Name a file for it with --output.")
    check_writable(output, state, reads=[program, evaluation_keys, *requests, *(inputs or ())])
    loaded, keys = load(program), read_file(evaluation_keys)
    with locating(Location(str(program))):
        if not loaded._with_weights.signature.states and state:
            raise InputError("this program has no State", "Leave --state out, or compile with it.")
    with locating(Location(str(evaluation_keys))):
        server = loaded.server(keys, threads)
    with locating(locate_files([*requests, *(inputs or ())])):
        run_files(server, requests, inputs or [], state, output)


def decrypt(
    bundle: BundleArgument,
    result: Annotated[Path, typer.Argument(help="The --output or the --state of `slotwise eval`.", metavar="RESULT")],
    key: Annotated[Path, typer.Option(help="The secret key.")],
    output: ResultsOption = None,
) -> None:
    """Decrypt a result, or a state."""
    check_writable(output, reads=[bundle, result, key])
    client, data = load(bundle).client(key), read_file(result)
    with locating(Location(str(result))):
        results = client.decrypt(extract_state(data) if peek_kind(data) == Kind.LEDGER else data)
    give_results(results, output)
