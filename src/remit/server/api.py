"""Remit's own routes: runs, answers, profiles and sessions."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable

from starlette.requests import Request

from remit.context.extensions import RequestContext
from remit.core.calling import call_off_loop
from remit.core.errors import RemitError
from remit.core.events import Event, Receipt, Result
from remit.core.tokens import spec_tokens
from remit.profiles.profile import Profile
from remit.server.access import User
from remit.server.errors import HttpError, describe
from remit.server.live import Key
from remit.server.routing import USER, Endpoint
from remit.server.run import HostedRun, encode
from remit.server.runner import Runner, RunRequest
from remit.server.served import Offer
from remit.server.shapes import (
    AnswerRequest,
    ChatRequest,
    Done,
    ProfileView,
    StreamRequest,
    ToolCost,
)
from remit.server.streaming import HEARTBEAT, EventStream, attended, frame

type Forward = Callable[[Key, str | None, bool | str | None], Awaitable[bool]]
_RULES = ("read_only", "no_network", "confirm_writes", "unconfined")


class Api:
    """`forward` takes a signal to the other replicas, if there can be any."""

    def __init__(self, runner: Runner, forward: Forward | None) -> None:
        self._runner = runner
        self._app = runner.app
        self._forward = forward

    def endpoints(self) -> list[Endpoint]:
        return [
            Endpoint("POST", "/chat", self.chat, Result, ChatRequest),
            Endpoint("POST", "/stream", self.stream, Event, StreamRequest),
            Endpoint("GET", "/profiles", self.profiles, list[ProfileView]),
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

    async def stream(self, request: Request, body: StreamRequest) -> EventStream:
        """HostedRun, and send each event. An approval or a question has an `id` to answer it by."""
        wanted = RunRequest.of(request[USER], body)
        run = self._runner.start(wanted, listening=True, interactive=body.interactive)
        return EventStream(run, _frames(run))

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
        await self._runner.session(user, session_id)
        return bool(self._forward and await self._forward(key, asked_id, answer)) or taken

    async def profiles(self, request: Request) -> list[ProfileView]:
        """List the profiles that this token may use, with their tools as they are served."""
        user = request[USER]
        return [await self._describe(user, offer) for offer in self._app.served.usable(user)]

    async def _describe(self, user: User, offer: Offer) -> ProfileView:
        context = RequestContext(user=user.name, workspace=self._app.workspace_of(user.name))
        try:
            if not isinstance(offer.profile, Profile):
                return ProfileView(offer.name, offer.profile.description, dynamic=True)
            resolved = await self._app.resolve(offer.profile, context)
            costs = await call_off_loop(lambda: [spec_tokens(t.spec) for t in resolved.tools])
        except RemitError as error:
            return ProfileView(offer.name, error=describe(error))
        grant = resolved.grant
        tools = zip(resolved.tools, costs, strict=True)
        return ProfileView(
            offer.name,
            resolved.profile.description,
            rules=[rule for rule in _RULES if getattr(grant, rule)],
            tools=[ToolCost(tool.id, tool.name, sorted(tool.effects), n) for tool, n in tools],
            tokens=sum(costs),
            removed={key: f"{why.reason} ({why.rule})" for key, why in grant.removed.items()},
        )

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
    try:
        result = await run.outcome()
    except Exception as error:
        receipt = run.result.receipt if run.result else Receipt()
        result = Result("", run.session_id, receipt, "failed", describe(error))
    yield frame(encode(result))
