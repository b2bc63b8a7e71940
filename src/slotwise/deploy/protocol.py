"""What both ends of HTTP agree on."""

import ipaddress

TOKEN_VARIABLE = "SLOTWISE_TOKEN"
HOLDS_PUBLIC = "slotwise-holds-public"  # a header on the bundle, if the server has the public arguments itself


def is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False
