"""The folder of `slotwise serve --data`: its lock, its quotas, and changes that are whole and durable or not made.

A new file is written among the drafts, synced, and renamed into its client's folder. It counts once that client's
`Account` names it, and the account is replaced last, in the same way. So after a crash, whatever no account names is a
leftover. docs/reference/cli.md shows the layout.
"""

from __future__ import annotations

import os
import secrets
import shutil
import sqlite3
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from slotwise.base.file_locks import try_lock
from slotwise.base.files import read_file, sync_folder, write_file, writing
from slotwise.base.formatting import format_bytes
from slotwise.deploy.format.accounts import Account, open_account
from slotwise.deploy.format.envelope import FORMAT, NO_KEY, Envelope, Kind, open_envelope
from slotwise.errors import BackendError, Error, FormatError, InputError, Location, locating

_LABEL, _LOCK, _CLIENTS, _DRAFTS = "slotwise-folder", "slotwise-lock", "slotwise-clients", "slotwise-drafts"
_ACCOUNT = "account"
_LOCK_TIMEOUT = 2.0  # seconds, for a server that is just ending


class NoRoomError(BackendError):
    """A quota or the disk has refused a change. What was kept before is as it was."""


class DamagedError(BackendError):
    """A file of the folder is not as it was written."""

    def __init__(self, what: str, way_out: str) -> None:
        super().__init__(f"the server's file of {what} is damaged or missing", way_out)


@dataclass(frozen=True)
class Quotas:
    """How many bytes a data folder may hold."""

    client: int
    total: int  # for all clients, and the uploads that are under way
    reserve: int  # that each client is charged beside its files, so that no update of a State needs more


@contextmanager
def open_folder(path: Path, program: bytes, quotas: Quotas) -> Iterator[Folder]:
    """Yields the folder for the program with this fingerprint. An old one opens on a full disk too."""
    with ExitStack() as stack:
        with locating(Location(str(path))), writing(path):
            path.mkdir(0o700, parents=True, exist_ok=True)
            stack.enter_context(closing(_lock(path / _LOCK)))
            _require_label(path / _LABEL, program)
            for name in (_CLIENTS, _DRAFTS):
                (path / name).mkdir(0o700, exist_ok=True)
            sync_folder(path)
            sync_folder(path.absolute().parent)
            folder = Folder(path.absolute(), program, quotas)
        yield folder


class Folder:
    """An open data folder. One thread at a time may change a client, and any number may read."""

    def __init__(self, path: Path, program: bytes, quotas: Quotas) -> None:
        self.drafts, self.quotas, self._clients, self._program = path / _DRAFTS, quotas, path / _CLIENTS, program
        self._charges: dict[str, int] = {}  # the bytes of each client, and of each draft larger than the reserve
        self._lock = threading.Lock()
        for leftover in self.drafts.iterdir():
            _remove(leftover)
        for client in self._clients.iterdir():
            sync_folder(client)  # a crash may have come between a rename and its sync
            self._remove_leftovers(client.name)
        sync_folder(self._clients)

    def locate(self, client: str, name: str) -> Path:
        return self._clients / client / name

    def read_account(self, client: str) -> Account | None:
        if not (self._clients / client).exists():
            return None
        try:
            return open_account(self._program, read_file(self.locate(client, _ACCOUNT)))
        except Error:
            way_out = "Have its operator restore it. Or start again: call remote.delete(), and store everything anew."
            raise DamagedError("this client's account", way_out) from None

    def require_room(self, size: int) -> None:
        """Refuses an upload that cannot fit, before it is sent. The quotas are checked again as it arrives."""
        self._require_quota(self.quotas.reserve + size)
        if size > self.quotas.reserve:
            self._require_total(size)
        if size > shutil.disk_usage(self.drafts).free:
            raise _disk_error(f"its disk has less than the {format_bytes(size)} that this takes")

    def commit(self, client: str, account: Account, drafts: Sequence[Draft] = ()) -> None:
        """Replaces the client's account, which may name these drafts. Once it returns, that outlives a power cut."""
        is_new = not (home := self._clients / client).exists()
        place = self.drafts / secrets.token_hex(16) if is_new else home  # so that no client is ever without an account
        is_made = False
        try:
            with _refusing_disk_faults(), closing(Draft(self, _ACCOUNT, is_charged=False)) as record:
                self._charge_client(client, account, drafts)
                record.write(account.seal(self._program))
                place.mkdir(0o700, exist_ok=True)
                for draft in drafts:
                    draft.move(place / draft.name)
                if drafts:
                    sync_folder(place)
                record.move(place / _ACCOUNT)
                sync_folder(place)
                if is_new:
                    place.rename(home)
                    sync_folder(self._clients)
                is_made = True
        finally:
            if is_new:
                _remove(place)
            self._remove_leftovers(client, account if is_made else None)

    def delete(self, client: str) -> None:
        with _refusing_disk_faults(), suppress(FileNotFoundError):
            doomed = (self._clients / client).rename(self.drafts / secrets.token_hex(16))
            sync_folder(self._clients)
            _remove(doomed)
        self.charge(client, 0)

    def charge(self, name: str, size: int, is_limited: bool = False) -> None:
        """Sets the bytes that a client or a draft counts for."""
        with self._lock:
            if is_limited and (growth := size - self._charges.get(name, 0)) > 0:
                self._require_total(growth)
            self._charges[name] = size
            if not size:
                del self._charges[name]

    def _charge_client(self, client: str, account: Account, drafts: Sequence[Draft]) -> None:
        """Refuses an account that grows beyond a quota. One that is over a quota which was lowered may carry on."""
        new = {draft.name: draft.size for draft in drafts}
        sizes = (new[name] if name in new else _measure(self.locate(client, name)) for name in account.files.charged)
        if (size := self.quotas.reserve + sum(sizes)) > self._charges.get(client, 0):
            self._require_quota(size)
        for name in new:
            self.charge(name, 0)
        self.charge(client, size, is_limited=True)

    def _require_quota(self, size: int) -> None:
        if size > self.quotas.client:
            raise NoRoomError(
                f"this client would keep {format_bytes(size)}, and its quota is {format_bytes(self.quotas.client)}",
                "Nothing has changed. Ask the server's operator for a larger --quota.",
            )

    def _require_total(self, growth: int) -> None:
        if sum([*self._charges.values()]) + growth > self.quotas.total:
            raise NoRoomError(
                f"the server keeps at most {format_bytes(self.quotas.total)} in all, and this does not fit",
                "Nothing has changed. Ask its operator for a larger --total-quota, or delete what you no longer need.",
            )

    def _remove_leftovers(self, client: str, account: Account | None = None) -> None:
        """Removes the client's leftovers, and counts what stays. With a damaged account all stays, to be restored."""
        with suppress(DamagedError):
            account = account or self.read_account(client)
        paths = [*(self._clients / client).glob("*")]
        for path in paths if account else ():
            if account and path.name not in {_ACCOUNT, *account.files.names}:
                _remove(path)
        charged = [path for path in paths if not account or path.name in account.files.charged]
        self.charge(client, self.quotas.reserve + sum(map(_measure, charged)) if paths else 0)


class Draft:
    """A file that is being written. Closing it removes it, unless it has been moved."""

    def __init__(self, folder: Folder, kind: str, is_charged: bool = True) -> None:
        self.name, self.size = f"{kind}-{secrets.token_hex(16)}", 0
        self.path, self._folder, self._is_charged = folder.drafts / self.name, folder, is_charged
        with _refusing_disk_faults():
            self._file = open(self.path, "xb", opener=lambda name, flags: os.open(name, flags, 0o600))  # noqa: SIM115

    def write(self, chunk: bytes) -> None:
        """Counts the bytes only as they come, so that an upload which stalls holds no room that it does not fill."""
        self.size += len(chunk)
        if self._is_charged and self.size > self._folder.quotas.reserve:
            self._folder.charge(self.name, self.size, is_limited=True)
        with _refusing_disk_faults():
            self._file.write(chunk)

    def finish(self) -> None:
        if not self._file.closed:
            with _refusing_disk_faults():
                self._file.flush()
                os.fsync(self._file.fileno())
                self._file.close()

    def move(self, target: Path) -> None:
        self.finish()
        self.path.replace(target)

    def close(self) -> None:
        with suppress(OSError):  # a full disk refuses the rest of the buffer again
            self._file.close()
        _remove(self.path)
        self._folder.charge(self.name, 0)


def _lock(path: Path) -> sqlite3.Connection:
    """Returns what holds the lock, until it is closed or the process dies."""
    path.touch(0o600)
    try:
        if not try_lock(lock := sqlite3.connect(path, timeout=_LOCK_TIMEOUT)):
            raise InputError("another server is using this folder", "Stop that one, or give another --data.")
    except sqlite3.Error as error:
        raise InputError(f"cannot lock this folder: {error}", f"If no server is using it, delete {path}.") from None
    return lock


def _require_label(path: Path, program: bytes) -> None:
    if not path.exists():
        write_file(path, Envelope(FORMAT, Kind.DATA_FOLDER, program, NO_KEY, ()).seal(), private=True)
    try:
        label = open_envelope(read_file(path), Kind.DATA_FOLDER)
    except FormatError as error:
        way_out = "If a newer slotwise wrote it, upgrade. If it is damaged, delete this one file: no data is in it."
        raise FormatError(error.cause, way_out, Location(str(path))) from None
    if label.program != program:
        raise InputError(
            f"this folder holds the data of the program {label.program[:4].hex()}, not of {program[:4].hex()}",
            "Give another --data. Or compile with like= the old program, which keeps its keys and values of use.",
        )


@contextmanager
def _refusing_disk_faults() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise _disk_error(error.strerror or "it failed") from None


def _disk_error(reason: str) -> NoRoomError:
    way_out = "Nothing has changed. Send it again once the server's operator has made room on its disk."
    return NoRoomError(f"the server cannot write to its data folder: {reason}", way_out)


def _measure(path: Path) -> int:
    try:
        return path.stat().st_size
    except OSError:
        return 0


def _remove(path: Path) -> None:
    """Removes a file or a folder if it can. What it cannot is tried again at the next start."""
    with suppress(OSError):
        shutil.rmtree(path) if path.is_dir() else path.unlink()
