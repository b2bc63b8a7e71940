"""What both ends of HTTP agree on."""

from __future__ import annotations

import hashlib
import ipaddress
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from slotwise.errors import InputError
from slotwise.signature import Signature

TOKEN_VARIABLE = "SLOTWISE_TOKEN"

# Headers of a request
TOKEN_HEADER = "slotwise-token"  # in place of `authorization`, where a login for a proxy takes that
CREDENTIAL_HEADER = "slotwise-credential"
ATTEMPT_HEADER = "slotwise-attempt"  # a random id, which all the tries of one store share

# Headers of the bundle, each 0 or 1
HOLDS_PUBLIC = "slotwise-holds-public"  # whether the server has the public arguments itself
KEEPS_DATA = "slotwise-keeps-data"  # whether it has a data folder

_INVITATION = "slotwise-party"


@dataclass(frozen=True)
class Invitation:
    """What a token from `Remote.invite` says."""

    owner: str  # the digest of its credential
    secret: str = field(repr=False)
    public_key: str  # a digest, so that a server cannot give the party a key of its own

    @property
    def token(self) -> str:
        return f"{_INVITATION}.{self.owner}.{self.secret}.{self.public_key}"

    @property
    def digest(self) -> str:
        """All that a server keeps of it."""
        return compute_digest(self.token.encode())


def parse_invitation(token: object) -> Invitation | None:
    """Returns None for any other token."""
    if not (isinstance(token, str) and token.startswith(f"{_INVITATION}.")):
        return None
    if not (found := re.fullmatch(_INVITATION + r"\.([0-9a-f]{32})" * 3, token)):
        raise InputError("this invitation is cut short, or damaged", "Copy the whole token again.")
    return Invitation(*found.groups())


def compute_digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


def require_invitable(signature: Signature) -> None:
    if not signature.states:
        raise InputError("this program has no State for others to add to", "Compile it with sw.State.")


def no_folder_error() -> InputError:
    return InputError(
        "this server keeps nothing between calls",
        "Start it as `slotwise serve PROGRAM --data FOLDER`, and connect again.",
    )


def estimate_worker_timeout(stats: Mapping[str, Any]) -> float:
    """Returns the seconds after which a worker that has not answered is taken to be hung, even on a slow machine."""
    predicted = stats.get("predicted_ms")
    return 60 + 50 * (predicted / 1000 if isinstance(predicted, int | float) and 0 < predicted < 1e9 else 0)


def is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False


def require_sendable(token: object) -> None:
    if token and not (isinstance(token, str) and token.isascii() and token.isprintable() and token == token.strip()):
        raise InputError("a token must be printable ASCII, with no space at its ends", "Give another.")
