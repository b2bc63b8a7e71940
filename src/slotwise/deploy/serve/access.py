"""Who a request is from: anyone with the server's token, the owner of a credential, or a party that one has invited."""

from __future__ import annotations

import re
import secrets
from collections.abc import Sequence
from typing import NamedTuple

from fastapi import Request

from slotwise.deploy.protocol import (
    CREDENTIAL_HEADER,
    TOKEN_HEADER,
    TOKEN_VARIABLE,
    Invitation,
    compute_digest,
    is_loopback,
    parse_invitation,
)
from slotwise.deploy.serve.bodies import RefusedError


class Access(NamedTuple):
    token: str | None
    origins: Sequence[str]  # of the web pages that may call the server, besides its own


def read_invitation(request: Request) -> Invitation | None:
    """Returns the invitation that a request shows, still to be checked. Without one it needs the server's token."""
    token, origins = request.app.state.access
    if not (_is_from_own_origin(request) or request.headers["origin"] in origins):
        # A browser sends some requests of any page without asking first, and only hides the answer.
        raise RefusedError(403, "this page is of another origin", "Start the server with its --allow-origin.")
    if token is None and not is_loopback(request.url.hostname):
        # A web page can reach loopback under a name of its own.
        raise RefusedError(403, "a server without a token answers only as localhost", "Start it with a token.")
    scheme, _, given = request.headers.get("authorization", "").partition(" ")
    given = given if scheme.lower() == "bearer" else request.headers.get(TOKEN_HEADER, "")
    if invitation := parse_invitation(given):
        return invitation
    if token is not None and not secrets.compare_digest(given.encode(), token.encode()):
        raise RefusedError(401, "the server's token is missing or wrong", f"Pass token=, or set {TOKEN_VARIABLE}.")
    return None


async def require_token(request: Request) -> None:
    if read_invitation(request):
        raise RefusedError(403, "an invitation lets its holder only make calls", "Leave this to the State's owner.")


async def identify_party(request: Request) -> Invitation:
    if not (invitation := read_invitation(request)):
        raise RefusedError(401, "this needs an invitation", "Pass a token from `remote.invite()`.")
    return invitation


async def identify_owner(request: Request) -> str:
    """Returns the name of the client whose credential the request shows. Nobody else can show one with that name."""
    await require_token(request)
    if not (credential := read_hex(request, CREDENTIAL_HEADER, 32)):
        raise RefusedError(401, "this needs the client's credential", "Use sw.connect, which sends it.")
    return compute_digest(credential)


def read_hex(request: Request, header: str, size: int) -> bytes:
    """Returns a header of so many bytes, or nothing if it is absent."""
    if not re.fullmatch(f"([0-9a-f]{{{2 * size}}})?", text := request.headers.get(header, "")):
        raise RefusedError(400, f"the header {header} is malformed", f"Give {2 * size} hexadecimal digits.")
    return bytes.fromhex(text)


def _is_from_own_origin(request: Request) -> bool:
    """Returns whether a request is from no page, or from the server's own. A proxy may have replaced its host."""
    if "origin" not in request.headers or request.headers.get("sec-fetch-site") == "same-origin":
        return True
    return request.headers["origin"].partition("://")[2] == request.headers.get("host")
