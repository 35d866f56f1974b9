"""Keep a session's shell, Python and browser open between its requests, on this machine."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

from msgspec import Struct

from remit.app.wiring import App
from remit.context.extensions import RequestContext
from remit.core.events import discard
from remit.engine.session import Session
from remit.profiles.resolved import Resolved
from remit.server.errors import logger
from remit.server.limits import Limits

# A user and a session id.
type Key = tuple[str, str]


class _Idle(Struct):
    session: Session
    resolved: Resolved
    stack: AsyncExitStack
    timer: asyncio.TimerHandle


class LiveSessions:
    """An idle session is not held, so another replica may go on with it meanwhile."""

    def __init__(self, app: App, limits: Limits) -> None:
        self._app = app
        self._limits = limits
        self._idle: dict[Key, _Idle] = {}
        self._closing: set[asyncio.Task[None]] = set()

    @asynccontextmanager
    async def open(self, resolved: Resolved, request: RequestContext) -> AsyncIterator[Session]:
        key = request.user, request.session_id
        # A shell keeps the limits that it started with.
        if (idle := self._idle.get(key)) and _same(idle.resolved, resolved):
            self._idle.pop(key).timer.cancel()
            session, stack = idle.session, idle.stack
        else:
            self.drop(key)
            stack = AsyncExitStack()
            opening = self._app.open(
                resolved, user=key[0], session_id=key[1], message=request.message, menu=False
            )
            session = await stack.enter_async_context(opening)
        try:
            yield session
        finally:
            session.listener, session.approver, session.asker = discard, None, None
            if session.has_state:
                self._keep(key, session, resolved, stack)
            else:
                await stack.aclose()

    def _keep(self, key: Key, session: Session, resolved: Resolved, stack: AsyncExitStack) -> None:
        timer = asyncio.get_running_loop().call_later(self._limits.idle_seconds, self.drop, key)
        self._idle[key] = _Idle(session, resolved, stack, timer)
        if len(self._idle) > self._limits.live_sessions:
            self.drop(next(iter(self._idle)))

    def drop(self, key: Key) -> None:
        if idle := self._idle.pop(key, None):
            idle.timer.cancel()
            task = asyncio.create_task(_close(idle.stack))
            self._closing.add(task)
            task.add_done_callback(self._closing.discard)

    async def aclose(self) -> None:
        for key in list(self._idle):
            self.drop(key)
        await asyncio.gather(*self._closing)


def _same(old: Resolved, new: Resolved) -> bool:
    return old.profile is new.profile and old.grant == new.grant


async def _close(stack: AsyncExitStack) -> None:
    try:
        await stack.aclose()
    except Exception:
        logger.exception("A session did not close cleanly")
