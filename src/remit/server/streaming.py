"""Send a run's events, or wait for its result. A client that leaves cancels an attended run."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager

from starlette.datastructures import Headers
from starlette.responses import Response, StreamingResponse
from starlette.types import Receive, Scope, Send

from remit.server.run import HostedRun

HEARTBEAT = b": waiting\n\n"
_HEADERS = {
    "content-type": "text/event-stream; charset=utf-8",
    "cache-control": "no-store",
    # nginx would hold the events back.
    "x-accel-buffering": "no",
}


def frame(data: bytes) -> bytes:
    return b"data: %b\n\n" % data


def unattended(frames: AsyncIterator[bytes]) -> Response:
    return StreamingResponse(frames, headers=_HEADERS)


@contextmanager
def attended(run: HostedRun, receive: Receive) -> Iterator[None]:
    """A client that gave up may send the request again, so the first must not go on beside it."""

    async def watch() -> None:
        while (await receive())["type"] != "http.disconnect":
            pass
        run.cancel()

    watching = asyncio.create_task(watch())
    try:
        yield
    finally:
        watching.cancel()
        run.cancel()


class EventStream(Response):
    """The status waits for the run's first event, so that a refusal is an HTTP error."""

    def __init__(self, run: HostedRun, frames: AsyncIterator[bytes]) -> None:
        self._run = run
        self._frames = frames

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        with attended(self._run, receive):
            await self._run.begun()
            headers = Headers(_HEADERS).raw
            await send({"type": "http.response.start", "status": 200, "headers": headers})
            async for body in self._frames:
                await send({"type": "http.response.body", "body": body, "more_body": True})
            await send({"type": "http.response.body"})
