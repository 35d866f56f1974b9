"""A profile in a dry run: what it grants once trusted, on a machine with everything installed.

Nothing is launched, so that a check gives the same answer on a laptop and in CI.
"""

from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any, NoReturn

from remit.core.errors import ConfigError, RemitError
from remit.core.tool import Tool
from remit.policy.grant import Grant
from remit.profiles.library import Library
from remit.profiles.profile import Profile
from remit.profiles.resolve import resolve
from remit.profiles.resolved import Resolved
from remit.review.project import ReviewedProject
from remit.tools.catalogue import Catalogue, not_replaced

# A chain of delegates, from the first one down.
type Route = tuple[str, ...]
MAX_ROUTES = 500


class TrustingLibrary(Library):
    def is_trusted(self, path: Path, content: bytes) -> bool:
        return True


class DryRun:
    def __init__(self, app: ReviewedProject, library: Library | None = None) -> None:
        self.app = app
        python = app.extensions.profiles
        self.library = library or TrustingLibrary(app.workspace, app.settings.folders, python)

    def find(self, reference: str) -> Profile:
        found = self.library.find(reference)
        if not isinstance(found, Profile):
            raise ConfigError(
                f"'{reference}' is made anew for each request, so it has no one grant."
            )
        return found

    def catalogue(self, profile: Profile) -> Catalogue:
        own = [tool for each in profile.lineage() for tool in each.own_tools]
        return Catalogue([*not_replaced(self.app.extensions.tools, own), *own, *self._served])

    def resolve(self, profile: Profile, parent: Grant | None = None) -> Resolved:
        """The result has no hooks and no capabilities, since those are code."""
        app, catalogue = self.app, self.catalogue(profile)
        workspace = str(app.workspace)
        host = app.host_limits(workspace)
        grant, warnings = resolve(profile, catalogue.names, catalogue.load, workspace, parent, host)
        tools = [catalogue.load(tool_id) for tool_id in grant.tools]
        return Resolved(profile, grant, tools, [], [], [], [], list(dict.fromkeys(warnings)))

    def delegated(self, top: Resolved) -> Iterator[tuple[Route, Resolved | ConfigError]]:
        """Every profile that can be started with its own tools, however many steps away."""
        queue: list[tuple[Route, Resolved]] = [((), top)]
        for route, parent in queue:
            can_spawn = "tool::agent_spawn" in parent.grant.tools
            if not can_spawn or len(route) >= self.app.settings.subagents.max_depth:
                continue
            for name in dict.fromkeys(rule.pattern for rule in parent.grant.delegates):
                if name in route:
                    continue
                if len(queue) > MAX_ROUTES:
                    raise ConfigError(f"{top.grant.source} has over {MAX_ROUTES} ways to delegate.")
                try:
                    child = self.resolve(self.delegate(parent.profile, name), parent.grant)
                except ConfigError as error:
                    yield (*route, name), error
                else:
                    queue.append(((*route, name), child))
                    yield queue[-1]

    def delegate(self, profile: Profile, name: str) -> Profile:
        found = self.library.delegate(profile, name)
        if not isinstance(found, Profile):
            raise ConfigError(f"'{name}' is made anew for each request, so its tools are unknown.")
        return self.library.link(found)

    @cached_property
    def _served(self) -> list[Tool]:
        """The tools of the MCP servers, as they last listed them."""
        if not self.app.mcp_files:
            return []
        from remit.mcp_client.cache import CatalogueFile
        from remit.mcp_client.tools import make_relays, make_tools

        tools: list[Tool] = []
        for name in self.app.mcp_servers.servers:
            try:
                server = self.app.mcp_servers.server(name)
                listed = CatalogueFile(server, self.app.settings.folders.cache).read()
            except RemitError:
                listed = None
            if listed is None:
                self.app.warnings.append(
                    f"The tools of the MCP server '{name}' are not known, since it is not started "
                    "here. `remit mcp servers --refresh` lists them."
                )
            else:
                tools += [
                    *make_tools(server, listed, _never_sent),
                    *make_relays(server, _never_sent),
                ]
        return tools


def _never_sent(*_: Any) -> NoReturn:
    raise RemitError("A profile in a dry run calls no tool.")
