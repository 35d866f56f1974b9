"""The gateway on Streamable HTTP, for any ASGI host that has authenticated the request."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager

from mcp.server.auth.middleware.bearer_auth import AuthenticatedUser
from mcp.server.auth.provider import AccessToken
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from starlette.types import Receive, Scope, Send

from remit.app.wiring import App, ProfileLike
from remit.core.errors import RemitError
from remit.gateway.desk import Desk, Request, Terms, logger
from remit.gateway.protocol import make_server
from remit.upstream.lines import MAX_MESSAGE

IDLE_SECONDS = 1800
_DESK = "remit.desk"


class _Seat:
    """Keeps one user's session open, in a task of its own, for as long as it is used."""

    def __init__(self, opening: AbstractAsyncContextManager[Desk], idle: float) -> None:
        self.desk: asyncio.Future[Desk] = asyncio.get_running_loop().create_future()
        self.requests = 0
        self.used = True
        self.closing = False
        self.task = asyncio.create_task(self._keep(opening, idle))

    async def _keep(self, opening: AbstractAsyncContextManager[Desk], idle: float) -> None:
        try:
            async with opening as desk:
                self.desk.set_result(desk)
                while self.used or self.requests or desk.busy:
                    self.used = False
                    await asyncio.sleep(idle)
                self.closing = True
        except Exception as error:
            if self.desk.done():
                logger.exception("A session did not close cleanly")
            else:
                self.desk.set_exception(error)
        finally:
            self.closing = True
            self.desk.cancel()


class HttpGateway:
    """Each user has one session of each profile, since requests carry no session of their own.

    Enter `run()` for the host's lifetime. The host checks credentials and `Origin`.
    """

    def __init__(self, app: App, terms: Terms | None = None, idle: float = IDLE_SECONDS) -> None:
        self._app = app
        self._terms = terms or Terms()
        self._idle = idle
        self._running = False
        self._seats: dict[tuple[ProfileLike, str], _Seat] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._manager = StreamableHTTPSessionManager(
            make_server(_desk_of), max_request_body_size=MAX_MESSAGE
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
            for seat in self._seats.values():
                if not seat.closing:
                    seat.task.cancel()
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
        seat = self._seat(profile, user)
        seat.requests += 1
        try:
            desk = await asyncio.shield(seat.desk)
            # The SDK then refuses an `Mcp-Session-Id` that another user or profile was given.
            owner = AuthenticatedUser(
                AccessToken(token="", client_id=name, subject=user, scopes=[])
            )
            await self._manager.handle_request({**scope, "user": owner, _DESK: desk}, receive, send)
        finally:
            seat.requests -= 1
            seat.used = True

    def _seat(self, profile: ProfileLike, user: str) -> _Seat:
        key = (profile, user)
        if key not in self._seats or self._seats[key].closing:
            seat = _Seat(Desk.open(self._app, profile, self._terms, user), self._idle)
            self._seats[key] = seat
            self._tasks.add(seat.task)

            def forget(task: asyncio.Task[None]) -> None:
                self._tasks.discard(task)
                if self._seats.get(key) is seat:
                    del self._seats[key]

            seat.task.add_done_callback(forget)
        return self._seats[key]


def _desk_of(request: Request) -> Desk:
    assert request.request is not None
    desk: Desk = request.request.scope[_DESK]
    return desk
