"""One server's tools: listed from the cache, and called through a connection."""

import asyncio
import os
import time
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import TYPE_CHECKING

from remit.context.session import CallContext, SessionView
from remit.core.errors import ConfigError, ToolError
from remit.core.protocols import Sandbox
from remit.core.settings import Settings
from remit.core.tool import Tool, ToolResult
from remit.mcp_client.cache import CatalogueFile, ToolList
from remit.mcp_client.config import ANCESTORS, Server
from remit.mcp_client.results import Json, ServerResult
from remit.mcp_client.tools import make_tools

if TYPE_CHECKING:
    from remit.mcp_client.connection import Connection

# How long to wait for a server that did not list in time a moment ago.
_SECOND_WAIT = 2

type MakeSandbox = Callable[[], Sandbox]


class ToolSource:
    def __init__(self, server: Server, settings: Settings) -> None:
        if server.key in os.environ.get(ANCESTORS, ""):
            raise ConfigError(server.say("is this gateway itself, and would start without end."))
        self._server = server
        self._settings = settings
        self._cache = CatalogueFile(server, settings.folders.cache)
        self._list = self._cache.load()
        self._tools: list[Tool] | None = None
        self._listing: asyncio.Task[None] | None = None
        self._shared: Connection | None = None

    async def tools(self, sandbox: MakeSandbox | None, refresh: bool) -> list[Tool]:
        if self._list is None or refresh:
            await self._wait_for_list(sandbox, patient=refresh or not self._cache.was_slow)
        elif self._has_expired(self._list):
            # A server that is down keeps its tools, and their calls say what is wrong.
            with suppress(ToolError):
                await self._wait_for_list(sandbox, patient=not self._cache.was_slow)
        if self._tools is None:
            assert self._list
            self._tools = make_tools(self._server, self._list.tools, self._send)
        return list(self._tools)

    def _has_expired(self, known: ToolList) -> bool:
        if known.ttl_ms is None:
            return False
        if known.ttl_ms == 0:
            # SDKs send 0 unless told otherwise, so it is no reason to start a server.
            return self._shared is not None and self._shared.is_running
        return time.time() > known.received + known.ttl_ms / 1000

    async def _wait_for_list(self, sandbox: MakeSandbox | None, patient: bool) -> None:
        if self._listing is None or self._listing.done():
            self._listing = asyncio.create_task(self._ask_for_list(sandbox))
            # Nobody may be waiting by the time it fails.
            self._listing.add_done_callback(lambda task: task.cancelled() or task.exception())
        listing, wait = self._listing, self._server.config.options.start_timeout
        if not patient:
            wait = min(wait, _SECOND_WAIT)
        # The listing goes on after the wait, so a first download is ready for the next run.
        await asyncio.wait([listing], timeout=wait)
        if not listing.done():
            if patient:
                self._cache.mark_slow()
            problem = f"did not list its tools in {wait:g} s. `remit.startTimeout` gives it longer."
            raise ToolError(self._server.say(problem))
        listing.result()

    async def _ask_for_list(self, make_sandbox: MakeSandbox | None) -> None:
        if self._shared and self._shared.is_running:
            await self._shared.list_tools()
            return
        async with AsyncExitStack() as stack:
            sandbox = None
            if self._server.sandboxed:
                if make_sandbox is None:
                    raise ToolError(self._server.say("runs in a sandbox, and there is none."))
                sandbox = make_sandbox()
                stack.push_async_callback(sandbox.aclose)
            connection = self._connect(sandbox)
            stack.push_async_callback(connection.aclose)
            await connection.list_tools()

    def _connect(self, sandbox: Sandbox | None) -> Connection:
        from remit.mcp_client.connection import Connection

        return Connection(self._server, self._settings, sandbox, self._remember)

    def _remember(self, fresh: ToolList) -> None:
        """Keep a fresh list for later sessions. Open ones keep the tools that they began with."""
        known, self._list = self._list, fresh
        if known and known.tools == fresh.tools:
            # Equal schemas may have their keys in another order, and so other bytes.
            fresh.tools = known.tools
            if not fresh.ttl_ms and not known.ttl_ms:
                return
        else:
            self._tools = None
        self._cache.write(fresh)

    async def _connection(self, session: SessionView) -> Connection:
        if self._server.sandboxed:
            return await session.resource(self._for_session)
        self._shared = self._shared or self._connect(None)
        return self._shared

    async def _send(self, name: str, arguments: Json, call: CallContext) -> ToolResult:
        connection = await self._connection(call.session)
        return await ServerResult.read(await connection.call(name, arguments, call))

    @asynccontextmanager
    async def _for_session(self, session: SessionView) -> AsyncIterator[Connection]:
        connection = self._connect(session.sandbox)
        try:
            yield connection
        finally:
            await connection.aclose()

    async def aclose(self) -> None:
        if self._listing:
            self._listing.cancel()
            await asyncio.wait([self._listing])
        if self._shared:
            await self._shared.aclose()
