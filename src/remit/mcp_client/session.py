"""The SDK's client for one run of a server, with its failures put into words."""

import logging
import shlex
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, nullcontext
from importlib.metadata import version
from typing import Any

from mcp import Client, types
from mcp.client.oauth import AuthorizationRequiredError, OAuthError
from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError
from mcp.types.version import MODERN_PROTOCOL_VERSIONS
from pydantic import ValidationError

from remit.core.errors import RemitError
from remit.core.settings import Settings
from remit.mcp_client.cache import Hints, Listed
from remit.mcp_client.config import Server
from remit.mcp_client.framing import MAX_MESSAGE, MessageLines
from remit.mcp_client.program import Program
from remit.mcp_client.remote import Remote
from remit.mcp_client.repair import repair_tool

MAX_TOOLS = 50_000

# Failures come back as errors. Without a handler the SDK would print their tracebacks too.
for _logger in ("mcp.client", "mcp.shared", "client"):
    logging.getLogger(_logger).addHandler(logging.NullHandler())


class ServerSession:
    """`program` is the running server, or `None` for one at an address."""

    _client: Client

    def __init__(self, server: Server, settings: Settings, program: Program | None) -> None:
        self._server = server
        self._program = program
        self._lines = program and MessageLines(program.output, program.write)
        self._remote = Remote(server, settings)
        self._has_session = False

    @asynccontextmanager
    async def open(self, mode: str, on_list_changed: Callable[[], None]) -> AsyncIterator[None]:
        async def notice(message: object) -> None:
            if isinstance(message, types.ToolListChangedNotification):
                on_list_changed()

        lines = self._lines
        transport: Any = nullcontext((lines, lines)) if lines else self._remote.streams()
        async with Client(
            transport,
            mode=mode,
            client_info=types.Implementation(name="remit", version=version("remit")),
            message_handler=notice,
            # Checking would list the server's tools first, and fail a call that has run.
            validate_tool_results=False,
            cache=None,
            middleware=[_repair_list],
        ) as self._client:
            self._has_session = self._client.protocol_version not in MODERN_PROTOCOL_VERSIONS
            yield

    async def list_tools(self) -> list[Listed]:
        tools: list[Listed] = []
        cursors: set[str] = set()
        cursor = None
        while self._client.server_capabilities.tools is not None:
            page = await self._client.list_tools(cursor=cursor)
            tools += map(_listed, page.tools)
            if not (cursor := page.next_cursor):
                break
            if cursor in cursors or max(len(tools), len(cursors)) > MAX_TOOLS:
                raise ValueError(f"its list does not end within {MAX_TOOLS:,} tools")
            cursors.add(cursor)
        return tools

    async def call(self, name: str, arguments: dict[str, Any], report: Any) -> dict[str, Any]:
        result = await self._client.call_tool(name, arguments, progress_callback=report)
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
        if self._lines and self._lines.overflowed:
            problem = f"sent a message of more than {MAX_MESSAGE >> 20} MB."
        elif isinstance(error, ConnectionClosedError) and self._program:
            problem = await self._program.last_words()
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


def _listed(tool: types.Tool) -> Listed:
    given = tool.annotations or types.ToolAnnotations()
    hints = Hints(given.read_only_hint is True, given.open_world_hint is not False)
    return Listed(tool.name, tool.input_schema, tool.description or "", hints)


async def _repair_list(message: Any, call_next: Any) -> Any:
    """The SDK refuses a whole list over one sloppy tool."""
    result = await call_next(message)
    if message.method == "tools/list" and isinstance(tools := result.get("tools"), list):
        return {**result, "tools": [fixed for tool in tools if (fixed := repair_tool(tool))]}
    return result
