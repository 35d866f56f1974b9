"""What every request passes first: its address, its token, its rate and its size."""

from collections.abc import Awaitable, Callable, Collection

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from remit.server.access import Access
from remit.server.errors import HttpError, error_response, logger
from remit.server.limits import Limits, RateLimit
from remit.server.page.files import sign_in
from remit.server.routing import USER


class Guard:
    """A path needs a token unless it is in `public`, whether or not a route has it."""

    def __init__(
        self,
        app: ASGIApp,
        access: Access,
        limits: Limits,
        public: Collection[str],
        start: Callable[[], Awaitable[None]],
    ) -> None:
        self._app = app
        self._access = access
        self._most = limits.body_bytes
        self._rate = RateLimit(limits.requests_a_minute)
        self._public = public
        self._start = start

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        path = scope["path"].removeprefix(scope.get("root_path", ""))
        answering = False

        async def noting(message: Message) -> None:
            nonlocal answering
            answering = True
            await send(message)

        try:
            # A probe comes to the machine's own address, whatever that is.
            if path not in self._public:
                await self._admit(scope)
            await self._start()
            await self._app(scope, self._limited(receive), noting)
        except ClientDisconnect:
            return
        except Exception as error:
            if answering:
                raise
            if path in self._public and not isinstance(error, HttpError | HTTPException):
                # Anyone may ask, and the cause could name the database.
                logger.warning("Not ready: %s", error)
                error = HttpError(503, "The server is not ready. Its log has the cause.")
            signed_out = isinstance(error, HttpError) and error.status == 401 and path == "/"
            await (sign_in() if signed_out else error_response(error))(scope, receive, send)

    async def _admit(self, scope: Scope) -> None:
        headers = Headers(scope=scope)
        self._access.check_address(headers)
        user = scope[USER] = await self._access.identify(headers)
        self._rate.take(user.name)
        if (length := headers.get("content-length", "")).isdecimal():
            self._check_size(int(length))

    def _limited(self, receive: Receive) -> Receive:
        size = 0

        async def counting() -> Message:
            nonlocal size
            message = await receive()
            size += len(message.get("body", b""))
            self._check_size(size)
            return message

        return counting

    def _check_size(self, size: int) -> None:
        if size > self._most:
            raise HttpError(413, f"The limit for a request's body is {self._most:,} bytes.")
