"""A `Service` over HTTP. docs/deployment.md lists the routes.

A request takes nothing that others need until its whole body has come, and holds nothing while its answer is read.
"""

import secrets
from contextlib import closing

from anyio import CapacityLimiter, to_thread
from fastapi import APIRouter, Depends, FastAPI, Request, Response
from fastapi.responses import JSONResponse

from slotwise.deploy.protocol import HOLDS_PUBLIC, TOKEN_HEADER, TOKEN_VARIABLE, is_loopback
from slotwise.deploy.serve.bodies import Bodies, RefusedError, answer_shared
from slotwise.deploy.serve.pool import StoppingError
from slotwise.deploy.serve.service import FullError, Service, UnknownKeysError
from slotwise.errors import BackendError, Error

_UPLOADS = 2  # sets of keys that are read into memory and checked at once


def create_app(service: Service, token: str | None, idle_timeout: float) -> FastAPI:
    async def authorize(request: Request) -> None:
        if token is None and not is_loopback(request.url.hostname):
            # A web page can reach loopback under a name of its own.
            raise RefusedError(403, "a server without a token answers only as localhost", "Start it with a token.")
        if token is not None and not secrets.compare_digest(_read_token(request).encode(), token.encode()):
            raise RefusedError(401, "the server's token is missing or wrong", f"Pass token=, or set {TOKEN_VARIABLE}.")

    app = FastAPI(openapi_url=None, exception_handlers={Error: _answer_refusal})
    router, bundle = APIRouter(prefix="/v1", dependencies=[Depends(authorize)]), service.bundle.seal()
    largest_call = service.measure_call(with_kept=True)
    bodies, uploads, calls = Bodies(idle_timeout), CapacityLimiter(_UPLOADS), CapacityLimiter(service.pool.size)

    @app.get("/health")
    async def health() -> dict[str, object]:
        return service.pool.report_health() | {"clients": service.clients, "capacity": service.capacity}

    @router.get("/bundle")
    async def get_bundle() -> Response:
        return answer_shared(bundle, {HOLDS_PUBLIC: str(int(service.holds_public))})

    @router.post("/keys", status_code=201)
    async def add_keys(request: Request) -> dict[str, str]:
        with closing(await bodies.receive(request, service.largest_keys)) as keys:
            return {"handle": await to_thread.run_sync(lambda: service.add(keys.read()), limiter=uploads)}

    @router.delete("/keys/{handle}", status_code=204)
    async def drop_keys(handle: str) -> None:
        service.drop(handle)

    @router.post("/keys/{handle}/run")
    async def run(handle: str, request: Request) -> Response:
        with closing(await bodies.receive(request, largest_call)) as call:
            result = await to_thread.run_sync(lambda: service.run(handle, call.read()), limiter=calls)
        return await bodies.answer(result)

    app.include_router(router)
    return app


def _read_token(request: Request) -> str:
    scheme, _, given = request.headers.get("authorization", "").partition(" ")
    return given if scheme.lower() == "bearer" else request.headers.get(TOKEN_HEADER, "")


async def _answer_refusal(_: Request, error: Error) -> Response:
    """Returns the error as JSON, without its place, which would quote the server's source."""
    statuses = ((UnknownKeysError, 410), (FullError | StoppingError, 503), (BackendError, 500))
    if isinstance(error, RefusedError):
        status = error.status
    else:
        status = next((code for kind, code in statuses if isinstance(error, kind)), 400)
    headers = {401: {"www-authenticate": "Bearer"}, 408: {"connection": "close"}, 503: {"retry-after": "1"}}.get(status)
    return JSONResponse({"cause": error.cause, "way_out": error.way_out}, status, headers)
