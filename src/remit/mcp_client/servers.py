"""The configured servers: list them from the cache, and start each on its first call."""

import asyncio
from collections.abc import Sequence
from itertools import takewhile
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from remit.core.errors import ConfigError, RemitError, did_you_mean
from remit.core.settings import Settings
from remit.core.tool import Tool, needs_extra
from remit.mcp_client.config import (
    Server,
    is_disabled,
    is_gateway,
    parse_server,
    read_entries,
)
from remit.mcp_client.source import MakeSandbox, ToolSource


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
        self._sources: dict[str, ToolSource] = {}
        # Why a server could not be listed, for each one that failed the last time it was asked.
        self.failures: dict[str, str] = {}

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
        self.failures.pop(server, None)
        try:
            if server not in self._sources:
                require_sdk()
                self._sources[server] = ToolSource(self.server(server), self._settings)
            return await self._sources[server].tools(sandbox, refresh)
        except RemitError as error:
            self.failures[server] = str(error)
            raise

    async def aclose(self) -> None:
        sources, self._sources = self._sources, {}
        await asyncio.gather(*(source.aclose() for source in sources.values()))


def _imports_from_workspace(server: Server) -> bool:
    """After a script's name, `-m` is the script's option, and its own imports must still work."""
    options = takewhile(lambda word: not word.endswith(".py"), server.argv)
    return "-m" in options and not server.config.cwd
