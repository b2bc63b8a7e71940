"""The work of `slotwise eval`: one call, with the tables that stay in their files and the state that one keeps."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import NamedTuple

from slotwise.base.files import read_file, write_file
from slotwise.cli.arguments import read_some_arguments
from slotwise.cli.files import locate_files
from slotwise.cli.state_files import updating_ledger
from slotwise.deploy.format.envelope import Envelope, Kind, open_envelope, scan_envelope
from slotwise.deploy.format.messages import CallReader, Head, require_stored, stream_request
from slotwise.deploy.ledger import MemoryLedger
from slotwise.deploy.server import Server, describe_server, store_envelopes, use_ledger
from slotwise.deploy.updates import read_update
from slotwise.errors import InputError, Location, locating
from slotwise.signature import format_argument

_KINDS = Kind.REQUEST, Kind.REQUEST_LIST, Kind.STATE


class _Files(NamedTuple):
    kept: list[Envelope]  # those that hold only arguments which a server keeps. A table stays in its file.
    requests: list[bytes]


def run_files(
    server: Server, paths: Sequence[Path], inputs: Sequence[Path], state: Path | None, output: Path | None
) -> None:
    """Stores what a server keeps, and runs the other requests. The state is durable before the result is written."""
    reader, key = describe_server(server)
    signature = reader.bundle.signature
    kept, requests = _read_requests(reader, key, paths)
    if not (requests or state):  # no call is counted, so it needs no id of a client's
        requests = [b"".join(stream_request(reader.bundle, reader.sizes, key, [], Head(0), []).pieces)]
    if not requests and (output or inputs):
        raise InputError(
            "these requests hold only arguments that the server keeps, so there is no call",
            "Add the request of a call. If that has no argument, make it with `slotwise encrypt` and no --inputs.",
        )
    with locating(locate_files(inputs or paths)):
        public = read_some_arguments(inputs, signature, signature.numbers(secret=False) if requests else [])
    with updating_ledger(state, reader.bundle, key) if state else nullcontext(MemoryLedger()) as ledger:
        use_ledger(server, ledger)
        if kept:
            _require_new_states(reader, key, ledger, kept, state)
            store_envelopes(server, kept)
        if state and requests:  # or a request could bring the States itself, and its call would be kept nowhere
            require_stored(signature, signature.states.keys() - reader.open_state(key, ledger.read()))
        result = server.run(requests, *public.values()) if requests else b""
    if output:
        write_file(output, result)


def _require_new_states(
    reader: CallReader, key: bytes, ledger: MemoryLedger, kept: Sequence[Envelope], state: Path | None
) -> None:
    """Refuses a first value for a State that has one, since a command that is repeated would lose every call."""
    if held := reader.open_state(key, ledger.read()).keys() & read_update(reader, key, kept).states:
        raise InputError(
            f"this file holds {format_argument(min(held), reader.bundle.signature.names)}, and a request does too",
            "Leave that request out. To start again from it, delete this file, or name another.",
            Location(str(state)),
        )


def _read_requests(reader: CallReader, key: bytes, paths: Sequence[Path]) -> _Files:
    signature, files = reader.bundle.signature, _Files([], [])
    for path in paths:
        with locating(Location(str(path))):
            data = None if signature.stored and os.path.isfile(path) else read_file(path)
            envelope = scan_envelope(path, *_KINDS) if data is None else open_envelope(data, *_KINDS)
            envelope.require(reader.bundle.fingerprint, key)
            held = reader.read_request(key, envelope).inputs.keys() if envelope.kind is Kind.REQUEST else set()
            if envelope.kind is Kind.STATE or (held and held <= {*signature.kept}):
                files.kept.append(envelope)
            else:
                files.requests.append(data or envelope.seal())
    return files
