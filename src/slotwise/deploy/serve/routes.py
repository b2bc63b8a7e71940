"""A `Service` over HTTP. docs/deployment.md lists the routes."""

import asyncio
import secrets
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import uvicorn
from anyio import to_thread
from fastapi import APIRouter, Depends, FastAPI, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import JSONResponse
from starlette.requests import ClientDisconnect

from slotwise.deploy.protocol import HOLDS_PUBLIC, TOKEN_VARIABLE, is_loopback
from slotwise.deploy.serve.service import FullError, Service, UnknownKeysError
from slotwise.errors import BackendError, Error

_BINARY = "application/octet-stream"
_UPLOADS, _CALLS_A_WORKER = 4, 8  # bodies in memory at once; the others wait unread
_PATIENCE, _SLOWEST = 30, 100_000  # seconds for any body, and bytes a second beyond that


class _RefusedError(Error):
    def __init__(self, status: int, cause: str, way_out: str) -> None:
        super().__init__(cause, way_out)
        self.status = status


def create_app(service: Service, token: str | None) -> FastAPI:
    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        # A thread for each body that may be in memory, so that waiting calls do not hold up an upload.
        to_thread.current_default_thread_limiter().total_tokens = _UPLOADS + _CALLS_A_WORKER * service.workers
        yield
        service.close()

    async def authorize(request: Request) -> None:
        if token is None and not is_loopback(request.url.hostname):
            # A web page can reach loopback under a name of its own.
            raise _RefusedError(403, "a server without a token answers only as localhost", "Start it with a token.")
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        if token is not None and not (
            scheme.lower() == "bearer" and secrets.compare_digest(given.encode(), token.encode())
        ):
            raise _RefusedError(401, "the server's token is missing or wrong", f"Pass token=, or set {TOKEN_VARIABLE}.")

    app = FastAPI(lifespan=lifespan, openapi_url=None, exception_handlers={Error: _answer_refusal})
    router, bundle = APIRouter(prefix="/v1", dependencies=[Depends(authorize)]), service.bundle.seal()
    uploads = asyncio.Semaphore(min(_UPLOADS, service.capacity))
    calls = asyncio.Semaphore(_CALLS_A_WORKER * service.workers)

    @app.get("/health")
    async def health() -> dict[str, object]:
        return {"status": "ok", "workers": service.workers, "clients": service.clients, "capacity": service.capacity}

    @router.get("/bundle")
    async def get_bundle() -> Response:
        return Response(bundle, media_type=_BINARY, headers={HOLDS_PUBLIC: str(int(service.holds_public))})

    @router.post("/keys", status_code=201)
    async def add_keys(request: Request) -> dict[str, str]:
        async with uploads:
            return {"handle": await run_in_threadpool(service.add, await _read_body(request, service.largest_keys))}

    @router.delete("/keys/{handle}", status_code=204)
    async def drop_keys(handle: str) -> None:
        service.drop(handle)

    @router.post("/keys/{handle}/run")
    async def run(handle: str, request: Request) -> Response:
        async with calls:
            call = await _read_body(request, service.largest_call)
            return Response(await run_in_threadpool(service.run, handle, call), media_type=_BINARY)

    app.include_router(router)
    return app


def serve(service: Service, token: str | None, listener: socket.socket) -> None:
    # An access log would hold the handles.
    config = uvicorn.Config(create_app(service, token), log_level="warning", access_log=False, server_header=False)
    uvicorn.Server(config).run([listener])


async def _read_body(request: Request, most: int) -> bytes:
    too_large = _RefusedError(413, f"this program never needs more than {most} bytes here", "Send what slotwise made.")
    if int(request.headers.get("content-length", 0)) > most:
        raise too_large
    chunks, size = [], 0
    try:
        async with asyncio.timeout(_PATIENCE + most / _SLOWEST):
            async for chunk in request.stream():
                if (size := size + len(chunk)) > most:
                    raise too_large
                chunks.append(chunk)
    except (TimeoutError, ClientDisconnect):
        raise _RefusedError(408, "the body did not arrive", "Send it again.") from None
    return b"".join(chunks)


async def _answer_refusal(_: Request, error: Error) -> Response:
    """Returns the error as JSON, without its place, which would quote the server's source."""
    statuses = ((UnknownKeysError, 410), (FullError, 503), (BackendError, 500))
    if isinstance(error, _RefusedError):
        status = error.status
    else:
        status = next((code for kind, code in statuses if isinstance(error, kind)), 400)
    headers = {401: {"www-authenticate": "Bearer"}, 503: {"retry-after": "1"}}.get(status)
    return JSONResponse({"cause": error.cause, "way_out": error.way_out}, status, headers)
