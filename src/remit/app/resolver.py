"""From a profile to all that a session needs: its grant, its tools and its hooks."""

import asyncio
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from remit.app.machine import close_sandbox_gap, guard_own_files, remove_tools
from remit.context.extensions import Capability, ContextProvider, Plugin
from remit.context.session import Services, Session
from remit.core.errors import ConfigError, RemitError
from remit.core.protocols import Sandbox
from remit.core.settings import Settings
from remit.core.tool import Tool, wire_name
from remit.policy.grant import Grant, Removal
from remit.profiles.limits import gather_limits
from remit.profiles.plugins import Extensions
from remit.profiles.profile import Profile
from remit.profiles.resolve import resolve
from remit.profiles.selection import allow_rules, could_name_server
from remit.tools.catalogue import BUILT_IN_NAMES, FAMILY_OF, Catalogue, not_replaced

if TYPE_CHECKING:
    from remit.mcp_client import McpServers

NOT_INSTALLED = "not installed"


class Resolved(Struct, frozen=True):
    profile: Profile
    grant: Grant
    tools: list[Tool]
    # Those that came as objects with this profile or an ancestor agent's.
    profile_tools: list[Tool]
    plugins: list[Plugin]
    capabilities: list[Capability]
    # The built-in families behind `tools`.
    families: list[str]
    warnings: list[str]

    @property
    def run_defaults(self) -> dict[str, Any]:
        """The lineage's settings for a run, as arguments for a `Profile`."""
        inherited = self.profile.inherited
        return {
            "max_turns": next(inherited("max_turns"), None),
            "tool_budget": next(inherited("tool_budget"), None),
            "pin": [pattern for pin in inherited("pin") for pattern in pin],
        }

    @property
    def context(self) -> list[str | ContextProvider]:
        bundled = [each for bundle in self.capabilities for each in bundle.context]
        return bundled + [each for profile in self.profile.lineage() for each in profile.context]

    @property
    def system_prompt(self) -> str:
        return "\n\n".join(filter(None, (each.system_prompt for each in self.profile.lineage())))


class Resolver:
    def __init__(
        self, services: Services, workspace: Path, extensions: Extensions, mcp_files: Sequence[Path]
    ) -> None:
        self._services = services
        self._settings: Settings = services.settings
        self._workspace = workspace
        self._extensions = extensions
        self._mcp_files = mcp_files
        self._lacking: dict[Tool, str | None] = {}

    @cached_property
    def upstream(self) -> McpServers:
        from remit.mcp_client import McpServers

        return McpServers(self._mcp_files, self._settings, workspace=self._workspace)

    async def resolve(
        self, profile: Profile, workspace: str, parent: Resolved | None = None
    ) -> Resolved:
        """`profile` must be linked. A parent's own tools can be named, and its hooks bind."""
        lineage = profile.lineage()
        above = parent.grant if parent else None
        own = [tool for each in lineage for tool in each.own_tools]
        own += not_replaced(parent.profile_tools if parent else (), own)
        warnings: list[str] = []
        served = await self._mcp_tools(profile, workspace, above, warnings)
        catalogue = Catalogue([*not_replaced(self._extensions.tools, own), *own, *served])
        grant, found = resolve(profile, catalogue.names, catalogue.load, workspace, above)
        warnings += found

        tools = [catalogue.load(tool_id) for tool_id in grant.tools]
        lacking = {tool.id: hint for tool in tools if (hint := self.lacks(tool))}
        removals = {
            key: Removal(hint, NOT_INSTALLED, "remit doctor") for key, hint in lacking.items()
        }
        warnings += _name_what_is_lacking(grant, lacking)
        grant = remove_tools(grant, removals)
        # A child inherits what guards its parent.
        grant = grant if parent else guard_own_files(grant, self._settings, self._mcp_files)
        capabilities = [bundle for each in lineage for bundle in each.capabilities]
        if parent:
            capabilities += [bundle for bundle in parent.capabilities if bundle.sandbox]
        if not any(bundle.sandbox for bundle in capabilities):
            grant = close_sandbox_gap(grant, tools, self._settings, warnings)
        plugins = [*(parent or self._extensions).plugins]
        plugins += [plugin for each in lineage for plugin in each.plugins if plugin not in plugins]
        families = [FAMILY_OF[tool_id] for tool_id in grant.tools if catalogue.is_built_in(tool_id)]
        return Resolved(
            profile,
            grant,
            [tool for tool in tools if tool.id in grant.tools],
            own,
            plugins,
            capabilities,
            list(dict.fromkeys(families)),
            list(dict.fromkeys(warnings)),
        )

    async def load(self, grant: Grant) -> list[Tool]:
        wanted = Profile(grant.profile, tools=list(grant.tools))
        served = await self._mcp_tools(wanted, grant.workspace, grant, [])
        catalogue = Catalogue([*self._extensions.tools, *served])
        if absent := [tool_id for tool_id in grant.tools if tool_id not in catalogue.names]:
            raise ConfigError(f"This process cannot load {', '.join(absent)}.")
        return [catalogue.load(tool_id) for tool_id in grant.tools]

    def lacks(self, tool: Tool) -> str | None:
        if tool.missing is None:
            return None
        if tool not in self._lacking:
            self._lacking[tool] = tool.missing(self._settings)
        return self._lacking[tool]

    async def _mcp_tools(
        self, profile: Profile, workspace: str, parent: Grant | None, warnings: list[str]
    ) -> list[Tool]:
        if not self._mcp_files:
            return []
        known = set(BUILT_IN_NAMES.values())
        patterns = [rule.pattern for rule in allow_rules(profile) if rule.pattern not in known]

        def sandbox() -> Sandbox:
            from remit.sandbox import gap

            limits = gather_limits(profile, workspace, parent, [])
            grant = guard_own_files(limits, self._settings, self._mcp_files)
            if grant.unconfined or gap(grant, self._settings):
                raise ConfigError("it must run in a sandbox, and this profile has none here")
            return self._services.sandbox(Session("", "", grant, self._services))

        async def tools_of(server: str) -> Sequence[Tool]:
            try:
                return await self.upstream.tools(server, sandbox=sandbox)
            except RemitError as error:
                warnings.append(f"The tools of the MCP server '{server}' are left out: {error}")
                return ()

        servers = self.upstream.servers
        wanted = [name for name in servers if any(could_name_server(p, name) for p in patterns)]
        return [tool for tools in await asyncio.gather(*map(tools_of, wanted)) for tool in tools]

    async def aclose(self) -> None:
        if upstream := vars(self).pop("upstream", None):
            await upstream.aclose()


def _name_what_is_lacking(grant: Grant, lacking: dict[str, str]) -> list[str]:
    """Warn of missing tools that a profile asks for. One that asks for everything expects gaps."""
    by_hint: dict[str, list[str]] = {}
    for tool_id, hint in lacking.items():
        if grant.tools[tool_id].pattern not in ("*", "tool::*"):
            by_hint.setdefault(hint, []).append(wire_name(tool_id))
    return [f"Not offered: {', '.join(names)} ({hint})." for hint, names in by_hint.items()]
