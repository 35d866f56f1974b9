"""The configured servers: list them from the cache, and start each on its first call."""

import asyncio
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from remit.core.errors import ConfigError, RemitError, did_you_mean
from remit.core.settings import Settings
from remit.core.tool import Tool, needs_extra
from remit.mcp_client.config import Server, parse_server
from remit.mcp_client.config_file import is_disabled, is_gateway, read_entries
from remit.mcp_client.folder import with_start_folder
from remit.mcp_client.pins import PROJECT_PINS, Pins, ProjectPins, read_project_pins
from remit.mcp_client.relay import named_features
from remit.mcp_client.source import MakeSandbox, ToolSource
from remit.mcp_client.tools import ServerTool, stand_ins
from remit.policy.grant import Grant, Removal


def require_sdk() -> None:
    # Other programs bring version 1 of the SDK, which has no `mcp_types`.
    if hint := needs_extra("mcp", "mcp", "mcp_types", "PIL")(None):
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
        self._sources: dict[tuple[str, frozenset[str]], ToolSource] = {}
        self._pins: dict[str, Pins] = {}
        # Why a server could not be listed, for each one that failed the last time it was asked.
        self.failures: dict[str, str] = {}

    def server(self, name: str) -> Server:
        """Return a server's checked entry, or raise `ConfigError`."""
        if name not in self.servers:
            raise ConfigError(f"No MCP server is named '{name}'.{did_you_mean(name, self.servers)}")
        entry, file = self._entries[name]
        server = parse_server(name, entry, file, self._workspace)
        return with_start_folder(server, self._settings.folders)

    @cached_property
    def project_pins(self) -> ProjectPins | None:
        """`None` if the project's file is not trusted."""
        return read_project_pins(self._workspace, self._settings.folders.data)

    def pins(self, name: str) -> Pins:
        if name not in self._pins:
            # An untrusted file accepts nothing, and the first list must not get past it either.
            from_project = () if self.project_pins is None else self.project_pins.get(name)
            self._pins[name] = Pins(self.server(name), self._settings.folders.data, from_project)
        return self._pins[name]

    async def tools(
        self, server: str, sandbox: MakeSandbox | None = None, *, refresh: bool = False
    ) -> list[ServerTool]:
        """List a server's tools, or raise `RemitError`.

        `sandbox` is used only if the server must be asked and is marked to run in one.
        `refresh` asks the server even though its list is cached.
        """
        with self._noting_failure(server):
            return await self._source(server, frozenset()).tools(sandbox, refresh)

    async def catalogue(
        self,
        server: str,
        patterns: Sequence[str],
        limits: Grant,
        capped_by: Grant | None,
        sandbox: MakeSandbox,
    ) -> list[Tool]:
        """List what a profile's `patterns` could grant of a server, or raise `RemitError`.

        A server of which the limits would leave no tool is not started.
        """
        with self._noting_failure(server):
            source = self._source(server, named_features(server, patterns))
            refused = stand_ins(source.server, patterns, limits, capped_by)
            tools = await source.tools(sandbox, start=refused is None)
            return [*(tools or refused or ()), *source.relays]

    def held_back(
        self, tools: Sequence[Tool], grant: Grant, patterns: Sequence[str], warnings: list[str]
    ) -> dict[str, Removal]:
        """Find the granted tools that the user has yet to accept, and warn of them."""
        if self.project_pins is None:
            warnings.append(
                f"{self._workspace / PROJECT_PINS} is new or changed, so it accepts no tool until "
                "you run `remit trust`."
            )
        removals = {}
        for tool in tools:
            if isinstance(tool, ServerTool) and tool.change and tool.id in grant.tools:
                pins, named = self.pins(tool.server), tool.id in patterns or tool.name in patterns
                trusted = grant.trusted and self.project_pins is not None
                if tool.change.before is None and named and trusted:
                    # The user asked for this very tool, so this is its first use.
                    pins.accept([tool.change.after])
                else:
                    removals[tool.id] = pins.removal(tool.change)
        if removals:
            more = f" and {len(removals) - 5} more" if len(removals) > 5 else ""
            warnings.append(
                f"Held back, as new or changed: {', '.join([*removals][:5])}{more}. "
                "`remit mcp accept` shows the difference."
            )
        return removals

    def _source(self, name: str, relayed: frozenset[str]) -> ToolSource:
        if (name, relayed) not in self._sources:
            require_sdk()
            server = replace(self.server(name), relayed=relayed)
            self._sources[name, relayed] = ToolSource(server, self._settings, self.pins(name))
        return self._sources[name, relayed]

    @contextmanager
    def _noting_failure(self, server: str) -> Iterator[None]:
        try:
            yield
        except RemitError as error:
            self.failures[server] = str(error)
            raise
        self.failures.pop(server, None)

    async def aclose(self) -> None:
        sources, self._sources = self._sources, {}
        await asyncio.gather(*(source.aclose() for source in sources.values()))
