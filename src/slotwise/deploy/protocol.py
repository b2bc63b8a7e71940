"""What both ends of HTTP agree on."""

import ipaddress

from slotwise.errors import InputError

TOKEN_VARIABLE = "SLOTWISE_TOKEN"
HOLDS_PUBLIC = "slotwise-holds-public"  # a header on the bundle, if the server has the public arguments itself


def is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False


def require_sendable(token: object) -> None:
    if token and not (isinstance(token, str) and token.isascii() and token.isprintable() and token == token.strip()):
        raise InputError("a token must be printable ASCII, with no space at its ends", "Give another.")
