"""The gateway on Streamable HTTP, for any ASGI host that has authenticated the request."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager

from mcp.server.auth.middleware.bearer_auth import AuthenticatedUser
from mcp.server.auth.provider import AccessToken
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from starlette.types import Receive, Scope, Send

from remit.app.project import ProfileLike
from remit.app.wiring import App
from remit.core.errors import RemitError
from remit.gateway.calls import Request
from remit.gateway.handlers import GatewayOptions, Handlers
from remit.gateway.protocol import make_server
from remit.gateway.relay import logger
from remit.mcp_client.framing import MAX_MESSAGE

IDLE_SECONDS = 1800
_HANDLERS = "remit.handlers"


class _KeptSession:
    """Keeps one user's session open, in a task of its own, for as long as it is used."""

    def __init__(self, opening: AbstractAsyncContextManager[Handlers], idle: float) -> None:
        self.handlers: asyncio.Future[Handlers] = asyncio.get_running_loop().create_future()
        self.requests = 0
        self.used = True
        self.closing = False
        self.task = asyncio.create_task(self._keep(opening, idle))

    async def _keep(self, opening: AbstractAsyncContextManager[Handlers], idle: float) -> None:
        try:
            async with opening as handlers:
                self.handlers.set_result(handlers)
                while self.used or self.requests or handlers.busy:
                    self.used = False
                    await asyncio.sleep(idle)
                self.closing = True
        except Exception as error:
            if self.handlers.done():
                logger.exception("A session did not close cleanly")
            else:
                self.handlers.set_exception(error)
        finally:
            self.closing = True
            self.handlers.cancel()


class HttpGateway:
    """Each user has one session of each profile, since requests carry no session of their own.

    Enter `run()` for the host's lifetime. The host checks credentials and `Origin`.
    """

    def __init__(
        self, app: App, options: GatewayOptions | None = None, idle: float = IDLE_SECONDS
    ) -> None:
        self._app = app
        self._options = options or GatewayOptions()
        self._idle = idle
        self._running = False
        self._sessions: dict[tuple[ProfileLike, str], _KeptSession] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._manager = StreamableHTTPSessionManager(
            make_server(_handlers_of), max_request_body_size=MAX_MESSAGE
        )

    @asynccontextmanager
    async def run(self) -> AsyncIterator[HttpGateway]:
        try:
            async with self._manager.run():
                self._running = True
                try:
                    yield self
                finally:
                    self._running = False
        finally:
            for kept in self._sessions.values():
                if not kept.closing:
                    kept.task.cancel()
            await asyncio.gather(*self._tasks, return_exceptions=True)

    async def handle(
        self,
        scope: Scope,
        receive: Receive,
        send: Send,
        *,
        profile: ProfileLike,
        user: str,
    ) -> None:
        """Answer one request. If the profile cannot be opened, raise before sending anything.

        Pass the same name or object each time. Text may be a path, so never pass it unchecked.
        """
        if not self._running:
            raise RemitError("The MCP gateway is not running.")
        name = str(getattr(profile, "name", profile))
        kept = self._session_of(profile, user)
        kept.requests += 1
        try:
            handlers = await asyncio.shield(kept.handlers)
            # The SDK then refuses an `Mcp-Session-Id` that another user or profile was given.
            owner = AuthenticatedUser(
                AccessToken(token="", client_id=name, subject=user, scopes=[])
            )
            await self._manager.handle_request(
                {**scope, "user": owner, _HANDLERS: handlers}, receive, send
            )
            if handlers.failed and not kept.closing:
                kept.closing = True
                kept.task.cancel()
        finally:
            kept.requests -= 1
            kept.used = True

    def _session_of(self, profile: ProfileLike, user: str) -> _KeptSession:
        key = (profile, user)
        if key not in self._sessions or self._sessions[key].closing:
            kept = _KeptSession(Handlers.open(self._app, profile, self._options, user), self._idle)
            self._sessions[key] = kept
            self._tasks.add(kept.task)

            def forget(task: asyncio.Task[None]) -> None:
                self._tasks.discard(task)
                if self._sessions.get(key) is kept:
                    del self._sessions[key]

            kept.task.add_done_callback(forget)
        return self._sessions[key]


def _handlers_of(request: Request) -> Handlers:
    assert request.request is not None
    handlers: Handlers = request.request.scope[_HANDLERS]
    return handlers
