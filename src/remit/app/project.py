"""What the sessions of one workspace share: configuration, profiles, the store and MCP servers."""

import os
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from msgspec.structs import replace

from remit.app.config import PROJECT_MCP_FILES, file_digests, load_settings, trusted_content
from remit.app.resolver import Resolver
from remit.context.extensions import RequestContext
from remit.core.calling import call_users
from remit.core.errors import ConfigError
from remit.core.folders import default_folders
from remit.core.model_settings import ModelSettings
from remit.core.protocols import Approver, Model
from remit.core.settings import Settings
from remit.core.store import LOCAL_USER, Store
from remit.core.tool import Tool
from remit.policy.grant import Grant
from remit.policy.granting import keep_delegates
from remit.policy.limits import Limits, Rule
from remit.profiles.library import Library
from remit.profiles.machine_policy import audit_database
from remit.profiles.plugins import load_extensions
from remit.profiles.profile import Profile, ProfileFunction
from remit.profiles.resolved import Resolved
from remit.profiles.trust import Trust
from remit.store import open_store
from remit.tools.catalogue import FAMILY_OF, Catalogue

if TYPE_CHECKING:
    from remit.mcp_client import McpServers

MAX_CACHED_GRANTS = 256
# A name, a path, a profile, or a function from the request to one.
type ProfileLike = str | os.PathLike[str] | Profile | ProfileFunction


class Project:
    """`App` adds the opening of sessions."""

    def __init__(
        self,
        workspace: str | os.PathLike[str] | None = None,
        *,
        mcp_configs: Sequence[str | os.PathLike[str]] = (),
        extensions: Sequence[Any] = (),
        settings: Settings | None = None,
        database: str | None = None,
    ) -> None:
        self.workspace = Path(os.path.realpath(workspace or "."))
        if not self.workspace.is_dir():
            raise ConfigError(f"The workspace {self.workspace} is not a folder.")
        self.warnings: list[str] = []
        folders = settings.folders if settings else default_folders()
        trust = Trust(self.workspace, folders.data)
        self.settings = settings or load_settings(self.workspace, folders, trust, self.warnings)
        if database:
            self.configure(database=database)
        self.extensions = load_extensions(self.settings.plugins)
        # These were given as objects, so another process cannot load them.
        self.given = list(extensions)
        self.extensions.add(self.given)
        self.library = Library(self.workspace, folders, self.extensions.profiles)
        self.mcp_files = self._find_mcp_files(mcp_configs, trust)
        # What another process must find unchanged, before it loads these files again.
        self.digests = file_digests([*self.settings.plugin_files, *self.mcp_files])
        self._resolver = Resolver(
            self, self.workspace, self.extensions, self.mcp_files, self.library
        )
        self._resolved: dict[tuple[Profile, str], Resolved] = {}
        # Tools that every main agent gets, on top of its profile's.
        self.granted: list[Rule] = []
        self._models: dict[tuple[str, ModelSettings | None], Model] = {}
        self._users = 0

    def configure(self, **changes: Any) -> None:
        """Change settings, before any session opens."""
        self.settings = replace(self.settings, **changes)

    def _find_mcp_files(self, named: Sequence[str | os.PathLike[str]], trust: Trust) -> list[Path]:
        files = [Path(os.path.abspath(os.path.expanduser(path))) for path in named]
        for path in (self.workspace / name for name in PROJECT_MCP_FILES):
            if path not in files and trusted_content(path, trust, self.warnings) is not None:
                files.append(path)
        own = self.settings.folders.config / "mcp.json"
        return [*files, own] if own.exists() else files

    @cached_property
    def store(self) -> Store:
        return open_store(self.settings, audit_database(self.policies))

    @property
    def mcp_servers(self) -> McpServers:
        return self._resolver.mcp_servers

    @property
    def policies(self) -> list[Profile]:
        return self._resolver.policies

    def host_limits(self, workspace: str) -> Limits:
        """The limits that this machine puts on every agent."""
        return self._resolver.host_limits(workspace)

    def workspace_of(self, user: str) -> str:
        """Where a user's sessions work unless told otherwise. A host gives each user a folder."""
        return str(self.workspace)

    def approver_of(self, user: str, approver: Approver | None) -> Approver | None:
        """A host does not let every user approve everything."""
        return approver

    def model(self, chosen: str | Model | None, profile: Profile | None = None) -> Model:
        """The caller's choice, else the profile's, else the user's default."""
        if chosen is not None and not isinstance(chosen, str):
            return chosen
        if not (name := chosen or self.default_model_name(profile)):
            raise ConfigError(
                "No model is set. Give one as `provider:name` with -m or REMIT_MODEL, or set a "
                "provider's key, such as ANTHROPIC_API_KEY or OPENAI_API_KEY."
            )
        key = name, profile.chosen_model_settings if profile else None
        if key not in self._models:
            from remit.models import open_model

            self._models[key] = open_model(name, self.settings, key[1])
        return self._models[key]

    def name_of(self, model: Model) -> str | None:
        """The name that opens a model again, unless the caller made the object."""
        return next((key[0] for key, opened in self._models.items() if opened is model), None)

    def default_model_name(self, profile: Profile | None = None) -> str | None:
        from remit.models import default_model

        for each in reversed(profile.lineage() if profile else []):
            # A local model is a download, and a file that the process loads.
            if each.model and (each.origin.trusted or not each.model.startswith("local:")):
                return each.model
        return default_model(self.settings)

    async def resolve(
        self,
        profile: ProfileLike,
        request: RequestContext | None = None,
        parent: Resolved | None = None,
    ) -> Resolved:
        request = request or RequestContext(user=LOCAL_USER, workspace=str(self.workspace))
        found = await self._find(profile, request)
        key = (found, request.workspace)
        if parent is None and key in self._resolved:
            return self._resolved[key]
        linked, also = self.library.link(found), () if parent else self.granted
        resolved = await self._resolver.resolve(linked, request.workspace, parent, also)
        resolved = self._read_delegates(resolved)
        # An MCP server that was down may be up by the next session.
        if parent is None and not self.mcp_files:
            if len(self._resolved) >= MAX_CACHED_GRANTS:
                del self._resolved[next(iter(self._resolved))]
            self._resolved[key] = resolved
        return resolved

    def _read_delegates(self, resolved: Resolved) -> Resolved:
        """Read them now, and theirs, so that an agent cannot write one and then start it."""
        if not resolved.grant.delegates:
            return resolved
        problems: dict[str, str] = {}
        profiles = resolved.profile.lineage()
        for profile in profiles:
            own = {each.name: each for each in profile.own_delegates}
            for name in profile.delegates:
                try:
                    found = own.get(name) or self.library.named(name)
                except ConfigError as error:
                    problems[name] = f"{profile.origin.where('delegates')}: {error}"
                    continue
                if isinstance(found, Profile) and name not in own:
                    profiles += [each for each in found.lineage() if each not in profiles]
        usable = {rule.pattern for rule in resolved.grant.delegates} - problems.keys()
        grant, warnings = keep_delegates(resolved.grant, usable), problems.values()
        return replace(resolved, grant=grant, warnings=[*resolved.warnings, *warnings])

    async def _find(self, profile: ProfileLike, request: RequestContext) -> Profile:
        found = self.library.find(profile) if isinstance(profile, str | os.PathLike) else profile
        if isinstance(found, Profile):
            return found
        made = await call_users(found, request, "dynamic profile")
        if not isinstance(made, Profile):
            raise ConfigError(f"A dynamic profile returned {type(made).__name__}, not a Profile.")
        return made

    async def tools_by_id(self, grant: Grant) -> list[Tool]:
        """The tools of a grant that another process resolved."""
        return await self._resolver.load(grant)

    def missing_tools(self) -> dict[str, str]:
        """The built-in tools that this machine lacks, each with what to install."""
        tools = map(Catalogue().load, FAMILY_OF)
        return {tool.id: hint for tool in tools if (hint := self._resolver.lacks(tool))}

    async def __aenter__(self) -> Self:
        self._users += 1
        return self

    async def __aexit__(self, *_: object) -> None:
        """The last one out stops the MCP servers. The app can be entered again."""
        self._users -= 1
        if not self._users:
            await self._resolver.aclose()
            if store := vars(self).pop("store", None):
                await store.aclose()
