"""The record of one client in a server's data folder. Replacing it is what makes any change to the client happen."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Annotated

import msgspec

from slotwise.deploy.format.envelope import FORMAT, Envelope, Kind, open_envelope

IDENTITY_SIZE = 16  # in bytes, of what identifies a call or a store
_EARLIER_IDS = 1 << 16  # that are kept beyond the calls that a State takes

_Name = Annotated[str, msgspec.Meta(pattern=r"^[a-z]+-[0-9a-f]+\Z")]


class Files(msgspec.Struct, frozen=True):
    """The names of the client's other files. None is ever changed, and one that is not named here is a leftover."""

    keys: _Name
    stored: Mapping[int, _Name] = {}  # the request that holds each Stored argument
    results: Mapping[str, _Name] = {}  # of the owner's last calls by their identities, the oldest first
    invitations: Mapping[str, _Name] = {}  # the public key for each, by the digest of its token

    @property
    def charged(self) -> set[str]:
        """The files whose sizes count toward the quota. Room for the results is set aside from the start."""
        return {self.keys, *self.stored.values(), *self.invitations.values()}

    @property
    def names(self) -> set[str]:
        return {*self.charged, *self.results.values()}


@dataclass(frozen=True)
class Account:
    """A client's key, its files, its States and the ids that it has counted."""

    key: bytes  # the fingerprint
    files: Files
    state: bytes = field(default=b"", repr=False)  # as `seal_state` gives it
    ids: bytes = field(default=b"", repr=False)  # of the calls and the stores that have been counted, the oldest first

    def has_counted(self, identity: bytes) -> bool:
        return bool(identity) and identity in self.ids  # a match across two ids is as unlikely as two equal ids

    def count(self, identities: bytes, calls: int) -> Account:
        """Returns the account with these ids too, and without those that are long past."""
        return replace(self, ids=(self.ids + identities)[-measure_ids(calls) :])

    def with_files(self, **changes: object) -> Account:
        return replace(self, files=msgspec.structs.replace(self.files, **changes))

    def seal(self, program: bytes) -> bytes:
        parts = [msgspec.json.encode(self.files), self.ids, self.state]
        return Envelope(FORMAT, Kind.ACCOUNT, program, self.key, parts).seal()


def open_account(program: bytes, data: bytes) -> Account:
    with (envelope := open_envelope(data, Kind.ACCOUNT).require(program)).reading():
        files, ids, state = envelope.parts
        return Account(envelope.key, msgspec.json.decode(files, type=Files), bytes(state), bytes(ids))


def measure_ids(calls: int) -> int:
    """Returns the most bytes of ids that an account keeps, for a State that takes so many calls."""
    return IDENTITY_SIZE * (calls + _EARLIER_IDS)
