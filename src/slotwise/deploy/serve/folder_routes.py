"""The routes for the clients of a data folder, and for the parties that they invite."""

import asyncio
from contextlib import closing
from typing import Annotated, NamedTuple
from weakref import WeakValueDictionary

from anyio import CapacityLimiter, to_thread
from fastapi import APIRouter, Depends, Path, Query, Request, Response

from slotwise.deploy.format.envelope import sealed_size
from slotwise.deploy.protocol import ATTEMPT_HEADER, Invitation, no_folder_error
from slotwise.deploy.serve.access import identify_owner, identify_party, read_hex
from slotwise.deploy.serve.bodies import Bodies
from slotwise.deploy.serve.clients import Clients
from slotwise.deploy.serve.folder import Draft
from slotwise.deploy.serve.service import Service
from slotwise.errors import Error

Owner = Annotated[str, Depends(identify_owner)]
Party = Annotated[Invitation, Depends(identify_party)]
Digest = Annotated[str, Path(pattern="^[0-9a-f]{32}$")]


class Limiters(NamedTuple):
    """Limits on the work that has a body in memory. What they hold back waits without a thread."""

    uploads: CapacityLimiter
    calls: CapacityLimiter


def route_folder(service: Service, clients: Clients, bodies: Bodies, limiters: Limiters) -> APIRouter:
    router = APIRouter()
    largest_call, largest_update = service.measure_call(with_kept=False), clients.largest_update
    largest_public_key = sealed_size(service.bundle.format, [service.reader.sizes.public])
    turns = WeakValueDictionary[str, asyncio.Lock]()

    def take_turn(client: str) -> asyncio.Lock:
        """Returns what a change to this client waits for, before it asks for a worker that others could use."""
        return turns.setdefault(client, asyncio.Lock())

    async def update(request: Request, client: str, invitation: Invitation | None) -> bytes:
        with closing(await bodies.receive(request, largest_call)) as call:
            async with take_turn(client):
                _, stored = await to_thread.run_sync(clients.load_stored, client)
                return await to_thread.run_sync(
                    lambda: clients.update(client, stored, call.read(), invitation), limiter=limiters.calls
                )

    async def query(request: Request, client: str) -> bytes:
        with closing(await bodies.receive(request, largest_call)) as call:
            async with take_turn(client):
                loaded = await to_thread.run_sync(clients.load_stored, client)
            while True:
                try:
                    return await to_thread.run_sync(
                        lambda own: clients.query(client, *own, call.read()), loaded, limiter=limiters.calls
                    )
                except Error:  # it does not hold the turn, so a store may have taken its file away
                    async with take_turn(client):
                        if loaded == (loaded := await to_thread.run_sync(clients.load_stored, client)):
                            raise

    @router.put("/client/keys", status_code=204)
    async def add_keys(client: Owner, request: Request) -> None:
        with closing(await bodies.receive(request, service.largest_keys)) as keys:
            async with take_turn(client):
                await to_thread.run_sync(lambda: clients.add_keys(client, keys.read()), limiter=limiters.uploads)

    @router.get("/client/room", status_code=204)
    async def require_room(client: Owner, size: Annotated[int, Query(ge=0, lt=1 << 63)]) -> None:
        await to_thread.run_sync(clients.require_room, client, size)

    @router.post("/client/values")
    async def store(client: Owner, request: Request) -> dict[str, bool]:
        attempt = read_hex(request, ATTEMPT_HEADER, 16)
        await to_thread.run_sync(clients.require_room, client, 0)
        draft = Draft(clients.folder, "stored")
        try:
            async for chunk in bodies.stream(request, largest_update):
                await to_thread.run_sync(draft.write, chunk)
            async with take_turn(client):
                return {"is_new": await to_thread.run_sync(clients.store, client, draft, attempt)}
        finally:
            await to_thread.run_sync(draft.close)

    @router.post("/client/run")
    async def run(client: Owner, request: Request) -> Response:
        has_states = service.bundle.signature.states
        return await bodies.answer(await (update(request, client, None) if has_states else query(request, client)))

    @router.get("/client/state")
    async def get_state(client: Owner) -> Response:
        return await bodies.answer(await to_thread.run_sync(clients.read_state, client))

    @router.put("/client/invitations/{digest}", status_code=204)
    async def invite(client: Owner, digest: Digest, request: Request) -> None:
        with closing(await bodies.receive(request, largest_public_key)) as public_key:
            async with take_turn(client):
                await to_thread.run_sync(lambda: clients.invite(client, digest, public_key.read()))

    @router.delete("/client/invitations/{digest}", status_code=204)
    async def revoke(client: Owner, digest: Digest) -> None:
        async with take_turn(client):
            await to_thread.run_sync(clients.revoke, client, digest)

    @router.delete("/client/invitations", status_code=204)
    async def revoke_all(client: Owner) -> None:
        async with take_turn(client):
            await to_thread.run_sync(clients.revoke, client, None)

    @router.delete("/client/memory", status_code=204)
    async def free_memory(client: Owner) -> None:
        clients.free_memory(client)

    @router.delete("/client", status_code=204)
    async def delete(client: Owner) -> None:
        async with take_turn(client):
            await to_thread.run_sync(clients.delete, client)

    @router.get("/party/public-key")
    async def get_public_key(invitation: Party) -> Response:
        return await bodies.answer(await to_thread.run_sync(clients.read_public_key, invitation))

    @router.post("/party/run", status_code=204)
    async def contribute(invitation: Party, request: Request) -> None:
        await to_thread.run_sync(clients.require_invited, invitation)  # before the body is read, and again in its turn
        await update(request, invitation.owner, invitation)

    return router


def route_no_folder() -> APIRouter:
    """Returns the same routes for a server without a folder, which refuses them with the way out."""

    async def refuse() -> None:
        raise no_folder_error()

    router = APIRouter()
    for path in ("/client{rest:path}", "/party{rest:path}"):
        router.add_api_route(path, refuse, methods=["GET", "PUT", "POST", "DELETE"])
    return router
