"""Takes in and gives out the bodies of HTTP, so that a peer who stalls holds little memory and nothing else."""

from __future__ import annotations

import asyncio
import tempfile
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from fastapi import Request, Response
from fastapi.responses import StreamingResponse
from starlette.requests import ClientDisconnect
from starlette.types import Receive, Scope, Send

from slotwise.errors import Error

BINARY = "application/octet-stream"
_MEMORY = 128 << 20  # bytes, for all the bodies that are on their way in or out
_CHUNK = 1 << 18  # bytes of an answer that are written at once
_SLOWEST = 100_000  # bytes a second, over a whole body


class RefusedError(Error):
    def __init__(self, status: int, cause: str, way_out: str) -> None:
        super().__init__(cause, way_out)
        self.status = status


class Bodies:
    """Bodies wait in memory while there is room, and beyond that in files without a name."""

    def __init__(self, idle_timeout: float, folder: Path | None = None) -> None:
        self.folder, self.free = str(folder) if folder else None, _MEMORY
        self._idle_timeout = idle_timeout

    async def stream(self, request: Request, most: int) -> AsyncIterator[bytes]:
        """Yields the body as it arrives. One that is too large, stops or is too slow is refused."""
        too_large = RefusedError(
            413, f"this program never needs more than {most} bytes here", "Send what slotwise made."
        )
        if int(request.headers.get("content-length", 0)) > most:
            raise too_large
        clock, chunks, size = asyncio.get_running_loop().time, request.stream(), 0
        deadline = clock() + self._idle_timeout + most / _SLOWEST
        try:
            while True:
                async with asyncio.timeout_at(min(deadline, clock() + self._idle_timeout)):
                    if (chunk := await anext(chunks, None)) is None:
                        return
                if (size := size + len(chunk)) > most:
                    raise too_large
                yield chunk
        except (TimeoutError, ClientDisconnect):
            raise RefusedError(408, "the body did not arrive", "Send it again.") from None

    async def receive(self, request: Request, most: int) -> Spool:
        """Returns the whole body, which the caller closes."""
        spool = Spool(self)
        try:
            async for chunk in self.stream(request, most):
                await spool.write(chunk)
        except BaseException:
            spool.close()
            raise
        return spool

    async def answer(self, body: bytes) -> Response:
        if len(body) <= _CHUNK:
            return Response(body, media_type=BINARY)
        spool = Spool(self)
        try:
            await spool.write(body)
        except BaseException:
            spool.close()
            raise
        return FileAnswer(spool, len(body))


class Spool:
    """One body. Only the event loop writes and closes it, so the count of free memory needs no lock."""

    def __init__(self, bodies: Bodies) -> None:
        self._bodies, self._held, self._on_disk = bodies, 0, False
        self.file = tempfile.SpooledTemporaryFile(dir=bodies.folder)  # noqa: SIM115

    async def write(self, chunk: bytes) -> None:
        if not self._on_disk and len(chunk) <= self._bodies.free:
            self._bodies.free -= len(chunk)
            self._held += self.file.write(chunk)
            return
        self._on_disk = True
        with _refusing_full_disk():
            await asyncio.to_thread(self._write_to_disk, chunk)
        self._release()

    def read(self) -> bytes:
        self.file.seek(0)
        return self.file.read()

    def close(self) -> None:
        self._release()
        with suppress(OSError):  # a full disk refuses the rest of the buffer again
            self.file.close()

    def _write_to_disk(self, chunk: bytes) -> None:
        self.file.rollover()
        self.file.write(chunk)
        self.file.flush()

    def _release(self) -> None:
        self._bodies.free += self._held
        self._held = 0


class FileAnswer(StreamingResponse):
    """Sends a spool as fast as the peer reads it, and closes it however that ends."""

    def __init__(self, spool: Spool, size: int) -> None:
        super().__init__(_read_chunks(spool.file), media_type=BINARY, headers={"content-length": str(size)})
        self._spool = spool

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await super().__call__(scope, receive, send)
        finally:
            self._spool.close()


def answer_shared(body: bytes, headers: dict[str, str], media_type: str = BINARY) -> Response:
    """Sends bytes that stay in memory anyway. A single write would copy them for each peer who does not read."""

    async def split() -> AsyncIterator[bytes]:
        for start in range(0, len(body), _CHUNK):
            yield body[start : start + _CHUNK]

    return StreamingResponse(split(), media_type=media_type, headers=headers | {"content-length": str(len(body))})


async def _read_chunks(file: IO[bytes]) -> AsyncIterator[bytes]:
    file.seek(0)
    while chunk := file.read(_CHUNK):
        yield chunk


@contextmanager
def _refusing_full_disk() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = f"the server cannot hold this body: {error.strerror}"
        raise RefusedError(507, cause, "Try again later, or ask its operator to free some disk space.") from None
