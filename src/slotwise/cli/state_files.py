"""The file that `slotwise eval --state` keeps: a state, with the calls that it has counted."""

from __future__ import annotations

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from slotwise.base.file_locks import try_lock
from slotwise.base.files import read_file, write_file
from slotwise.deploy.format.accounts import IDENTITY_SIZE
from slotwise.deploy.format.bundle import Bundle
from slotwise.deploy.format.envelope import Envelope, Kind, malformed_error, open_envelope
from slotwise.deploy.ledger import KEPT_RESULTS, MemoryLedger
from slotwise.errors import InputError, Location, locating


@contextmanager
def updating_ledger(path: Path, bundle: Bundle, key: bytes) -> Iterator[MemoryLedger]:
    """Yields the file's ledger, or an empty one, and saves any change unless there is an error.

    Commands that name the same file take turns.
    """
    with _locking(path):
        with locating(Location(str(path))):
            envelope = open_envelope(read_file(path), Kind.LEDGER) if path.exists() else None
            ledger = _read_ledger(envelope.require(bundle.fingerprint, key)) if envelope else MemoryLedger()
        before = ledger.state
        yield ledger
        if ledger.state and ledger.state is not before:
            results = [*filter(None, ledger.results.values())]
            write_file(path, bundle.seal_parts(Kind.LEDGER, key, [ledger.state, b"".join(ledger.results), *results]))


def extract_state(data: bytes) -> bytes:
    """Returns the message that `Server.state` would, given the file's bytes."""
    return _read_ledger(open_envelope(data, Kind.LEDGER)).state or b""


def _read_ledger(envelope: Envelope) -> MemoryLedger:
    """Its parts are the state, the identities of all its calls, and the results of the last ones."""
    if len(envelope.parts) < 2:
        raise malformed_error(Kind.LEDGER)
    state, joined, *results = map(bytes, envelope.parts)
    identities = [joined[at : at + IDENTITY_SIZE] for at in range(0, len(joined), IDENTITY_SIZE)]
    if not state or len(joined) % IDENTITY_SIZE or len(results) != min(len(identities), KEPT_RESULTS):
        raise malformed_error(Kind.LEDGER)
    ledger = MemoryLedger()
    ledger.replace(state, is_whole=True)
    for identity, result in zip(identities, [b""] * (len(identities) - len(results)) + results, strict=True):
        ledger.commit(state, identity, result)
    return ledger


@contextmanager
def _locking(path: Path) -> Iterator[None]:
    """Locks an empty file beside this one, which is itself replaced."""
    target = Path(os.path.realpath(path))
    try:
        with closing(sqlite3.connect(target.with_name(f".{target.name}.lock"), timeout=0.2)) as lock:
            while not try_lock(lock):  # each wait is short, so that Ctrl-C can end a longer one
                pass
            yield
    except sqlite3.Error as error:
        way_out = f"Make its folder writable, and delete any .{target.name}.lock there."
        raise InputError(f"cannot lock this file: {error}", way_out, Location(str(path))) from None
