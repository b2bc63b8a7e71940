"""What both ends of HTTP agree on."""

import ipaddress
from collections.abc import Mapping
from typing import Any

from slotwise.errors import InputError

TOKEN_VARIABLE = "SLOTWISE_TOKEN"
TOKEN_HEADER = "slotwise-token"  # in place of `authorization`, where a login for a proxy takes that
HOLDS_PUBLIC = "slotwise-holds-public"  # a header on the bundle, if the server has the public arguments itself


def allow_for_evaluation(stats: Mapping[str, Any]) -> float:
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
