"""The routes that start, join, answer and cancel runs, and the probes."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import TYPE_CHECKING

from msgspec.structs import replace
from starlette.requests import Request
from starlette.responses import Response

from remit.core.events import Result
from remit.core.messages import Image, UserMessage
from remit.core.store import StoreError
from remit.server.access import User
from remit.server.errors import HttpError
from remit.server.live import Key
from remit.server.routing import USER, Endpoint
from remit.server.run import HEARTBEAT_SECONDS, Batch, HostedRun, encode
from remit.server.runner import Runner, RunRequest
from remit.server.shapes import AnswerRequest, ChatRequest, Done, Streamed, StreamRequest
from remit.server.streaming import HEARTBEAT, EventStream, attended, frame, unattended

if TYPE_CHECKING:
    from remit.server.relay import Relay


class Api:
    """`relay` reaches the other replicas, if there can be any."""

    def __init__(self, runner: Runner, relay: Relay | None) -> None:
        self._runner = runner
        self._app = runner.app
        self._relay = relay

    def endpoints(self) -> list[Endpoint]:
        return [
            Endpoint("POST", "/chat", self.chat, Result, ChatRequest),
            Endpoint("POST", "/stream", self.stream, Streamed, StreamRequest),
            Endpoint(
                "GET", "/sessions/{session_id}/events", self.join, Streamed, may_be_empty=True
            ),
            Endpoint("POST", "/sessions/{session_id}/answer", self.answer, Done, AnswerRequest),
            Endpoint("POST", "/sessions/{session_id}/cancel", self.cancel, Done),
            Endpoint("GET", "/health", self.health, Done, public=True),
            Endpoint("GET", "/ready", self.ready, Done, public=True),
        ]

    async def chat(self, request: Request, body: ChatRequest) -> Result:
        """Run to an answer. Nobody is there to approve, so a call that needs it is refused."""
        run = self._runner.start(RunRequest.of(request[USER], body))
        with attended(run, request.receive):
            return await run.outcome()

    async def stream(self, request: Request, body: StreamRequest) -> Response:
        """Run, and send each event. An approval or a question has an `id` to answer it by."""
        wanted = RunRequest.of(request[USER], body)
        run = self._runner.start(
            await self._again(wanted) if body.retry else wanted,
            listening=True,
            interactive=body.interactive,
            detached=body.detach,
        )
        if not body.detach:
            return EventStream(run, _frames(run))
        await run.begun()
        return unattended(self._follow((run.user, run.session_id), await run.after(0, 0)))

    async def _again(self, wanted: RunRequest) -> RunRequest:
        """A dynamic profile is chosen by the message, so it gets the stored one."""
        if wanted.message or wanted.images or not wanted.must_exist:
            raise HttpError(400, "A retry takes a `session_id` and an empty `message`.")
        await self._runner.session(wanted.user, wanted.session_id)
        for entry in reversed(await self._app.store.entries(wanted.user.name, wanted.session_id)):
            if isinstance(entry, UserMessage):
                images = [part for part in entry.content if isinstance(part, Image)]
                return replace(wanted, message=entry.text, images=images, resent=True)
        raise HttpError(409, "The session has no message to retry.")

    async def join(self, request: Request, session_id: str) -> Response:
        """Send the events of the session's detached run, from its first. With none, 204."""
        key = request[USER].name, session_id
        if not self._runner.detached(key, ""):
            await self._runner.session(request[USER], session_id)
        first = await self._read(key, "", 0)
        return unattended(self._follow(key, first)) if first else Response(status_code=204)

    async def _read(self, key: Key, run_id: str, seen: int) -> Batch | None:
        if run := self._runner.detached(key, run_id):
            return await run.after(seen, HEARTBEAT_SECONDS)
        with suppress(StoreError):
            return await self._relay.read(key, run_id, seen) if self._relay else None
        return None

    async def _follow(self, key: Key, batch: Batch | None) -> AsyncIterator[bytes]:
        """It ends with no result if the run's replica is lost."""
        seen = 0
        while batch:
            yield b"".join(frame(bytes(event)) for event in batch.events) or HEARTBEAT
            seen += len(batch.events)
            batch = None if batch.done else await self._read(key, batch.run_id, seen)

    async def answer(self, request: Request, body: AnswerRequest, session_id: str) -> Done:
        """Answer an approval or a question."""
        if not await self._signal(request[USER], session_id, body.id, body.answer):
            raise HttpError(404, "Nothing with that id is waiting. It may have been answered.")
        return Done()

    async def cancel(self, request: Request, session_id: str) -> Done:
        """Cancel the session's run, and those that wait behind it. Queued runs have their own."""
        return Done("cancelled" if await self._signal(request[USER], session_id) else "idle")

    async def _signal(
        self,
        user: User,
        session_id: str,
        asked_id: str | None = None,
        answer: bool | str | None = None,
    ) -> bool:
        key = user.name, session_id
        taken = self._runner.signal(key, asked_id, answer)
        if taken and asked_id:
            return True
        try:
            await self._runner.session(user, session_id)
            return bool(self._relay and await self._relay.signal(key, asked_id, answer)) or taken
        except StoreError:
            # The run here is cancelled, although the other replicas cannot be told.
            if taken:
                return True
            raise

    async def health(self, request: Request) -> Done:
        """Tell that the process answers."""
        return Done()

    async def ready(self, request: Request) -> Done:
        """Tell that the database answers too."""
        await asyncio.wait_for(self._app.store.ping(), 5)
        return Done()


async def _frames(run: HostedRun) -> AsyncIterator[bytes]:
    async for batch in run.batches():
        yield b"".join(frame(encode(news)) for news in batch) or HEARTBEAT
    yield frame(encode(await run.last_event()))
