"""The routes of the page's files. They need no token, since the page asks for that."""

import gzip
from collections.abc import Awaitable, Callable, Mapping
from pathlib import PurePosixPath

from fastapi import APIRouter, Request, Response

from slotwise.deploy.page.files import INDEX, POLICY
from slotwise.deploy.protocol import compute_digest
from slotwise.deploy.serve.bodies import RefusedError, answer_shared

# The system's own table may be wrong, and a browser runs no module of another type.
_MEDIA_TYPES = {
    ".css": "text/css",
    ".html": "text/html",
    ".js": "text/javascript",
    ".txt": "text/plain",
    ".wasm": "application/wasm",
}
_HEADERS = {
    "cache-control": "no-cache",  # a browser keeps the file, and asks whether it has changed
    "content-security-policy": f"{POLICY}; frame-ancestors 'none'",
    "vary": "accept-encoding",
    "x-content-type-options": "nosniff",
}


def route_page(files: Mapping[str, bytes]) -> APIRouter:
    router = APIRouter()
    if not files:
        router.add_api_route("/", _refuse_page)
    for path, content in files.items():
        router.add_api_route("/" if path == INDEX else f"/{path}", _serve_file(path, content))
    return router


async def _refuse_page() -> None:
    raise RefusedError(404, "this server has no page", "Start it with --page, or call it with sw.connect.")


def _serve_file(path: str, content: bytes) -> Callable[[Request], Awaitable[Response]]:
    compressed, media_type = gzip.compress(content, compresslevel=6), _MEDIA_TYPES[PurePosixPath(path).suffix]
    headers = _HEADERS | {"etag": f'W/"{compute_digest(content)}"'}

    async def get_file(request: Request) -> Response:
        if request.headers.get("if-none-match") == headers["etag"]:
            return Response(status_code=304, headers=headers)
        if "gzip" in request.headers.get("accept-encoding", ""):
            return answer_shared(compressed, headers | {"content-encoding": "gzip"}, media_type)
        return answer_shared(content, headers, media_type)

    return get_file
