"""The configured servers: list them from the cache, and start each on its first call."""

import asyncio
import os
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from itertools import takewhile
from pathlib import Path
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from remit.context.session import CallContext, SessionView
from remit.core.errors import ConfigError, ToolError, did_you_mean
from remit.core.protocols import Sandbox
from remit.core.settings import Settings
from remit.core.tool import Tool, ToolResult, needs_extra
from remit.mcp_client.cache import CatalogueFile, Listed
from remit.mcp_client.config import (
    ANCESTORS,
    Server,
    is_disabled,
    is_gateway,
    parse_server,
    read_entries,
)
from remit.mcp_client.tools import make_tools

if TYPE_CHECKING:
    from remit.mcp_client.connection import Connection

# How long to wait for a server that did not list in time a moment ago.
_SECOND_WAIT = 2

type MakeSandbox = Callable[[], Sandbox]


def require_sdk() -> None:
    # Other programs bring version 1 of the SDK, which has no `mcp_types`.
    if hint := needs_extra("mcp", "mcp", "mcp_types")(None):
        raise ConfigError(f"MCP {hint}.")


class McpServers:
    """The servers in some trusted files. Where two files use one name, the earlier file wins."""

    def __init__(
        self, files: Sequence[Path], settings: Settings, workspace: Path | None = None
    ) -> None:
        self._settings = settings
        self._workspace = workspace or Path.cwd()
        self._entries: dict[str, tuple[Any, Path]] = {}
        for file in files:
            for name, entry in read_entries(file).items():
                # Clients read these files too, so in them a gateway would find itself.
                shared = file.name == ".mcp.json" or file.parent.name in (".vscode", ".cursor")
                if not (shared and is_gateway(entry)):
                    self._entries.setdefault(name, (entry, file))
        self.servers = [n for n, (entry, _) in self._entries.items() if not is_disabled(entry)]
        self._sources: dict[str, _Source] = {}

    def server(self, name: str) -> Server:
        """Return a server's checked entry, or raise `ConfigError`."""
        if name not in self.servers:
            raise ConfigError(f"No MCP server is named '{name}'.{did_you_mean(name, self.servers)}")
        entry, file = self._entries[name]
        server = parse_server(name, entry, file, self._workspace)
        config = server.config
        own = file.parent == self._settings.folders.config
        if (own or not file.is_relative_to(self._workspace)) and _imports_from_workspace(server):
            # The user's own `python -m server` would import from a cloned project first.
            config = replace(config, env={"PYTHONSAFEPATH": "1", **config.env})
        return replace(server, config=config)

    async def tools(
        self, server: str, sandbox: MakeSandbox | None = None, *, refresh: bool = False
    ) -> list[Tool]:
        """List a server's tools, or raise `RemitError`.

        `sandbox` is used only if the server must be asked and is marked to run in one.
        `refresh` asks the server even though its list is cached.
        """
        if server not in self._sources:
            require_sdk()
            self._sources[server] = _Source(self.server(server), self._settings)
        return await self._sources[server].tools(sandbox, refresh)

    async def aclose(self) -> None:
        sources, self._sources = self._sources, {}
        await asyncio.gather(*(source.aclose() for source in sources.values()))


def _imports_from_workspace(server: Server) -> bool:
    """After a script's name, `-m` is the script's option, and its own imports must still work."""
    options = takewhile(lambda word: not word.endswith(".py"), server.argv)
    return "-m" in options and not server.config.cwd


class _Source:
    """One server's tools, and the connection that they share."""

    def __init__(self, server: Server, settings: Settings) -> None:
        if server.key in os.environ.get(ANCESTORS, ""):
            raise ConfigError(server.say("is this gateway itself, and would start without end."))
        self._server = server
        self._settings = settings
        self._cache = CatalogueFile(server, settings.folders.cache)
        self._catalogue = self._cache.read()
        self._tools: list[Tool] | None = None
        self._listing: asyncio.Task[None] | None = None
        self._shared: Connection | None = None

    async def tools(self, sandbox: MakeSandbox | None, refresh: bool) -> list[Tool]:
        if self._catalogue is None or refresh:
            await self._wait_for_list(sandbox, patient=refresh or not self._cache.was_slow)
        if self._tools is None:
            self._tools = make_tools(self._server, self._catalogue or [], self._send)
        return list(self._tools)

    async def _wait_for_list(self, sandbox: MakeSandbox | None, patient: bool) -> None:
        if self._listing is None or self._listing.done():
            self._listing = asyncio.create_task(self._list(sandbox))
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

    async def _list(self, make_sandbox: MakeSandbox | None) -> None:
        async with AsyncExitStack() as stack:
            sandbox = None
            if self._server.sandboxed:
                if make_sandbox is None:
                    raise ToolError(self._server.say("runs in a sandbox, and there is none."))
                sandbox = make_sandbox()
                stack.push_async_callback(sandbox.aclose)
            connection = self._connect(sandbox)
            stack.push_async_callback(connection.aclose)
            self._remember(await connection.list_tools())

    def _connect(self, sandbox: Sandbox | None) -> Connection:
        from remit.mcp_client.connection import Connection

        return Connection(self._server, self._settings, sandbox, self._remember)

    def _remember(self, catalogue: list[Listed]) -> None:
        """Keep a fresh list for later sessions. Open ones keep the tools that they began with."""
        if catalogue != self._catalogue:
            self._catalogue, self._tools = catalogue, None
            self._cache.write(catalogue)

    async def _send(self, name: str, arguments: dict[str, Any], call: CallContext) -> ToolResult:
        if self._server.sandboxed:
            connection = await call.session.resource(self._in_sandbox)
        else:
            connection = self._shared = self._shared or self._connect(None)
        return await connection.call(name, arguments, call)

    @asynccontextmanager
    async def _in_sandbox(self, session: SessionView) -> AsyncIterator[Connection]:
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
