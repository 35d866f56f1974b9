"""One server's tools: listed from the cache, and called through a connection."""

import asyncio
import os
import time
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import TYPE_CHECKING

from remit.context.session import CallContext, SessionView
from remit.core.errors import ConfigError, Refusal, ToolError
from remit.core.protocols import Sandbox
from remit.core.settings import Settings
from remit.core.tool import ToolResult
from remit.mcp_client.cache import CatalogueFile, Listed, ToolList
from remit.mcp_client.config import ANCESTORS, Server
from remit.mcp_client.folder import with_workspace
from remit.mcp_client.pins import Pins
from remit.mcp_client.relay import Relayed, client_slot
from remit.mcp_client.results import Json, ServerResult
from remit.mcp_client.tools import ServerTool, make_relays, make_tools

if TYPE_CHECKING:
    from remit.mcp_client.connection import Connection

# How long to wait for a server that did not list in time a moment ago.
_SECOND_WAIT = 2

type MakeSandbox = Callable[[], Sandbox]


class ToolSource:
    def __init__(self, server: Server, settings: Settings, pins: Pins) -> None:
        if server.key in os.environ.get(ANCESTORS, ""):
            raise ConfigError(server.say("is this gateway itself, and would start without end."))
        self.server = server
        self._settings = settings
        self.relays = make_relays(server, self._relay)
        self._pins = pins
        self._cache = CatalogueFile(server, settings.folders.cache)
        self._list = self._cache.load()
        self._tools: dict[str, ServerTool] | None = None
        self._listing: asyncio.Task[None] | None = None
        self._shared: Connection | None = None

    async def tools(
        self, sandbox: MakeSandbox | None, refresh: bool = False, start: bool = True
    ) -> list[ServerTool]:
        """Without `start`, a server is not asked, and one with no cached list has no tools."""
        if self._list and not self._pins.file.exists():
            # A list that was cached before there were pins is the first one.
            self._pins.review(self._list.tools)
        if start and (self._list is None or refresh):
            await self._wait_for_list(sandbox, patient=refresh or not self._cache.was_slow)
        elif start and self._list and self._has_expired(self._list):
            # A server that is down keeps its tools, and their calls say what is wrong.
            with suppress(ToolError):
                await self._wait_for_list(sandbox, patient=not self._cache.was_slow)
        tools = list(self._current().values())
        changes = self._pins.review([tool.listed for tool in tools])
        for tool in tools:
            tool.change = changes.get(tool.listed.name)
        return tools

    def _current(self) -> dict[str, ServerTool]:
        if self._tools is None:
            tools = make_tools(self.server, self._list.tools if self._list else [], self._send)
            self._tools = {tool.listed.name: tool for tool in tools}
        return self._tools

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
        listing, wait = self._listing, self.server.config.options.start_timeout
        if not patient:
            wait = min(wait, _SECOND_WAIT)
        # The listing goes on after the wait, so a first download is ready for the next run.
        await asyncio.wait([listing], timeout=wait)
        if not listing.done():
            if patient:
                self._cache.mark_slow()
            problem = f"did not list its tools in {wait:g} s. `remit.startTimeout` gives it longer."
            raise ToolError(self.server.say(problem))
        listing.result()

    async def _ask_for_list(self, make_sandbox: MakeSandbox | None) -> None:
        if self._shared and self._shared.is_running:
            await self._shared.list_tools()
            return
        async with AsyncExitStack() as stack:
            sandbox = None
            if self.server.sandboxed:
                if make_sandbox is None:
                    raise ToolError(self.server.say("runs in a sandbox, and there is none."))
                sandbox = make_sandbox()
                stack.push_async_callback(sandbox.aclose)
            connection = self._connect(sandbox)
            stack.push_async_callback(connection.aclose)
            await connection.list_tools()

    def _connect(self, sandbox: Sandbox | None) -> Connection:
        from remit.mcp_client.connection import Connection

        return Connection(self.server, self._settings, sandbox, self._remember)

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
        # Before 2026-07-28, a server's own message does not say which caller it is for. So a
        # session that relays such messages shares its server with no other.
        if self.server.sandboxed or self.server.relayed:
            return await session.resource(self._for_session)
        self._shared = self._shared or self._connect(None)
        return self._shared

    async def _send(self, offered: Listed, arguments: Json, call: CallContext) -> ToolResult:
        if self.server.own_folder:
            arguments = with_workspace(arguments, call.grant.workspace)
        connection = await self._connection(call.session)
        answer = await connection.call(offered.name, arguments, call, lambda: self._check(offered))
        return await ServerResult.read(answer)

    def _check(self, offered: Listed) -> None:
        """Refuse a tool that has changed since the session was given it."""
        tool = self._current().get(offered.name)
        if tool and tool.listed is not offered and tool.listed != offered:
            for change in self._pins.review([tool.listed]).values():
                held = self._pins.removal(change)
                raise Refusal(f"{tool.id} {held.reason}", held.rule, held.source)

    async def _relay(self, feature: Listed, arguments: Json, call: CallContext) -> ToolResult:
        connection = await self._connection(call.session)
        params = {name: value for name, value in arguments.items() if name != "method"}
        return Relayed(await connection.relay(arguments["method"], params, call))

    @asynccontextmanager
    async def _for_session(self, session: SessionView) -> AsyncIterator[Connection]:
        connection = self._connect(session.sandbox if self.server.sandboxed else None)
        connection.client = (await session.resource(client_slot)).client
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
