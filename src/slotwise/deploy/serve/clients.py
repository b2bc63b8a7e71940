"""What a service does for the clients of its data folder. Each is named by a digest of its credential.

Only one thread at a time may change a client, load its Stored arguments or update its States. The rules of an update
are those of ledger.py.
"""

from __future__ import annotations

from contextlib import closing, suppress
from dataclasses import dataclass, replace
from functools import partial

from slotwise.base.file_parts import FileParts
from slotwise.base.files import read_file
from slotwise.deploy.format import messages
from slotwise.deploy.format.accounts import Account, Files, measure_ids
from slotwise.deploy.format.envelope import Kind, open_envelope, scan_envelope
from slotwise.deploy.format.states import largest_state_size
from slotwise.deploy.ledger import KEPT_RESULTS, MemoryLedger, export_state, run_counted, store_states
from slotwise.deploy.protocol import Invitation, require_invitable
from slotwise.deploy.serve.folder import DamagedError, Draft, Folder
from slotwise.deploy.serve.lanes import StoredValues
from slotwise.deploy.serve.service import Service, UnknownKeysError
from slotwise.deploy.updates import StoredValue, read_update, require_kept
from slotwise.errors import Error, FormatError, InputError
from slotwise.signature import format_argument

_CHARGED_CALLS = 1 << 20  # the most whose ids have room set aside, so that a huge `calls` does not fill a quota


class UninvitedError(Error):
    def __init__(self) -> None:
        super().__init__("this invitation has been ended, or was never made here", "Ask its owner for a new token.")


def measure_reserve(service: Service) -> int:
    """Returns the bytes that a client's account and its last results can grow to."""
    bundle, sizes = service.bundle, service.reader.sizes
    states = largest_state_size(bundle, sizes) + KEPT_RESULTS * messages.result_size(bundle, sizes)
    return measure_ids(min(bundle.signature.calls, _CHARGED_CALLS)) + states * bool(bundle.signature.states)


class Clients:
    """The work behind each route of a data folder: it checks a change, and commits it to the client's account."""

    def __init__(self, service: Service, folder: Folder) -> None:
        self.folder, self._service, self._reader = folder, service, service.reader
        self._bundle, self._signature = service.bundle, service.bundle.signature
        self._verified: dict[str, dict[str, StoredValues]] = {}  # by client and file: the values' places and CRCs

    @property
    def largest_update(self) -> int:
        """The most bytes of what `store` takes."""
        request = messages.request_size(self._bundle, self._reader.sizes, self._signature.kept)
        return max(request, largest_state_size(self._bundle, self._reader.sizes))

    def add_keys(self, client: str, keys: bytes) -> None:
        key, account = self._service.check_keys(keys), self.folder.read_account(client)
        if account and account.key != key:
            raise InputError("this credential belongs to another secret key", "Use the key's file as it was saved.")
        with closing(Draft(self.folder, "keys")) as draft:
            draft.write(keys)
            changed = account.with_files(keys=draft.name) if account else Account(key, Files(draft.name))
            self.folder.commit(client, changed, [draft])

    def require_room(self, client: str, size: int) -> None:
        require_kept(self._signature, ())
        self.folder.require_room(size)
        self._require_account(client)

    def store(self, client: str, draft: Draft, attempt: bytes) -> bool:
        """Keeps what an upload holds. It returns False, and changes nothing, for a request that was stored before.

        The tries of one `remote.store` share an `attempt`, since each encrypts anew, and not all it takes have an id.
        """
        if (account := self._require_account(client)).has_counted(attempt):
            return True
        draft.finish()
        envelope = scan_envelope(draft.path, Kind.REQUEST, Kind.STATE)
        update = read_update(self._reader, account.key, [envelope])
        identity = self._reader.read_request(account.key, envelope).id if envelope.kind is Kind.REQUEST else b""
        if account.has_counted(identity):
            return False
        store_states(self._reader, account.key, ledger := _load_ledger(account), update.states)
        account = replace(account, state=ledger.read() or b"").count(attempt + identity, self._signature.calls)
        stored = {**account.files.stored, **dict.fromkeys(update.stored, draft.name)}
        self.folder.commit(client, account.with_files(stored=stored), [draft] if update.stored else [])
        if update.stored:
            path = str(self.folder.locate(client, draft.name))
            known = {name: each for name, each in self._verified.get(client, {}).items() if name in stored.values()}
            moved = {at: _relocate(each, path) for at, each in update.stored.items()}
            self._verified[client] = known | {draft.name: moved}
            self.free_memory(client)  # a worker would else hold the old file, and its room on the disk
        return True

    def load_stored(self, client: str) -> tuple[bytes, StoredValues]:
        """Returns the fingerprint of its key, and its Stored arguments. Each file is read through at its first use."""
        if (account := self.folder.read_account(client)) is None:
            messages.require_stored(self._signature, self._signature.kept)
            raise UnknownKeysError
        held = {*account.files.stored, *self._reader.open_state(account.key, account.state)}
        messages.require_stored(self._signature, {*self._signature.kept} - held)
        return account.key, {number: self._verify(client, account, number) for number in account.files.stored}

    def query(self, client: str, key: bytes, stored: StoredValues, message: bytes) -> bytes:
        """Returns the result of a call without a State. Any number of them may run at once."""
        return self._evaluate(client, stored, self._service.open_call(key, message))

    def update(self, client: str, stored: StoredValues, message: bytes, invitation: Invitation | None) -> bytes:
        """Returns the result of a call once its new state is durable. A party who was invited gets none."""
        account = self.require_invited(invitation) if invitation else self._require_account(client)
        ledger = _FolderLedger(self.folder, client, account, self._signature.calls, keeps_results=not invitation)
        call = self._service.open_call(account.key, message)

        def run(counted: messages.Call) -> bytes:
            return self._evaluate(client, stored, call._replace(state=counted.state))

        # The server's own public arguments are no part of a call's identity, since a restart may change them.
        sent = call._replace(public=()) if self._service.holds_public else call
        result = run_counted(self._reader, account.key, ledger, sent, run)
        return b"" if invitation else result

    def read_state(self, client: str) -> bytes:
        account = self.folder.read_account(client) or Account(b"", Files(""))
        return export_state(self._reader, account.key, _load_ledger(account))

    def invite(self, client: str, digest: str, public_key: bytes) -> None:
        require_invitable(self._signature)
        account = self._require_account(client)
        envelope = open_envelope(public_key, Kind.PUBLIC_KEY).require(self._bundle.fingerprint, account.key)
        envelope.require_sizes([self._reader.sizes.public])
        with closing(Draft(self.folder, "public")) as draft:
            draft.write(public_key)
            invitations = {**account.files.invitations, digest: draft.name}
            self.folder.commit(client, account.with_files(invitations=invitations), [draft])

    def revoke(self, client: str, digest: str | None) -> None:
        """Ends the invitation with this digest, or all of them."""
        if (account := self.folder.read_account(client)) and account.files.invitations:
            others = {each: name for each, name in account.files.invitations.items() if digest not in (each, None)}
            self.folder.commit(client, account.with_files(invitations=others))

    def require_invited(self, invitation: Invitation) -> Account:
        account = self.folder.read_account(invitation.owner)
        if not account or invitation.digest not in account.files.invitations:
            raise UninvitedError
        return account

    def read_public_key(self, invitation: Invitation) -> bytes:
        """Returns the file as it is. The token tells the party whether that is right."""
        name = self.require_invited(invitation).files.invitations[invitation.digest]
        try:
            return read_file(self.folder.locate(invitation.owner, name))
        except Error:
            raise DamagedError("the public key", "Ask its owner for a new token.") from None

    def free_memory(self, client: str) -> None:
        self._service.drop(client.encode())

    def delete(self, client: str) -> None:
        self.folder.delete(client)
        self._verified.pop(client, None)
        self.free_memory(client)

    def _require_account(self, client: str) -> Account:
        if (account := self.folder.read_account(client)) is None:
            raise UnknownKeysError
        return account

    def _evaluate(self, client: str, stored: StoredValues, call: messages.Call) -> bytes:
        return self._service.run_kept(client.encode(), partial(self._read_keys, client), call, stored)

    def _read_keys(self, client: str) -> bytes:
        """Takes damaged keys for absent ones, which their owner uploads again by itself."""
        account = self._require_account(client)
        with suppress(FormatError, InputError):
            keys = read_file(self.folder.locate(client, account.files.keys), self._service.largest_keys)
            if self._service.check_keys(keys) == account.key:
                return keys
        raise UnknownKeysError

    def _verify(self, client: str, account: Account, number: int) -> StoredValue:
        name, verified = account.files.stored[number], self._verified.setdefault(client, {})
        if name not in verified:
            try:
                envelope = scan_envelope(self.folder.locate(client, name), Kind.REQUEST)
                verified[name] = read_update(self._reader, account.key, [envelope]).stored
            except Error:
                raise DamagedError(format_argument(number, self._signature.names), "Store it again.") from None
        return verified[name][number]


@dataclass
class _FolderLedger:
    """The `Ledger` for one call. A result is kept for the owner alone, so that parties do not push its own out."""

    folder: Folder
    client: str
    account: Account
    calls: int
    keeps_results: bool

    def read(self) -> bytes | None:
        return self.account.state

    def find(self, identity: bytes) -> bytes | None:
        if not self.account.has_counted(identity):
            return None
        if not self.keeps_results:
            return b"counted"
        with suppress(KeyError, Error):
            result = read_file(self.folder.locate(self.client, self.account.files.results[identity.hex()]))
            open_envelope(result, Kind.RESULT)
            return result
        return b""

    def commit(self, state: bytes, identity: bytes, result: bytes) -> None:
        account = replace(self.account, state=state).count(identity, self.calls)
        if not self.keeps_results:
            return self.folder.commit(self.client, account)
        with closing(Draft(self.folder, "result")) as draft:
            draft.write(result)
            results = [*account.files.results.items(), (identity.hex(), draft.name)][-KEPT_RESULTS:]
            self.folder.commit(self.client, account.with_files(results=dict(results)), [draft])


def _load_ledger(account: Account) -> MemoryLedger:
    """Returns a ledger with the account's state, whose changes are the caller's to commit."""
    ledger = MemoryLedger()
    if account.state:
        ledger.replace(account.state, is_whole=True)
    return ledger


def _relocate(value: StoredValue, path: str) -> StoredValue:
    assert isinstance(value.ciphertexts, FileParts)
    return replace(value, ciphertexts=replace(value.ciphertexts, path=path))
