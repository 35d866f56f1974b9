"""A `Profile`: an agent's role, tools and limits."""

import copy
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from typing import Any

import msgspec

from remit.context.extensions import Capability, ContextProvider, Plugin, RequestContext
from remit.core.errors import ConfigError
from remit.core.model_settings import ModelSettings
from remit.core.tool import Tool
from remit.profiles.fields import Behavior, Commands, Fields, Origin, Paths, parse_fields
from remit.profiles.invocation import Invocation
from remit.profiles.typos import check_unknown_keys


class Profile:
    """The fields are those of a profile file, and Python can add objects to them.

    Args:
        tools: Ids, patterns, groups and `Tool` objects. Omitted, it is the tools of `extends` and
            `capabilities`, or with neither, none.
        capabilities: Bundles of tools, context and clean-up, such as `filesystem("./docs")`.
        plugins: Hooks around each of this profile's calls, and its subagents'.
        context: Text, or functions from the request to text, for the system prompt.
    """

    extends: tuple[str | Profile, ...]
    linked = False
    invocation = Invocation()
    capabilities: tuple[Capability, ...] = ()
    plugins: tuple[Plugin, ...] = ()
    context: tuple[str | ContextProvider, ...] = ()
    # The objects behind some of the names in `tools` and `delegates`.
    own_tools: tuple[Tool, ...] = ()
    own_delegates: tuple[Profile, ...] = ()

    def __init__(
        self,
        name: str,
        description: str = "",
        system_prompt: str = "",
        *,
        tools: Sequence[str | Tool] | None = None,
        deny: Sequence[str | Tool] = (),
        extends: str | Profile | Sequence[str | Profile] = (),
        behavior: Behavior | Mapping[str, bool] | None = None,
        paths: Paths | Mapping[str, Sequence[str] | None] | None = None,
        hosts: Sequence[str] | None = None,
        private_hosts: Sequence[str] | None = None,
        commands: Commands | Mapping[str, Sequence[str] | None] | None = None,
        rules: Sequence[Mapping[str, Any]] = (),
        secrets: Mapping[str, Sequence[str]] | None = None,
        pass_env: Sequence[str] | None = None,
        delegates: Sequence[str | Profile] = (),
        unconfined: bool | None = None,
        model: str | None = None,
        model_settings: ModelSettings | Mapping[str, Any] | None = None,
        max_turns: int | None = None,
        max_tokens: int | None = None,
        max_cost: float | None = None,
        tool_budget: int | None = None,
        pin: Sequence[str] = (),
        capabilities: Sequence[Capability] = (),
        plugins: Sequence[Plugin] = (),
        context: Sequence[str | ContextProvider] = (),
        origin: Origin | None = None,
        warnings: Sequence[str] = (),
    ) -> None:
        # In a file, which has an origin, omitted tools still mean every tool.
        if tools is None and not (extends or capabilities or origin):
            tools = ()
        self.origin = origin or Origin(f"Python profile {name}")
        parents = [extends] if isinstance(extends, Profile) else extends
        written = {
            "name": name,
            "description": description,
            "system_prompt": system_prompt,
            "tools": _names(tools),
            "deny": _names(deny),
            "extends": _names(parents),
            "behavior": behavior,
            "paths": _without_none(paths),
            "hosts": hosts,
            "private_hosts": private_hosts,
            "commands": _without_none(commands),
            "rules": rules,
            "secrets": secrets,
            "pass_env": pass_env,
            "delegates": _names(delegates),
            "unconfined": unconfined,
            "model": model,
            "model_settings": model_settings,
            "max_turns": max_turns,
            "max_tokens": max_tokens,
            "max_cost": max_cost,
            "tool_budget": tool_budget,
            "pin": pin,
        }
        fields = parse_fields({k: v for k, v in written.items() if v is not None}, self.origin)
        self._take(fields, warnings)
        if not isinstance(parents, str):
            self.extends = tuple(parents)
        _check_kinds(Capability, capabilities, "capabilities", self.origin)
        _check_kinds(Plugin, plugins, "plugins", self.origin)
        self.capabilities = tuple(capabilities)
        self.plugins = tuple(plugins)
        self.context = (context,) if isinstance(context, str) else tuple(context)
        listed = [*(tools or ()), *(t for bundle in self.capabilities for t in bundle.tools)]
        self.own_tools = tuple(item for item in listed if isinstance(item, Tool))
        self.own_delegates = tuple(item for item in delegates if isinstance(item, Profile))

    def _take(self, fields: Fields, warnings: Sequence[str]) -> None:
        self.name = fields.name
        self.description = fields.description.strip()
        self.system_prompt = fields.system_prompt.strip()
        self.tools = fields.tools
        self.deny = fields.deny
        self.behavior = fields.behavior
        self.paths = fields.paths
        self.hosts = fields.hosts
        self.private_hosts = fields.private_hosts
        self.commands = fields.commands
        self.delegates = fields.delegates
        self.unconfined = fields.unconfined
        self.model = fields.model
        self.model_settings = fields.model_settings
        self.max_turns = fields.max_turns
        self.max_tokens = fields.max_tokens
        self.max_cost = fields.max_cost
        self.rules = fields.rules
        self.secrets = fields.secrets
        self.pass_env = fields.pass_env
        self.tool_budget = None if fields.tool_budget is None else int(fields.tool_budget)
        self.pin = fields.pin
        self.audit_database = fields.audit_database
        self.extends = fields.extends
        self.warnings = tuple(warnings)

    @classmethod
    def from_file_fields(
        cls, written: Mapping[str, Any], origin: Origin, notes: Sequence[str] = ()
    ) -> Profile:
        """Make a profile from what a file says, where a blank list is not an omitted one."""
        warnings = [*notes, *check_unknown_keys(written, origin)]
        fields = parse_fields(written, origin)
        if "extends" in written and not fields.extends:
            raise ConfigError(f"{origin.where('extends')}: the profile to extend is blank.")
        # `__init__` would check the fields a second time.
        profile = cls.__new__(cls)
        profile.origin = origin
        profile._take(fields, warnings)
        return profile

    @property
    def source(self) -> str:
        return self.origin.source

    @property
    def reference(self) -> str:
        """A name that finds this profile again, and never a wider one in its absence."""
        scope = self.origin.scope
        if scope in ("path", "builtin"):
            return self.source if scope == "path" else self.name
        # A file's name comes first in a search, and its `name` line may be another file's too.
        return f"{scope}:{self.name if scope == 'python' else file_stem(self.source)}"

    @property
    def parents(self) -> list[Profile]:
        """`extends`, once `Library.link` has replaced its names."""
        for parent in self.extends:
            if isinstance(parent, str):
                raise ConfigError(f"{self.source}: '{parent}' has not been looked up.")
        return [parent for parent in self.extends if isinstance(parent, Profile)]

    def lineage(self) -> list[Profile]:
        """The ancestors and then the profile itself, each once."""
        seen: dict[int, Profile] = {}

        def visit(profile: Profile) -> None:
            if id(profile) not in seen:
                for parent in profile.parents:
                    visit(parent)
                seen[id(profile)] = profile

        visit(self)
        return list(seen.values())

    def inherited(self, field: str) -> Iterator[Any]:
        """Each value of a field in the lineage, the profile's own first."""
        values = (getattr(profile, field) for profile in reversed(self.lineage()))
        return (value for value in values if value is not None)

    @property
    def chosen_model_settings(self) -> ModelSettings | None:
        """The lineage's, where a later profile's value replaces an earlier one's."""
        values: dict[str, Any] = {}
        for each in self.lineage():
            given = msgspec.to_builtins(each.model_settings) or {}
            if "fallback" in given and not each.origin.trusted:
                # A local model is a download, and a file that the process loads.
                given["fallback"] = [n for n in given["fallback"] if not n.startswith("local:")]
            values |= given
        return msgspec.convert(values, ModelSettings) if values else None

    def with_parents(self, parents: Sequence[Profile]) -> Profile:
        linked = copy.copy(self)
        linked.extends, linked.linked = tuple(parents), True
        return linked

    def __repr__(self) -> str:
        return f"<Profile {self.name}>"


type ProfileFunction = Callable[[RequestContext], Profile | Awaitable[Profile]]


class DynamicProfile:
    """A function from a request to its profile, under the function's name."""

    def __init__(self, function: ProfileFunction) -> None:
        self.function = function
        self.name = function.__name__
        self.description = (function.__doc__ or "").strip()

    def __call__(self, request: RequestContext) -> Profile | Awaitable[Profile]:
        return self.function(request)


def dynamic_profile(function: ProfileFunction) -> DynamicProfile:
    """Name a profile function, so that `-p` and the host find it in a plugin file."""
    return DynamicProfile(function)


def file_stem(path: str) -> str:
    """A file's name without its suffix, which for Copilot has two parts."""
    stem = path.rpartition("/")[2].rpartition(".")[0]
    return stem.removesuffix(".agent").removesuffix(".chatmode")


def _names(items: Any) -> Any:
    if not isinstance(items, list | tuple | set | frozenset):
        return items
    for item in items:
        if callable(item) and not isinstance(item, Tool):
            raise ConfigError(f"{getattr(item, '__name__', item)} needs the @tool decorator.")
    return [
        item.id if isinstance(item, Tool) else item.name if isinstance(item, Profile) else item
        for item in items
    ]


def _without_none(section: Any) -> Any:
    if isinstance(section, Paths | Commands):
        section = {key: getattr(section, key) for key in section.__struct_fields__}
    if not isinstance(section, Mapping):
        return section
    return {key: value for key, value in section.items() if value is not None}


def _check_kinds(kind: type, items: Sequence[Any], field: str, origin: Origin) -> None:
    for item in items:
        if not isinstance(item, kind):
            raise ConfigError(f"{origin.source}: `{field}` takes {kind.__name__} objects: {item!r}")
