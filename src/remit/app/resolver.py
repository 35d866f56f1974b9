"""From a profile to all that a session needs: its grant, its tools and its hooks."""

import asyncio
from collections.abc import Sequence
from functools import cached_property, reduce
from pathlib import Path
from typing import TYPE_CHECKING

from remit.app.adapters import SessionAdapters
from remit.context.session import Services
from remit.core.errors import ConfigError, RemitError
from remit.core.protocols import Sandbox
from remit.core.settings import Settings
from remit.core.tool import Tool, wire_name
from remit.engine.session import Session
from remit.policy.environment import check_pass_env
from remit.policy.grant import Grant, Removal
from remit.policy.granting import remove_tools, without_sandbox
from remit.policy.limits import Limits, Rule, meet
from remit.policy.protected import built_in_limits
from remit.profiles.library import Library
from remit.profiles.machine_policy import policy_limits, read_policies
from remit.profiles.plugins import Extensions
from remit.profiles.profile import Profile
from remit.profiles.resolve import grant_without_tools, resolve
from remit.profiles.resolved import Resolved
from remit.profiles.selection import allow_rules, could_name_server
from remit.store import sqlite_path
from remit.tools.catalogue import BUILT_IN_NAMES, FAMILY_OF, Catalogue, not_replaced

if TYPE_CHECKING:
    from remit.mcp_client import McpServers

NOT_INSTALLED = "not installed"


class Resolver:
    def __init__(
        self,
        services: Services,
        workspace: Path,
        extensions: Extensions,
        mcp_files: Sequence[Path],
        library: Library,
    ) -> None:
        self._services = services
        self._workspace = workspace
        self._extensions = extensions
        self._mcp_files = mcp_files
        self._library = library
        self._lacking: dict[Tool, str | None] = {}

    @property
    def _settings(self) -> Settings:
        return self._services.settings

    @cached_property
    def mcp_servers(self) -> McpServers:
        from remit.mcp_client import McpServers

        return McpServers(self._mcp_files, self._settings, workspace=self._workspace)

    @cached_property
    def policies(self) -> list[Profile]:
        return read_policies(self._library)

    def host_limits(self, workspace: str) -> Limits:
        settings = self._settings
        database = sqlite_path(settings) if settings.database else None
        loaded: list[str | Path] = [*settings.plugin_files, *self._mcp_files]
        stored = [f"{database}*"] if database else []
        own = built_in_limits(workspace, settings.folders, stored, loaded)
        return reduce(meet, (policy_limits(each, workspace) for each in self.policies), own)

    async def resolve(
        self,
        profile: Profile,
        workspace: str,
        parent: Resolved | None = None,
        also: Sequence[Rule] = (),
    ) -> Resolved:
        """`profile` must be linked. A parent's own tools can be named, and its hooks bind."""
        lineage = profile.lineage()
        above = parent.grant if parent else None
        own = [tool for each in lineage for tool in each.own_tools]
        own += not_replaced(parent.profile_tools if parent else (), own)
        warnings: list[str] = []
        served = await self._mcp_tools(profile, workspace, above, warnings)
        catalogue = Catalogue([*not_replaced(self._extensions.tools, own), *own, *served])
        # A child has the host's limits from its parent.
        host = None if parent else self.host_limits(workspace)
        grant, found = resolve(
            profile, catalogue.names, catalogue.load, workspace, above, host, also
        )
        warnings += found
        warnings += [warning for each in self.policies for warning in each.warnings]
        for allowed in grant.pass_env:
            check_pass_env(allowed.patterns, allowed.source)

        tools = [catalogue.load(tool_id) for tool_id in grant.tools]
        lacking = {tool.id: hint for tool in tools if (hint := self.lacks(tool))}
        removals = {
            key: Removal(hint, NOT_INSTALLED, "remit doctor") for key, hint in lacking.items()
        }
        warnings += _name_what_is_lacking(grant, lacking)
        if served:
            patterns = [rule.pattern for rule in allow_rules(profile)]
            removals |= self.mcp_servers.held_back(tools, grant, patterns, warnings)
        grant = remove_tools(grant, removals)
        capabilities = [bundle for each in lineage for bundle in each.capabilities]
        if parent:
            capabilities += [bundle for bundle in parent.capabilities if bundle.sandbox]
        if not any(bundle.sandbox for bundle in capabilities):
            grant = self._fit_to_sandbox(grant, tools, warnings)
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

    def _fit_to_sandbox(self, grant: Grant, tools: Sequence[Tool], warnings: list[str]) -> Grant:
        running = [tool.id for tool in tools if tool.uses_sandbox and tool.id in grant.tools]
        if not running or grant.unconfined:
            return grant
        from remit.sandbox import gap

        rule = next(iter(grant.sandbox_rules), None)
        if not (problem := gap(grant, self._settings)):
            return grant
        if rule:
            warnings.append(f"{', '.join(running)} cannot be held to {rule} here. {problem}")
        elif self._settings.sandbox.in_container:
            return grant
        else:
            warnings.append(f"Each command will ask first, as it would run unconfined. {problem}")
        return without_sandbox(grant, running, problem)

    async def load(self, grant: Grant) -> list[Tool]:
        wanted = Profile(grant.profile, tools=list(grant.tools))
        served = await self._mcp_tools(wanted, grant.workspace, grant, [])
        held = self.mcp_servers.held_back(served, grant, [], []) if served else {}
        catalogue = Catalogue([*self._extensions.tools, *(t for t in served if t.id not in held)])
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
        grant = grant_without_tools(profile, workspace, parent, self.host_limits(workspace), [])
        # A delegate's tools are not capped by its parent's.
        cap = parent if parent and not parent.delegates else None

        def sandbox() -> Sandbox:
            from remit.sandbox import gap

            if grant.unconfined or gap(grant, self._settings):
                raise ConfigError("it must run in a sandbox, and this profile has none here")
            return Session("", "", grant, SessionAdapters(self._services)).sandbox

        async def tools_of(server: str) -> Sequence[Tool]:
            own = [pattern for pattern in patterns if could_name_server(pattern, server)]
            try:
                return await self.mcp_servers.catalogue(server, own, grant, cap, sandbox)
            except RemitError as error:
                warnings.append(f"The tools of the MCP server '{server}' are left out: {error}")
                return ()

        servers = self.mcp_servers.servers
        wanted = [name for name in servers if any(could_name_server(p, name) for p in patterns)]
        return [tool for tools in await asyncio.gather(*map(tools_of, wanted)) for tool in tools]

    async def aclose(self) -> None:
        if servers := vars(self).pop("mcp_servers", None):
            await servers.aclose()


def _name_what_is_lacking(grant: Grant, lacking: dict[str, str]) -> list[str]:
    """Warn of missing tools that a profile asks for. One that asks for everything expects gaps."""
    by_hint: dict[str, list[str]] = {}
    for tool_id, hint in lacking.items():
        if grant.tools[tool_id].pattern not in ("*", "tool::*"):
            by_hint.setdefault(hint, []).append(wire_name(tool_id))
    return [f"Not offered: {', '.join(names)} ({hint})." for hint, names in by_hint.items()]
