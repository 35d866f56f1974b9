"""Start runs for users, within the limits, one at a time on each session."""

import asyncio
import os
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager

from msgspec import Struct

from remit.app.stored import begin
from remit.context.extensions import RequestContext
from remit.core.events import Result, Stop, TextDelta
from remit.core.messages import Image, Message
from remit.core.protocols import Model
from remit.core.store import SessionInfo
from remit.engine.session import Session, user_message
from remit.policy.grant import Grant, Removal
from remit.policy.granting import within
from remit.server.access import User
from remit.server.attempts import count_stored, final_answer
from remit.server.errors import HttpError
from remit.server.hosted import HostedApp
from remit.server.limits import Limits, Slots
from remit.server.live import Key, LiveSessions
from remit.server.run import HostedRun
from remit.server.served import Offer
from remit.server.shapes import ChatRequest, Joined
from remit.store import sqlite_path

# How long a detached run's last events wait for its readers.
_KEPT_SECONDS = 10
_RUNNING = "The session is running. Cancel it first."


class RunRequest(Struct, frozen=True, kw_only=True):
    """What a user asked for."""

    user: User
    message: str
    images: Sequence[Image] = ()
    profile: str | None = None
    session_id: str
    must_exist: bool = False
    # From a client that keeps the conversation itself.
    earlier: Sequence[Message] = ()
    instructions: str = ""
    # An earlier attempt at this same request may have stored some or all of its work.
    resent: bool = False
    # A scheduled run gets nothing that its creator lacked.
    within: Grant | None = None
    # For the audit record.
    front: str = "http"

    @classmethod
    def of(cls, user: User, body: ChatRequest, new_id: str = "") -> RunRequest:
        return cls(
            user=user,
            message=body.message,
            images=[Image(image.data, image.media_type) for image in body.images],
            profile=body.profile,
            session_id=body.session_id or new_id or new_session_id(),
            must_exist=body.session_id is not None,
        )


def new_session_id() -> str:
    return os.urandom(8).hex()


class Runner:
    def __init__(self, app: HostedApp, model: str | Model | None, limits: Limits) -> None:
        self.app = app
        self.limits = limits
        self.live = LiveSessions(app, limits)
        self.slots = Slots(limits)
        self.model = model
        self._runs: dict[Key, list[HostedRun]] = {}
        self._detached: dict[tuple[Key, str], HostedRun] = {}
        # Replicas each have their own copy of a workspace, perhaps at another path.
        self._one_machine = sqlite_path(app.settings) is not None

    def scope(self, user: User) -> str | None:
        """The workspace whose sessions a user reaches through this host, or `None` for all."""
        return self.app.workspace_of(user.name) if self._one_machine else None

    async def session(self, user: User, session_id: str) -> SessionInfo:
        """Another user's session is one that does not exist."""
        stored = await self.app.store.session(user.name, session_id)
        # An isolated subagent has a workspace of its own.
        if not stored or not (stored.parent_id or self.scope(user) in (None, stored.workspace)):
            raise HttpError(404, f"There is no session '{session_id[:100]}'.")
        return stored

    async def check(self, wanted: RunRequest) -> tuple[Offer, SessionInfo | None]:
        """Choose the profile, or refuse."""
        user_message(wanted.message, wanted.images)
        served, name = self.app.served, wanted.profile
        if not wanted.must_exist:
            return served.choose(wanted.user, name), None
        stored = await self.session(wanted.user, wanted.session_id)
        if stored.parent_id:
            # Its own profile may be wider than the grant that its parent left it.
            raise HttpError(409, f"That session is a subagent's. Go on with {stored.parent_id}.")
        if not (name := name or served.name_of(stored.profile)):
            raise HttpError(409, "That session's profile is not served here. Name another.")
        return served.choose(wanted.user, name), stored

    @asynccontextmanager
    async def conversation(self, wanted: RunRequest) -> AsyncIterator[Session]:
        """The caller must hold the session."""
        offer, stored = await self.check(wanted)
        request = RequestContext(
            user=wanted.user.name,
            workspace=self.app.workspace_of(wanted.user.name),
            session_id=wanted.session_id,
            message=wanted.message,
        )
        resolved = await self.app.resolve(offer.profile, request)
        if wanted.within:
            # Both bind: the grant that the creator had, and what is allowed today.
            why = Removal("is not granted both now and when it was scheduled", "schedule", "Remit")
            resolved = resolved.with_grant(within(resolved.grant, wanted.within, why))
        async with self.live.open(resolved, request) as session:
            session.front = wanted.front
            await begin(
                self.app,
                session,
                resolved,
                stored,
                self.model,
                message=wanted.message,
                reference=offer.reference,
                instructions=wanted.instructions,
            )
            yield session

    def start(
        self,
        wanted: RunRequest,
        *,
        listening: bool = False,
        interactive: bool = False,
        detached: bool = False,
    ) -> HostedRun:
        key, patience = (wanted.user.name, wanted.session_id), self.limits.answer_seconds
        run = HostedRun(*key, patience, listening=listening, detached=detached)
        self._runs.setdefault(key, []).append(run)
        if detached:
            self._detached[key, run.id] = run
        run.task = asyncio.create_task(self._work(wanted, run, interactive))
        run.task.add_done_callback(lambda _: self._forget(run))
        run.task.add_done_callback(run.wake)
        return run

    async def _work(self, wanted: RunRequest, run: HostedRun, interactive: bool) -> Result:
        hold = self.app.store.hold(run.user, run.session_id)
        with self.slots.take(run.user):
            async with hold, self.conversation(wanted) as session:
                session.listener = run.emit
                session.asker = run.ask if interactive else None
                session.approver = self.app.approver_of(run.user, run.ask if interactive else None)
                if run.detached:
                    await session.loop.history.close_open_calls()
                    position = len(await self.app.store.entries(run.user, run.session_id))
                    message = None if wanted.resent else wanted.message
                    run.add(Joined(run.session_id, position, message, len(wanted.images)))
                return await self._send(session, wanted)

    async def _send(self, session: Session, wanted: RunRequest) -> Result:
        stored = await self.app.store.entries(session.user, session.id) if wanted.resent else []
        own = stored[len(wanted.earlier) :]
        if (answer := final_answer(own)) is not None:
            session.listener(TextDelta(answer))
            stop: Stop = "output_limit" if getattr(own[-1], "cut_short", False) else "answer"
            return Result(answer, session.id, count_stored(own).receipt, stop=stop)
        for message in wanted.earlier[len(stored) :]:
            await session.loop.history.add(message)
        return await session.send(None if own else wanted.message, wanted.images)

    def _forget(self, run: HostedRun) -> None:
        key = run.user, run.session_id
        self._runs[key].remove(run)
        if not self._runs[key]:
            del self._runs[key]
        if run.detached:
            asyncio.get_running_loop().call_later(_KEPT_SECONDS, self._detached.pop, (key, run.id))
        if not run.task.cancelled():
            # Its client may have left, and then nobody else would look.
            run.task.exception()

    def detached(self, key: Key, run_id: str) -> HostedRun | None:
        """Find a detached run by its id, or with no id the one that has the session now."""
        if run_id:
            return self._detached.get((key, run_id))
        return next(
            (run for run in self._runs.get(key, []) if run.detached and run.has_begun), None
        )

    def is_running(self, user: User, session_id: str) -> bool:
        """Tell whether this replica is running the session."""
        return (user.name, session_id) in self._runs

    def check_at_rest(self, user: User, session_id: str) -> None:
        if self.is_running(user, session_id):
            raise HttpError(409, _RUNNING)

    @asynccontextmanager
    async def at_rest(self, user: User, session_id: str, seconds: float = 1) -> AsyncIterator[None]:
        """Hold a session, or refuse if a run anywhere keeps it for that long."""
        async with AsyncExitStack() as stack:
            try:
                async with asyncio.timeout(seconds):
                    await stack.enter_async_context(self.app.store.hold(user.name, session_id))
            except TimeoutError:
                raise HttpError(409, _RUNNING) from None
            yield

    def signal(self, key: Key, asked_id: str | None, answer: bool | str | None) -> bool:
        """Answer a question, or with no id cancel. Tell whether a run here took it."""
        runs = self._runs.get(key, [])
        if asked_id is not None:
            return any(run.answer(asked_id, answer) for run in runs)
        for run in runs:
            run.cancel()
        return bool(runs)

    async def cancel_all(self) -> None:
        runs = [run for runs in self._runs.values() for run in runs]
        for run in runs:
            run.cancel()
        await asyncio.gather(*(run.task for run in runs), return_exceptions=True)

    async def aclose(self) -> None:
        await self.cancel_all()
        await self.live.aclose()
