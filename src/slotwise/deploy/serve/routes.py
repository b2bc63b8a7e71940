"""A `Service` over HTTP. docs/reference/cli.md lists the routes.

A request takes nothing that others need until its whole body has come, and holds nothing while its answer is read.
"""

from collections.abc import Mapping
from contextlib import closing

from anyio import CapacityLimiter, to_thread
from fastapi import APIRouter, Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.middleware.cors import CORSMiddleware
from fastapi.responses import JSONResponse

from slotwise.deploy.protocol import ATTEMPT_HEADER, CREDENTIAL_HEADER, HOLDS_PUBLIC, KEEPS_DATA, TOKEN_HEADER
from slotwise.deploy.serve.access import Access, read_invitation, require_token
from slotwise.deploy.serve.bodies import Bodies, RefusedError, answer_shared
from slotwise.deploy.serve.clients import Clients, UninvitedError
from slotwise.deploy.serve.folder import NoRoomError
from slotwise.deploy.serve.folder_routes import Limiters, route_folder, route_no_folder
from slotwise.deploy.serve.page_routes import route_page
from slotwise.deploy.serve.pool import StoppingError
from slotwise.deploy.serve.service import FullError, Service, UnknownKeysError
from slotwise.errors import BackendError, Error, InputError

_UPLOADS = 2  # sets of keys that are in memory at once, to be checked
_STATUSES = {UninvitedError: 401, UnknownKeysError: 410, FullError: 503, StoppingError: 503, NoRoomError: 507}
_HEADERS = {401: {"www-authenticate": "Bearer"}, 408: {"connection": "close"}, 503: {"retry-after": "1"}}


def create_app(
    service: Service, clients: Clients | None, access: Access, idle_timeout: float, page: Mapping[str, bytes]
) -> FastAPI:
    """Returns the application. `page` has the files of the page by their paths, or none."""
    app = FastAPI(openapi_url=None, exception_handlers={Error: _answer_refusal, RequestValidationError: _answer_misuse})
    app.state.access, bodies = access, Bodies(idle_timeout, clients.folder.drafts if clients else None)
    limiters = Limiters(CapacityLimiter(_UPLOADS), CapacityLimiter(service.pool.size))
    bundle, flags = service.bundle.seal(), {HOLDS_PUBLIC: service.holds_public, KEEPS_DATA: bool(clients)}

    @app.get("/health")
    async def health() -> dict[str, object]:
        return service.pool.report_health() | {"clients": service.clients, "capacity": service.capacity}

    @app.get("/v1/bundle")
    async def get_bundle(request: Request) -> Response:
        if invitation := read_invitation(request):
            if not clients:
                raise UninvitedError
            await to_thread.run_sync(clients.require_invited, invitation)
        return answer_shared(bundle, {name: str(int(flag)) for name, flag in flags.items()})

    app.include_router(_route_memory(service, bodies, limiters), prefix="/v1/keys")
    app.include_router(route_folder(service, clients, bodies, limiters) if clients else route_no_folder(), prefix="/v1")
    app.include_router(route_page(page))
    if access.origins:
        app.add_middleware(
            CORSMiddleware,
            allow_origins=access.origins,
            allow_methods=["GET", "POST", "PUT", "DELETE"],
            allow_headers=["authorization", TOKEN_HEADER, CREDENTIAL_HEADER, ATTEMPT_HEADER],
            expose_headers=[*flags],
        )
    return app


def _route_memory(service: Service, bodies: Bodies, limiters: Limiters) -> APIRouter:
    """Returns the routes for keys that are only in memory, under a handle."""
    router = APIRouter(dependencies=[Depends(require_token)])
    largest_call = service.measure_call(with_kept=True)

    @router.post("", status_code=201)
    async def add_keys(request: Request) -> dict[str, str]:
        with closing(await bodies.receive(request, service.largest_keys)) as keys:
            return {"handle": await to_thread.run_sync(lambda: service.add(keys.read()), limiter=limiters.uploads)}

    @router.delete("/{handle}", status_code=204)
    async def drop_keys(handle: str) -> None:
        service.drop(handle)

    @router.post("/{handle}/run")
    async def run(handle: str, request: Request) -> Response:
        with closing(await bodies.receive(request, largest_call)) as call:
            result = await to_thread.run_sync(lambda: service.run(handle, call.read()), limiter=limiters.calls)
        return await bodies.answer(result)

    return router


async def _answer_refusal(_: Request, error: Error) -> Response:
    """Returns the error as JSON, without its place, which would quote the server's source."""
    usual = _STATUSES.get(type(error), 500 if isinstance(error, BackendError) else 400)
    status = error.status if isinstance(error, RefusedError) else usual
    headers = {"cache-control": "no-store", **_HEADERS.get(status, {})}  # a browser would keep a 410 for good
    return JSONResponse({"cause": error.cause, "way_out": error.way_out}, status, headers)


async def _answer_misuse(request: Request, _: RequestValidationError) -> Response:
    way_out = "See the routes in docs/reference/cli.md."
    return await _answer_refusal(request, InputError("this URL is malformed", way_out))
