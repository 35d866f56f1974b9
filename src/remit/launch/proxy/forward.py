"""Check a model request, add the real key, and stream the reply back."""

import asyncio
from collections.abc import Mapping
from contextlib import nullcontext, suppress
from datetime import timedelta
from typing import Any
from urllib.parse import urlsplit

import msgspec
from pyreqwest.client import Client, ClientBuilder
from pyreqwest.exceptions import PyreqwestError
from pyreqwest.request import RequestBuilder
from pyreqwest.response import Response
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse
from starlette.types import Send

from remit.core.errors import Refusal, RemitError
from remit.core.events import Notice
from remit.core.reqwest import settle_at_exit, watch_for_cancel
from remit.engine.session import Session
from remit.launch.proxy.budget import Budget
from remit.launch.proxy.hosted import hosted_uses
from remit.launch.proxy.upstream import Upstream
from remit.launch.proxy.usage import UsageMeter
from remit.models import limits
from remit.models.failures import LONGEST_ERROR, redact

MAX_REQUEST = 64 << 20
CONNECT_SECONDS = 20
# An agent that sends its own login has the launch's token in a header of Remit's.
TOKEN_HEADER = "x-remit-token"
KEY_HEADERS = ("authorization", "x-api-key", "x-goog-api-key", TOKEN_HEADER)
_NOT_PASSED = (
    *("host", "connection", "keep-alive", "te", "trailer", "transfer-encoding", "upgrade"),
    *("content-length", "content-encoding", "accept-encoding", "expect", "proxy-authorization"),
    *("cookie", "set-cookie", "location", "x-http-method-override", TOKEN_HEADER),
)
# Gemini also reads a request's fields from the query, where nothing here would check them.
_QUERY = ("beta", "alt")


class Rejected(RemitError):
    def __init__(self, message: str, status: int = 400) -> None:
        super().__init__(message)
        self.status = status


def error_reply(message: str, status: int) -> JSONResponse:
    """The clients of every provider find the message in this shape."""
    error = {"type": "invalid_request_error", "code": status, "message": f"Remit: {message}"}
    return JSONResponse({"type": "error", "error": error}, status)


class ModelProxy:
    """Serves `/PROVIDER/ROUTE` to a caller that has shown the launch's token."""

    def __init__(self, session: Session, upstreams: Mapping[str, Upstream], budget: Budget) -> None:
        self._session = session
        self._upstreams = upstreams
        self._budget = budget
        self._clients = {name: _client(each.url) for name, each in upstreams.items()}

    async def serve(self, request: Request, send: Send) -> None:
        try:
            await self._serve(request, send)
        except RemitError as error:
            if isinstance(error, Refusal):
                self._session.emit(Notice(str(error)))
            # Agents try again after most statuses, but not after 400.
            status = error.status if isinstance(error, Rejected) else 400
            await error_reply(str(error), status)(request.scope, request.receive, send)
        except ClientDisconnect:
            pass

    async def _serve(self, request: Request, send: Send) -> None:
        provider, _, path = request.scope["path"][1:].partition("/")
        upstream = self._upstreams.get(provider)
        if not (upstream and request.method == "POST" and (route := upstream.route(f"/{path}"))):
            raise Rejected("a launched agent reaches its provider's model routes alone.", 404)
        body = await _read_body(request)
        model = str(route.groupdict().get("model") or body.get("model", ""))
        self._check(body, model)
        if path == "chat/completions" and body.get("stream"):
            body["stream_options"] = {"include_usage": True}
        # What was checked is what is sent, even if the agent's text names a key twice.
        data = msgspec.json.encode(body)
        outgoing = self._clients[provider].post(f"{upstream.url}/{path}").body_bytes(data)
        outgoing = outgoing.query({k: v for k, v in request.query_params.items() if k in _QUERY})
        outgoing = outgoing.headers(_headers(request, upstream))
        async with nullcontext() if route["free"] else self._budget.request(provider, model):
            reply = _Reply(upstream, send, UsageMeter(len(data)))
            try:
                await reply.relay(outgoing, request)
            finally:
                if reply.is_billed and not route["free"]:
                    usage = reply.meter.usage(complete=reply.is_complete)
                    await self._budget.count(provider, model, usage)

    def _check(self, body: dict[str, Any], model: str) -> None:
        if body.get("background"):
            raise Rejected("a reply in the background cannot be counted.")
        grant = self._session.grant
        if source := grant.no_network or grant.hosts_limited:
            for use in hosted_uses(body, model):
                reason = f"the agent asked its provider for {use}"
                raise Refusal(reason, "no_network" if grant.no_network else "hosts", source)


class _Reply:
    def __init__(self, upstream: Upstream, send: Send, meter: UsageMeter) -> None:
        self.meter = meter
        self.is_billed = True
        self.is_complete = False
        self._upstream = upstream
        self._send = send
        self._has_begun = False

    async def relay(self, outgoing: RequestBuilder, request: Request) -> None:
        """An agent that hangs up has cancelled the reply, and the provider must stop too."""
        passing = asyncio.create_task(self._pass_on(outgoing), eager_start=True)
        hanging_up = asyncio.ensure_future(request.receive())
        try:
            await asyncio.wait([passing, hanging_up], return_when=asyncio.FIRST_COMPLETED)
        finally:
            hanging_up.cancel()
            passing.cancel()
        with suppress(asyncio.CancelledError):
            await passing

    async def _pass_on(self, outgoing: RequestBuilder) -> None:
        check_cancel = watch_for_cancel()
        try:
            async with outgoing.streamed_read_buffer_limit(0).build_streamed() as response:
                check_cancel()
                if response.status != 200:
                    await self._pass_error(response)
                    return
                await self._begin(response)
                while (chunk := await response.body_reader.read_chunk()) is not None:
                    data = chunk.to_bytes()
                    await self._write(data, more=True)
                    self.meter.feed(data)
                    check_cancel()
                self.is_complete = True
                await self._write(b"", more=False)
        except PyreqwestError as error:
            # Once a reply has begun, only a closed connection can say that it broke.
            if not self._has_begun:
                self.is_billed = False
                host = urlsplit(self._upstream.url).netloc.rpartition("@")[2]
                raise Rejected(f"no answer from {host} ({type(error).__name__}).", 502) from None

    async def _pass_error(self, response: Response) -> None:
        self.is_billed = False
        said = bytes(await response.body_reader.read(LONGEST_ERROR) or b"").decode(errors="replace")
        await self._begin(response)
        # A provider that refuses a key may quote it.
        await self._write(redact(said, self._upstream.secrets).encode(), more=False)

    async def _begin(self, response: Response) -> None:
        self._has_begun = True
        headers = [
            (name.encode(), redact(value, self._upstream.secrets).encode())
            for name, value in response.headers.items()
            if name not in (*_NOT_PASSED, "date")
        ]
        start = {"type": "http.response.start", "status": response.status, "headers": headers}
        await self._send(start)

    async def _write(self, data: bytes, *, more: bool) -> None:
        await self._send({"type": "http.response.body", "body": data, "more_body": more})


def _client(url: str) -> Client:
    settle_at_exit()
    builder = (
        ClientBuilder()
        # A redirect would carry the key to another host.
        .follow_redirects(False)
        .connect_timeout(timedelta(seconds=CONNECT_SECONDS))
        .read_timeout(timedelta(seconds=limits.timeout()))
    )
    is_local = urlsplit(url).hostname in ("localhost", "127.0.0.1", "::1")
    return (builder.no_proxy() if is_local else builder).build()


async def _read_body(request: Request) -> dict[str, Any]:
    data = bytearray()
    async for chunk in request.stream():
        data += chunk
        if len(data) > MAX_REQUEST:
            raise Rejected(f"the request is over {MAX_REQUEST >> 20} MB.", 413)
    try:
        return msgspec.json.decode(data, type=dict[str, Any])
    except msgspec.DecodeError, ValueError, RecursionError:
        raise Rejected("the request must be a JSON object, and not compressed.") from None


def _headers(request: Request, upstream: Upstream) -> dict[str, str]:
    dropped = _NOT_PASSED if upstream.headers is None else (*_NOT_PASSED, *KEY_HEADERS)
    passed = {k: v for k, v in request.headers.items() if k not in dropped and v.isascii()}
    return passed | (upstream.headers or {}) | {"content-type": "application/json"}
