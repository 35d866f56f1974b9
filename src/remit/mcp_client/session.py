"""The SDK's client for one run of a server, with its failures put into words."""

import asyncio
import logging
import shlex
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext, suppress
from contextvars import Context
from importlib.metadata import version
from typing import Any, Protocol

import msgspec
from mcp import Client, types
from mcp.client import NotificationFilter
from mcp.client.oauth import AuthorizationRequiredError, OAuthError
from mcp.client.subscriptions import SubscriptionLost
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError
from mcp.types.version import MODERN_PROTOCOL_VERSIONS
from pydantic import TypeAdapter, ValidationError

from remit.core.errors import RemitError, ToolError
from remit.core.settings import Settings
from remit.mcp_client.cache import Hints, Listed, ToolList
from remit.mcp_client.config import Server
from remit.mcp_client.direct import DirectCalls, Report
from remit.mcp_client.framing import MAX_MESSAGE, MessageStream
from remit.mcp_client.program import Program
from remit.mcp_client.relay import LISTS
from remit.mcp_client.remote import Remote
from remit.mcp_client.repair import repair_tool
from remit.mcp_client.results import Json

MAX_ITEMS = 50_000
# The SDK checks a result against the protocol before it applies this.
_AS_SENT: TypeAdapter[Any] = TypeAdapter(Any)

# Failures come back as errors. Without a handler the SDK would print their tracebacks too.
for _logger in ("mcp.client", "mcp.shared", "client"):
    logging.getLogger(_logger).addHandler(logging.NullHandler())


class Listener(Protocol):
    """Takes what a server sends unasked."""

    def on_notification(self, method: str, params: Json) -> None: ...

    async def on_request(self, method: str, params: Json) -> Json: ...


class ServerSession:
    """`program` is the running server, or `None` for one at an address."""

    _client: Client

    def __init__(self, server: Server, settings: Settings, program: Program | None) -> None:
        self._server = server
        self._program = program
        self._stream = program and MessageStream(program.output, program.write)
        self._direct = program and DirectCalls(program)
        if self._stream and self._direct:
            self._stream.intercept, self._stream.on_close = self._direct.take, self._direct.close
        self._remote = Remote(server, settings)
        self._has_session = False
        self._listening: list[asyncio.Task[None]] = []

    @asynccontextmanager
    async def open(self, mode: str, listener: Listener) -> AsyncIterator[None]:
        def notice(message: Any) -> Any:
            # A filter runs as the message is read, and so before any result that follows it.
            listener.on_notification(message.method, dict(message.params))
            return message

        def relay(feature: str, method: str, reply: type[types.Result]) -> Any:
            async def callback(context: object, params: types.RequestParams) -> Any:
                given = params.model_dump(mode="json", by_alias=True, exclude_none=True)
                given.pop("_meta", None)
                try:
                    return reply.model_validate(await listener.on_request(method, given))
                except ToolError as error:
                    return types.ErrorData(code=types.INVALID_REQUEST, message=str(error))

            # The SDK declares a capability only if it has a callback.
            return callback if feature in self._server.relayed else None

        stream = self._stream
        transport: Any = nullcontext((stream, stream)) if stream else self._remote.streams()
        async with Client(
            transport,
            mode=mode,
            client_info=types.Implementation(name="remit", version=version("remit")),
            sampling_callback=relay(
                "sampling", "sampling/createMessage", types.CreateMessageResult
            ),
            elicitation_callback=relay("elicitation", "elicitation/create", types.ElicitResult),
            elicitation_capabilities=types.ElicitationCapability(
                form=types.FormElicitationCapability()
            ),
            # The gateway leaves out what is below its client's level.
            log_level="debug" if "logging" in self._server.relayed else None,
            # Checking would list the server's tools first, and fail a call that has run.
            validate_tool_results=False,
            cache=None,
            middleware=[_repair_list, NotificationFilter(notice)],
        ) as self._client:
            self._has_session = self._client.protocol_version not in MODERN_PROTOCOL_VERSIONS
            try:
                await self._ask_for_notifications()
                yield
            finally:
                for task in self._listening:
                    task.cancel()

    async def _ask_for_notifications(self) -> None:
        offers, relayed = self._client.server_capabilities, self._server.relayed
        if self._has_session:
            if offers.logging is not None and "logging" in relayed:
                with suppress(MCPError):
                    await self._send("logging/setLevel", {"level": "debug"})
            return
        lists = {"tools": offers.tools, "prompts": offers.prompts, "resources": offers.resources}
        if changing := {
            f"{name}_list_changed": True
            for name, offer in lists.items()
            if offer and offer.list_changed and name in ("tools", *relayed)
        }:
            self._listen(changing)

    def _listen(self, wanted: Json) -> asyncio.Event:
        """From 2026-07-28 on, a server announces a change only on a request that stays open.

        The event is set once the server has answered it, in whatever way.
        """

        async def listen() -> None:
            with suppress(MCPError, SubscriptionLost):
                async with self._client.listen(**wanted) as events:
                    answered.set()
                    # The listener has already had each one.
                    async for _ in events:
                        pass

        answered = asyncio.Event()
        self._listening.append(asyncio.create_task(listen(), context=Context()))
        self._listening[-1].add_done_callback(lambda task: answered.set())
        return answered

    async def relay(self, method: str, params: Json) -> Json:
        """Make a client's request about resources or prompts. A list comes back whole."""
        client, offers = self._client, self._client.server_capabilities
        if method in LISTS:
            field, key = LISTS[method]
            if getattr(offers, method.partition("/")[0]) is None:
                return {field: []}
            try:
                return {field: (await self._read_pages(method, field, key))[0]}
            except MCPError as error:
                # Many servers have resources and no templates.
                if error.code == types.METHOD_NOT_FOUND:
                    return {field: []}
                raise
        if method == "completion/complete":
            if offers.completions is None:
                return {"completion": {"values": []}}
            # The gate has judged `uri` or `name`, so the reference is made from that.
            kind, key = ("ref/resource", "uri") if params.get("uri") else ("ref/prompt", "name")
            asked: Json = {name: params[name] for name in ("argument", "context") if name in params}
            return await self._send(method, {"ref": {"type": kind, key: params[key]}, **asked})
        if method == "resources/subscribe":
            if self._has_session:
                await self._send(method, {"uri": params["uri"]})
            else:
                await self._listen({"resource_subscriptions": [params["uri"]]}).wait()
            return {}
        result = await (
            client.read_resource(params["uri"])
            if method == "resources/read"
            else client.get_prompt(params["name"], params.get("arguments"))
        )
        return result.model_dump(mode="json", by_alias=True, exclude_none=True, exclude={"meta"})

    async def list_tools(self) -> ToolList:
        if self._client.server_capabilities.tools is None:
            return ToolList([])
        items, ttl_ms = await self._read_pages("tools/list", "tools", "name")
        return ToolList([_listed(item) for item in items], ttl_ms, time.time())

    async def _read_pages(
        self, method: str, field: str, key: str
    ) -> tuple[list[Json], float | None]:
        """Return a list's items, one for each `key`, and the least `ttlMs` of its pages."""
        items: dict[str, Json] = {}
        lifetimes: list[float] = []
        cursors: set[str | None] = set()
        cursor = None
        for _ in range(MAX_ITEMS):
            try:
                page = await self._send(method, {} if cursor is None else {"cursor": cursor})
            except MCPError as error:
                # An empty or repeated cursor is valid, but some servers mean "no more" by it.
                if type(error) is MCPError and (cursor == "" or cursor in cursors):
                    break
                raise
            cursors.add(cursor)
            count = len(items)
            items |= {item[key]: item for item in page[field]}
            lifetimes += [page["ttlMs"]] if "ttlMs" in page else []
            cursor = page.get("nextCursor")
            if cursor is None or (cursor in cursors and len(items) == count):
                break
            if max(len(items), len(cursors)) >= MAX_ITEMS:
                raise ValueError(f"its list does not end within {MAX_ITEMS:,} {field}")
        return list(items.values()), min(lifetimes, default=None)

    async def _send(self, method: str, params: Json) -> Json:
        request = types.Request[Json, str](method=method, params=params)
        result: Json = await self._client.session.send_request(request, _AS_SENT)
        return result

    async def call(self, name: str, arguments: Json, report: Report) -> Json:
        if self._direct and self._has_session:
            return await self._direct.call(name, arguments, report)

        async def on_progress(progress: float, total: float | None, message: str | None) -> None:
            report(progress, total, message)

        result = await self._client.call_tool(name, arguments, progress_callback=on_progress)
        return result.model_dump(mode="json", by_alias=True, exclude_none=True)

    @staticmethod
    def never_ran(error: Exception) -> bool:
        """Tell whether the server had forgotten the session, and so did not run the request."""
        return isinstance(error, SessionNotFoundError)

    def is_lost(self, error: Exception) -> bool:
        """Tell whether a failed request leaves this client useless."""
        if self._program:
            return isinstance(error, ConnectionClosedError)
        # Many servers answer a forgotten session with 400, and a new sign-in needs a new client.
        statuses = (400, 401) if self._has_session else (401,)
        over_sse = self._server.config.type == "sse" and isinstance(error, ConnectionClosedError)
        return (
            over_sse
            or self._remote.status in statuses
            or isinstance(error, SessionNotFoundError | OAuthError)
        )

    async def explain(self, error: BaseException) -> str:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        if isinstance(error, RemitError):
            return str(error)
        status = self._remote.status
        if self._stream and self._stream.overflowed:
            problem = f"sent a message of more than {MAX_MESSAGE >> 20} MB."
        elif isinstance(error, ConnectionClosedError) and self._program:
            problem = await self._program.describe_exit()
        elif isinstance(error, ConnectionClosedError):
            problem = f"could not be reached: {str(error.__cause__ or '') or error}"
        elif status == 401 or isinstance(error, AuthorizationRequiredError):
            login = f"remit mcp login {shlex.quote(self._server.name)}"
            problem = f"needs authorization: check its `headers`, or run `{login}`."
        elif isinstance(error, ValidationError):
            first = error.errors()[0]
            place = ".".join(map(str, first["loc"]))
            problem = f"sent an answer that breaks the protocol: {first['msg']}, at `{place}`."
        else:
            problem = f"answered with HTTP {status}" if status else "failed"
            problem += f": {str(error) or type(error).__name__}"
        return self._server.say(problem)


def _listed(tool: Json) -> Listed:
    hints = msgspec.convert(tool["annotations"], Hints)
    return Listed(tool["name"], tool["inputSchema"], tool["description"], hints)


async def _repair_list(message: Any, call_next: Any) -> Any:
    """The SDK refuses a whole list over one sloppy tool."""
    result = await call_next(message)
    if message.method == "tools/list" and isinstance(tools := result.get("tools"), list):
        return {**result, "tools": [fixed for tool in tools if (fixed := repair_tool(tool))]}
    return result
