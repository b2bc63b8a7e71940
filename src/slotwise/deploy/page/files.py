"""Gathers the files of a program's page, for `slotwise serve` or for any host of static files."""

from __future__ import annotations

import re
from pathlib import Path

import httpx
import jinja2

from slotwise.base.formatting import format_option
from slotwise.base.records import digest
from slotwise.deploy.format.bundle import Bundle
from slotwise.errors import InputError, UnsupportedError
from slotwise.runtime.lattigo.binary import find_wasm

INDEX = "index.html"
# Whatever a name in a bundle holds, the page can run only its own scripts, and reach only its own server.
POLICY = (
    "default-src 'none'; script-src 'self' 'wasm-unsafe-eval'; style-src 'self'; img-src data:; "
    "base-uri 'none'; form-action 'none'; connect-src 'self'"
)

_HERE = Path(__file__).parent


def list_page_files(bundle: Bundle, server: str | None = None) -> dict[str, bytes]:
    """Returns each file by its path. The page calls `server`, or else its own host, and takes only this program."""
    if bundle.backend.name != "lattigo":
        raise UnsupportedError(
            f"a page runs only programs for the lattigo backend, and this one is for {bundle.backend.name}",
            f"Compile it with {format_option('backend', 'lattigo')}, which is the default.",
        )
    address = _parse_address(server) if server is not None else None
    index = jinja2.Template((_HERE / f"{INDEX}.jinja").read_text("utf-8"), autoescape=True).render(
        policy=f"{POLICY} {_format_origin(address)}" if address else POLICY,
        server=address or ".",
        fingerprint=_compute_pin(bundle).hex(),
    )
    others = [_HERE / "page.css", *sorted((_HERE / "built").iterdir()), find_wasm()]
    return {INDEX: index.encode(), **{f"client/{path.name}": path.read_bytes() for path in others}}


def parse_origin(text: str) -> str:
    """Returns an origin as a browser sends it."""
    if (address := _parse_address(text.lower())).path != "/":
        raise InputError(f"an origin has no path, and {text!r} has", f"Give {_format_origin(address)}.")
    return _format_origin(address)


def _compute_pin(bundle: Bundle) -> bytes:
    """Returns the JavaScript client's `fingerprint`. It has the names too, where those tell secret from public."""
    names = "\0".join(bundle.signature.names).encode()
    return digest(bundle.fingerprint, names) if bundle.signature.numbers(secret=False) else bundle.fingerprint


def _parse_address(text: str) -> httpx.URL:
    """Refuses a login too, which every visitor of the page could read, and so quotes nothing of the text."""
    try:
        address = httpx.URL(text)
    except httpx.InvalidURL:
        address = httpx.URL()
    is_plain = not (address.userinfo or address.query or address.fragment)
    if not (is_plain and re.fullmatch(r"https?://([\w.-]+|\[[0-9a-f:]+\])(:\d+)?", _format_origin(address), re.ASCII)):
        raise InputError(
            "this is not a plain address of HTTP", "Give one such as https://example.org, without a login or a `*`."
        )
    return address


def _format_origin(address: httpx.URL) -> str:
    return f"{address.scheme}://{address.netloc.decode()}"
